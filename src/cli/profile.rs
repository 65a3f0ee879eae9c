//! `trimtab profile`. Each batch size is stored as soon as it is measured, so a run can be
//! interrupted and started again.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use chrono::Utc;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::common::{Connection, print_notes, read_file};
use crate::base::numbers::brief;
use crate::catalog::{Gaps, Grid, Measurement, Window};
use crate::clients::exporter::Exporter;
use crate::clients::inference::InferenceServer;
use crate::clients::trimtab::{Trimtab, answer, send};
use crate::formats;
use crate::sources::profiler::{Effort, Inputs, distortions, measure};
use crate::sources::telemetry::dcgm;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Triton, KServe or MLServer that gets no other traffic, such as http://localhost:8000
    #[arg(long)]
    server: String,
    /// The model's name in Trimtab
    #[arg(long)]
    model: String,
    /// The hardware that the server runs on
    #[arg(long)]
    hardware: String,
    /// The batch sizes that the profile should have
    #[arg(long, value_delimiter = ',', default_value = "1,2,4,8,16,32")]
    batches: Vec<u32>,
    /// The model's name on the server, if that differs
    #[arg(long)]
    served_as: Option<String>,
    /// A JSON inference request whose items are repeated; by default the metadata gives the inputs
    #[arg(long)]
    sample: Option<PathBuf>,
    /// The size of input dimensions that the metadata leaves open, such as tokens
    #[arg(long, conflicts_with = "sample")]
    length: Option<u32>,
    /// The input class to store the profile under
    #[arg(long)]
    input: Option<String>,
    /// Also measure sizes that failed before
    #[arg(long)]
    retry_failed: bool,
    /// Accept measurements that differ sharply from a profile in use
    #[arg(long)]
    replace: bool,
    /// The fewest timed requests for each size
    #[arg(long, default_value_t = 20)]
    min_repeats: usize,
    /// How long to wait for a stable mean, and for any one answer
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    max_seconds: u32,
    /// A bearer token for the inference server
    #[arg(long, env = "TRIMTAB_SERVER_TOKEN", hide_env_values = true)]
    server_token: Option<String>,
    /// A dcgm-exporter to collect power, utilisation and memory from, such as http://localhost:9400
    #[arg(long, requires = "gpu")]
    exporter: Option<String>,
    /// The UUID of a GPU that the model runs on; may be repeated
    #[arg(long)]
    gpu: Vec<String>,
    /// How often the GPUs' readings are refreshed; each size runs for twice this long
    #[arg(long, default_value_t = 30, requires = "gpu")]
    refresh_s: u32,
    #[command(flatten)]
    connection: Connection,
}

struct Session {
    arguments: Arguments,
    trimtab: Trimtab,
    server: InferenceServer,
    inputs: Inputs,
    exporter: Option<Exporter>,
    progress: ProgressBar,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let trimtab = arguments.connection.open()?;
    let mut grid = Grid {
        models: vec![arguments.model.clone()],
        hardware: vec![arguments.hardware.clone()],
        batches: arguments.batches.clone(),
        input: arguments.input.clone(),
        retry_failed: arguments.retry_failed,
    };
    let find_gaps =
        async |grid: &Grid| answer::<Gaps>(trimtab.post("/v1/measurements/gaps").json(grid)).await;
    let mut gaps = find_gaps(&grid).await?;
    println!(
        "{} sizes to measure; {} known, {} failed before.",
        gaps.missing.len(),
        gaps.known.len(),
        gaps.failed.len()
    );
    if let Some(smallest) = gaps.missing.iter().map(|point| point.batch).min() {
        let session = Session::open(arguments, trimtab.clone()).await?;
        session.check_gpus().await?;
        session.progress.set_message("looking for a cache and for a wait");
        distortions::check(&session.server, &session.inputs, smallest).await?;
        let mut done = Vec::<Measurement>::new();
        loop {
            let is_left = |batch: &u32| done.iter().all(|run| run.batch != *batch);
            let left = Vec::from_iter(gaps.missing.iter().map(|point| point.batch).filter(is_left));
            let Some(&batch) = left.first() else { break };
            session.progress.set_length((done.len() + left.len()) as u64);
            let run = session.profile(batch, &done).await;
            let run = run.with_context(|| format!("at batch {batch}"))?;
            if run.ran_out_of_memory() {
                grid.batches.retain(|&batch| batch <= run.batch);
            }
            done.push(run);
            session.progress.inc(1);
            gaps = find_gaps(&grid).await?;
        }
        session.progress.finish_and_clear();
    }
    ensure!(
        !gaps.known.is_empty(),
        "no size could be measured; put the cause right, and run it again with --retry-failed"
    );
    Ok(())
}

impl Session {
    async fn open(arguments: Arguments, trimtab: Trimtab) -> anyhow::Result<Self> {
        let name = arguments.served_as.as_ref().unwrap_or(&arguments.model);
        let timeout = Duration::from_secs(arguments.max_seconds.into());
        let server =
            InferenceServer::new(&arguments.server, name, arguments.server_token.clone(), timeout)?;
        let metadata = server.metadata().await;
        let (mut inputs, metadata) = match &arguments.sample {
            Some(file) => (read_file(file, Inputs::from_sample)?, metadata.unwrap_or_default()),
            None => {
                let metadata = metadata?;
                (Inputs::from_metadata(&metadata, arguments.length)?, metadata)
            }
        };
        if server.takes_binary_tensors().await {
            inputs.send_halves_as_bytes(&metadata);
        }
        let exporter = arguments
            .exporter
            .as_deref()
            .map(|url| Exporter::new(url, crate::clients::http_client()));
        let style =
            ProgressStyle::with_template("{spinner} [{bar:30}] {pos}/{len} {prefix}: {msg}")?;
        let progress = ProgressBar::no_length().with_style(style.progress_chars("=> "));
        Ok(Self { trimtab, server, inputs, exporter: exporter.transpose()?, progress, arguments })
    }

