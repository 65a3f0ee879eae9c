//! Scrapes the exporters that the settings name, and gives measurements their windows' telemetry.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde::Deserialize;

use super::chores::Chores;
use super::{Lane, Service};
use crate::base::bounds::{check_count, check_list, check_name, check_range};
use crate::base::error::{Error, Result};
use crate::catalog::{Measurement, Window};
use crate::clients::exporter::Exporter;
use crate::clients::http_client;
use crate::formats;
use crate::sources::telemetry::dcgm;
use crate::sources::telemetry::{Summary, board_of, summarize};
use crate::store::{NewTelemetry, Source};

const MAX_WINDOWS: usize = 1000;
const MAX_WINDOW_SAMPLES: usize = 200_000;
const POSTED: &str = "posted";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct SettingsFile {
    posted: Retention,
    groups: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Retention {
    retention_s: Option<f64>,
    max_samples: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    exporters: Vec<String>,
    fields: Option<Vec<String>>,
    interval_s: Option<f64>,
    retention_s: Option<f64>,
    max_samples: Option<u32>,
}

struct Scrape {
    exporter: Exporter,
    fields: Option<Vec<String>>,
    interval: Duration,
    source: Source,
}

pub struct TelemetrySettings {
    pub posted: Source,
    /// By group and exporter.
    scrapes: HashMap<String, Arc<Scrape>>,
}

impl Default for TelemetrySettings {
    fn default() -> Self {
        let posted =
            Source { name: POSTED.to_owned(), retention_s: 7.0 * 86_400.0, max_samples: 500_000 };
        Self { posted, scrapes: HashMap::new() }
    }
}

impl Retention {
    fn or(&self, usual: Source) -> Result<Source> {
        let retention_s = self.retention_s.unwrap_or(usual.retention_s);
        let max_samples = self.max_samples.unwrap_or(usual.max_samples);
        check_range("retention_s", retention_s, 1.0..=3650.0 * 86_400.0)?;
        check_count("max_samples", max_samples, 1..=100_000_000)?;
        Ok(Source { retention_s, max_samples, ..usual })
    }
}

impl TelemetrySettings {
    pub fn from_yaml(text: &str) -> Result<Self> {
        // The parser's excerpt of the file could show an exporter's password.
        let file: SettingsFile = serde_saphyr::from_str(text)
            .map_err(|error| Error::invalid(error.without_snippet().to_string()))?;
        let mut settings = Self::default();
        settings.posted = file.posted.or(settings.posted)?;
        let names = file.groups.iter().map(|group| group.name.as_str());
        check_list("groups", &Vec::from_iter(names.chain([POSTED])), 1000)?;
        let client = http_client();
        for group in &file.groups {
            settings
                .add(group, &client)
                .map_err(|error| error.within(format!("group `{}`", group.name)))?;
        }
        Ok(settings)
    }

    fn add(&mut self, group: &Group, client: &reqwest::Client) -> Result<()> {
        check_name("name", &group.name)?;
        let interval_s = group.interval_s.unwrap_or(30.0);
        check_range("interval_s", interval_s, 1.0..=3600.0)?;
        let usual = Source { name: group.name.clone(), retention_s: 86_400.0, max_samples: 10_000 };
        let source = Retention { retention_s: group.retention_s, max_samples: group.max_samples }
            .or(usual)?;
        let fields = group
            .fields
            .as_ref()
            .map(|names| Vec::from_iter(names.iter().map(|name| dcgm::field_name(name))));
        for url in &group.exporters {
            let exporter = Exporter::new(url, client.clone())?;
            let (name, interval) = (
                format!("{} {}", group.name, exporter.name()),
                Duration::from_secs_f64(interval_s),
            );
            let scrape =
                Scrape { exporter, fields: fields.clone(), interval, source: source.clone() };
            if self.scrapes.insert(name.clone(), Arc::new(scrape)).is_some() {
                return Err(Error::field("exporters", format!("lists one address twice: {name}")));
            }
        }
        Ok(())
    }
}

impl Service {
    pub(super) fn start_scraping(self: &Arc<Self>) {
        let list = |service: &Self| {
            let scrapes = service.settings.telemetry.scrapes.iter();
            scrapes.map(|(name, scrape)| (name.clone(), scrape.interval)).collect()
        };
        if !self.settings.telemetry.scrapes.is_empty() {
            Chores::start(self, "scrape", list, |service, name| async move {
                service.scrape(&name).await
            });
        }
    }

    async fn scrape(&self, name: &str) -> Result<()> {
        let scrape = &self.settings.telemetry.scrapes[name];
        let (body, at, fields) =
            (scrape.exporter.scrape().await?, Utc::now(), scrape.fields.clone());
        let parse = move || {
            let mut readings = dcgm::read(&formats::text(&body)?, at)?;
            fields.iter().for_each(|fields| readings.keep_only(fields));
            match readings.samples.is_empty() {
                true => Err(Error::invalid(
                    "the exporter gave no value for any of the group's `fields`",
                )),
                false => Ok(NewTelemetry::of(&readings)),
            }
        };
        let new = self.executor.run(Lane::Telemetry, parse).await?;
        self.call_store(self.store.add_telemetry(&new, &scrape.source)).await.map(drop)
    }

    pub async fn summarize(&self, window: &Window) -> Result<Summary> {
        window.validate()?;
        let mut samples = Vec::new();
        for gpu in
            BTreeSet::from_iter(window.gpus.iter().flat_map(|gpu| [gpu.as_str(), board_of(gpu)]))
        {
            let room = MAX_WINDOW_SAMPLES + 1 - samples.len();
            let range =
                self.store.telemetry_range(gpu, None, (window.from, ""), Some(window.to), room);
            samples.extend(self.call_store(range).await?.into_iter().map(|placed| placed.sample));
            if samples.len() > MAX_WINDOW_SAMPLES {
                return Err(Error::invalid(format!(
                    "the window holds over {MAX_WINDOW_SAMPLES} samples; shorten it"
                )));
            }
        }
        let gpus = window.gpus.clone();
        self.executor.run(Lane::Telemetry, move || Ok(summarize(&gpus, &samples))).await
    }

    /// Fills in what the runs with a `window` do not give themselves. Returns notes on what is
    /// lacking.
    pub(super) async fn add_telemetry_to(&self, runs: &mut [Measurement]) -> Result<Vec<String>> {
        if runs.iter().filter(|run| run.window.is_some()).count() > MAX_WINDOWS {
            return Err(Error::invalid(format!(
                "at most {MAX_WINDOWS} measurements of an upload may have a `window`"
            )));
        }
        let mut notes = Vec::new();
        for (number, run) in (1..).zip(runs) {
            let Some(window) = &run.window else { continue };
            let summary = self
                .summarize(window)
                .await
                .map_err(|error| error.within(format!("measurement {number}")))?;
            run.power_w = run.power_w.or(summary.power_w);
            run.utilization = run.utilization.or(summary.utilization);
            run.peak_memory_mib = run.peak_memory_mib.or(summary.peak_memory_mib);
            if run.power_w.is_none() {
                notes.push(format!(
                    "Measurement {number} has no power: not all of its GPUs have readings in its \
                     window. /v1/telemetry/latest lists the GPUs that are known."
                ));
            }
        }
        Ok(notes)
    }
}
