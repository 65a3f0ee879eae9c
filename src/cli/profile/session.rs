//! Measures one size after another on a server, and stores each.

use std::time::Duration;

use anyhow::{Context, bail};
use chrono::Utc;
use indicatif::ProgressBar;
use rand::SeedableRng;
use serde_json::Value;

use super::options::{BatchOptions, Subject};
use crate::base::numbers::brief;
use crate::catalog::{Measurement, Window};
use crate::cli::common::print_notes;
use crate::clients::exporter::Exporter;
use crate::clients::inference::InferenceServer;
use crate::clients::trimtab::{Trimtab, answer, send};
use crate::formats;
use crate::simulator::Random;
use crate::sources::profiler::samples::{Sample, Samples};
use crate::sources::profiler::{
    Effort, Inputs, REPEATS_FOR_A_P99, distortions, measure, progress_bar,
};
use crate::sources::telemetry::dcgm;

pub struct Session<'a> {
    subject: &'a Subject,
    options: &'a BatchOptions,
    trimtab: &'a Trimtab,
    server: InferenceServer,
    inputs: Inputs,
    /// If there are several.
    samples: Option<Samples>,
    exporter: Option<Exporter>,
    pub progress: ProgressBar,
}

impl<'a> Session<'a> {
    /// Checks the server with a batch of `smallest`.
    pub async fn open(
        subject: &'a Subject,
        options: &'a BatchOptions,
        trimtab: &'a Trimtab,
        given: &[Sample],
        smallest: u32,
    ) -> anyhow::Result<Self> {
        let timeout = Duration::from_secs(options.max_seconds.into());
        let token = subject.server_token.clone();
        let server = InferenceServer::new(&subject.server, subject.served_name(), token, timeout)?;
        let metadata = server.metadata().await;
        let (mut inputs, metadata) = match given.first() {
            Some((_, first)) => (first.clone(), metadata.unwrap_or_default()),
            None => {
                let metadata = metadata?;
                (Inputs::from_metadata(&metadata, options.length)?, metadata)
            }
        };
        inputs.check_dimensions(&metadata)?;
        if server.takes_binary_tensors().await {
            inputs.send_halves_as_bytes(&metadata);
        }
        let samples = (given.len() > 1).then(|| Samples::new(&inputs, given)).transpose()?;
        let exporter = options
            .exporter
            .as_deref()
            .map(|url| Exporter::new(url, crate::clients::http_client()));
        let progress = progress_bar()?;
        let exporter = exporter.transpose()?;
        let session =
            Self { subject, options, trimtab, server, inputs, samples, exporter, progress };
        session.check_gpus().await?;
        session.progress.set_message("looking for a cache and for a wait");
        distortions::check(&session.server, &session.inputs, smallest).await?;
        Ok(session)
    }

    /// A size that was stored without its power would not be measured again.
    async fn check_gpus(&self) -> anyhow::Result<()> {
        let Some(exporter) = &self.exporter else { return Ok(()) };
        let scrape = exporter.scrape().await.context("cannot read the exporter")?;
        let known = dcgm::read(&formats::text(&scrape)?, Utc::now())?.labels;
        if let Some(gpu) = self.options.gpu.iter().find(|gpu| !known.contains_key(*gpu)) {
            bail!(
                "the exporter has no GPU `{gpu}`, only {}",
                Vec::from_iter(known.into_keys()).join(", ")
            );
        }
        Ok(())
    }

    fn effort(&self) -> Effort {
        // A reading may be as old as one refresh, so only those after it show this batch size.
        let refresh_s = if self.options.gpu.is_empty() { 0 } else { self.options.refresh_s };
        let refresh = Duration::from_secs(refresh_s.into());
        // With varying inputs, the p99 matters as much as the mean.
        let for_the_spread = if self.samples.is_some() { REPEATS_FOR_A_P99 } else { 0 };
        Effort {
            warm_up: refresh.max(Duration::from_millis(500)),
            least_repeats: self.options.min_repeats.max(for_the_spread),
            least_time: refresh.max(Duration::from_secs(1)),
            most_time: refresh.max(Duration::from_secs(self.options.max_seconds.into())),
        }
    }

    /// Measures one size and stores the outcome. `done` are this session's earlier ones.
    pub async fn profile(&self, batch: u32, done: &[Measurement]) -> anyhow::Result<Measurement> {
        self.progress.set_prefix(format!("batch {batch}"));
        let (repeated, mut random) = (self.inputs.request(batch)?, Random::seed_from_u64(0));
        let next_request = || match &self.samples {
            Some(samples) => samples.draw(batch, &mut random)?.request(batch),
            None => Ok(repeated.clone()),
        };
        let outcome = tokio::select! {
            outcome = measure(&self.server, next_request, self.effort(), &self.progress) => outcome?,
            Err(error) = self.relay_telemetry() => return Err(error),
        };
        let Subject { model, hardware, replace, .. } = self.subject;
        let BatchOptions { input, gpu, .. } = self.options;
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
        for (name, item) in self.samples.iter().flat_map(Samples::each) {
            if let Err(failure) = self.server.infer(&item.request(1)?).await? {
                bail!("the server fails on {name} ({}); take it out", failure.message);
            }
        }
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