    /// A size that was stored without its power would not be measured again.
    async fn check_gpus(&self) -> anyhow::Result<()> {
        let Some(exporter) = &self.exporter else { return Ok(()) };
        let scrape = exporter.scrape().await.context("cannot read the exporter")?;
        let known = dcgm::read(&formats::text(&scrape)?, Utc::now())?.labels;
        if let Some(gpu) = self.arguments.gpu.iter().find(|gpu| !known.contains_key(*gpu)) {
            bail!(
                "the exporter has no GPU `{gpu}`, only {}",
                Vec::from_iter(known.into_keys()).join(", ")
            );
        }
        Ok(())
    }

    fn effort(&self) -> Effort {
        // A reading may be as old as one refresh, so only those after it show this batch size.
        let refresh_s = if self.arguments.gpu.is_empty() { 0 } else { self.arguments.refresh_s };
        let refresh = Duration::from_secs(refresh_s.into());
        Effort {
            warm_up: refresh.max(Duration::from_millis(500)),
            least_repeats: self.arguments.min_repeats,
            least_time: refresh.max(Duration::from_secs(1)),
            most_time: refresh.max(Duration::from_secs(self.arguments.max_seconds.into())),
        }
    }

    /// Measures one size and stores the outcome. `done` are this session's earlier ones.
    async fn profile(&self, batch: u32, done: &[Measurement]) -> anyhow::Result<Measurement> {
        self.progress.set_prefix(format!("batch {batch}"));
        let request = self.inputs.request(batch)?;
        let outcome = tokio::select! {
            outcome = measure(&self.server, &request, self.effort(), &self.progress) => outcome?,
            Err(error) = self.relay_telemetry() => return Err(error),
        };
        let Arguments { model, hardware, input, gpu, replace, .. } = &self.arguments;
        let (model, hardware, input, now) =
            (model.clone(), hardware.clone(), input.clone(), Utc::now());
        let mut run = Measurement {
            model,
            hardware,
            input,
            batch,
            measured_at: Some(now),
            ..Default::default()
        };
        let line = match outcome {
            Ok(timed) => {
                (run.latency_ms, run.latency_p99_ms) =
                    (Some(timed.latency_ms), timed.latency_p99_ms);
                let window = Window { gpus: gpu.clone(), from: timed.started_at, to: now };
                run.window = (!gpu.is_empty()).then(|| Box::new(window));
                let doubt = if timed.is_stable { "" } else { ", not stable" };
                format!("{} ms over {} repeats{doubt}", brief(timed.latency_ms), timed.repeats)
            }
            Err(failure) => {
                run.error = Some(failure.message.clone());
                if !run.ran_out_of_memory() {
                    self.check_inputs_are_sound().await?;
                }
                format!("failed: {}", failure.message)
            }
        };
        self.check_none_waited(&run, done).await?;
        let upload = self.trimtab.post("/v1/measurements").query(&[("replace", replace)]);
        let applied: Value = answer(upload.json(&[&run])).await?;
        self.progress.suspend(|| {
            println!("batch {batch}: {line}");
            print_notes(&applied);
        });
        Ok(Measurement { upload: applied["upload"].as_i64(), ..run })
    }

    /// A full batch does not wait, so it can show that the smaller ones did. They are taken back.
    async fn check_none_waited(
        &self,
        run: &Measurement,
        done: &[Measurement],
    ) -> anyhow::Result<()> {
        for other in done {
            let (small, large) = if other.batch < run.batch { (other, run) } else { (run, other) };
            let Some((small_ms, large_ms)) = small.latency_ms.zip(large.latency_ms) else {
                continue;
            };
            if distortions::shows_a_wait(small_ms, large_ms) {
                for upload in done.iter().filter_map(|run| run.upload) {
                    send(self.trimtab.post(&format!("/v1/uploads/{upload}/revert"))).await?;
                }
                bail!(
                    "batch {} takes {} ms and batch {} only {} ms, so the server waits for batches \
                     to fill, and nothing of this run is kept; {}",
                    small.batch,
                    brief(small_ms),
                    large.batch,
                    brief(large_ms),
                    distortions::HOW_TO_STOP_WAITING
                );
            }
        }
        Ok(())
    }

    /// A request or a server that fails at any size says nothing of this one, and must not be held
    /// against it.
    async fn check_inputs_are_sound(&self) -> anyhow::Result<()> {
        match self.server.infer(&self.inputs.request(1)?).await? {
            Ok(_) => Ok(()),
            Err(failure) => bail!(
                "the server fails on even one item ({}); see its log, or give a valid request \
                 with --sample",
                failure.message
            ),
        }
    }

    /// Passes the exporter's readings on to the service, until it is dropped or fails.
    async fn relay_telemetry(&self) -> anyhow::Result<()> {
        let Some(exporter) = &self.exporter else { return Ok(()) };
        let pause = self.effort().least_time / 10;
        loop {
            let scrape = exporter.scrape().await.context("cannot read the exporter")?;
            let at = [("at", Utc::now())];
            send(self.trimtab.post("/v1/telemetry").query(&at).body(scrape)).await?;
            tokio::time::sleep(pause).await;
        }
    }
}
