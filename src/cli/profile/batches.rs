//! Profiles a server of whole batches. Each batch size is stored as soon as it is measured, so a
//! run can be interrupted and started again.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

use super::options::{BatchOptions, Subject};
use super::session::Session;
use crate::base::numbers::brief;
use crate::catalog::{Gaps, Grid, Measurement};
use crate::cli::common::read_file;
use crate::clients::trimtab::{Trimtab, answer};
use crate::sources::profiler::padding::{Probe, next_sizes};
use crate::sources::profiler::samples::{self, Sample};

/// A run of the command. The server is left alone until there is something to measure.
struct Run<'a> {
    subject: &'a Subject,
    options: &'a BatchOptions,
    trimtab: &'a Trimtab,
    samples: &'a [Sample],
    session: Option<Session<'a>>,
    done: Vec<Measurement>,
}

pub async fn run(
    subject: &Subject,
    options: &BatchOptions,
    trimtab: &Trimtab,
) -> anyhow::Result<()> {
    let mut samples = Vec::new();
    for file in &options.sample {
        let numbered = (1..).zip(read_file(file, samples::read)?);
        samples.extend(
            numbered.map(|(number, inputs)| {
                (format!("request {number} of {}", file.display()), inputs)
            }),
        );
    }
    let mut run =
        Run { subject, options, trimtab, samples: &samples, session: None, done: Vec::new() };
    let gaps = run.gaps(&options.batches).await?;
    println!(
        "{} sizes to measure; {} known, {} failed before.",
        gaps.missing.len(),
        gaps.known.len(),
        gaps.failed.len()
    );
    if !samples.is_empty() && !gaps.known.is_empty() {
        println!(
            "Known sizes are kept, whatever their inputs were. To measure them on these samples, \
             delete them first, or give another --input."
        );
    }
    ensure!(
        !run.fill(&options.batches).await?.known.is_empty(),
        "no size could be measured; put the cause right, and run it again with --retry-failed"
    );
    let verdict = run.look_for_padding().await?;
    run.session.iter().for_each(|session| session.progress.finish_and_clear());
    verdict.iter().for_each(|verdict| println!("{verdict}"));
    Ok(())
}

impl Run<'_> {
    async fn gaps(&self, batches: &[u32]) -> anyhow::Result<Gaps> {
        let Subject { model, hardware, .. } = self.subject;
        let BatchOptions { input, retry_failed, .. } = self.options;
        let grid = Grid {
            models: vec![model.clone()],
            hardware: vec![hardware.clone()],
            batches: batches.to_vec(),
            input: input.clone(),
            retry_failed: *retry_failed,
        };
        answer(self.trimtab.post("/v1/measurements/gaps").json(&grid)).await
    }

    /// Measures those of `batches` that are missing, and returns how they stand then.
    async fn fill(&mut self, batches: &[u32]) -> anyhow::Result<Gaps> {
        loop {
            let gaps = self.gaps(batches).await?;
            let rules_out = |run: &Measurement, batch: u32| {
                run.batch == batch || (run.ran_out_of_memory() && run.batch < batch)
            };
            let is_left = |batch: &u32| !self.done.iter().any(|run| rules_out(run, *batch));
            let left = Vec::from_iter(gaps.missing.iter().map(|point| point.batch).filter(is_left));
            let Some((&batch, &smallest)) = left.first().zip(left.iter().min()) else {
                return Ok(gaps);
            };
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(
                    Session::open(self.subject, self.options, self.trimtab, self.samples, smallest)
                        .await?,
                ),
            };
            session.progress.set_length((self.done.len() + left.len()) as u64);
            let run = session.profile(batch, &self.done).await;
            self.done.push(run.with_context(|| format!("at batch {batch}"))?);
            session.progress.inc(1);
        }
    }

    /// Stored times may be another tool's, or for other inputs, so only this run's are compared.
    fn timed_ms(&self) -> BTreeMap<u32, f64> {
        self.done.iter().filter_map(|run| Some((run.batch, run.latency_ms?))).collect()
    }

    /// If the server pads, the steps are measured too, so that no stage has to be told.
    async fn look_for_padding(&mut self) -> anyhow::Result<Option<String>> {
        let unknown = "These sizes cannot show whether the server pads its batches.".to_owned();
        let Some(probe) = Probe::among(&self.timed_ms()) else {
            return Ok((!self.done.is_empty()).then_some(unknown));
        };
        let Probe { batch, expected_ms } = probe;
        self.fill(&[batch]).await?;
        let Some(&latency_ms) = self.timed_ms().get(&batch) else { return Ok(Some(unknown)) };
        let finding = format!(
            "batch {batch} takes {} ms, and a straight line gives {}",
            brief(latency_ms),
            brief(expected_ms)
        );
        if !probe.was_padded(latency_ms) {
            return Ok(Some(format!("No sign of padding: {finding}.")));
        }
        loop {
            let (sizes, before) = (Vec::from_iter(next_sizes(&self.timed_ms())), self.done.len());
            if !sizes.is_empty() {
                self.fill(&sizes).await?;
            }
            if self.done.len() == before {
                return Ok(Some(format!(
                    "The server pads: {finding}. Its steps are measured too."
                )));
            }
        }
    }
}
