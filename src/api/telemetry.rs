//! /v1/telemetry

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, FixedOffset, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{File, Params, Split};
use super::problem::Answer;
use super::respond::{Page, Pages, Paging, Tagged, cursor_of};
use crate::base::bounds::{check_moment, check_name};
use crate::base::error::{Error, Result};
use crate::catalog::Window;
use crate::service::Lane;
use crate::sources::telemetry::{Readings, Sample, Summary};
use crate::sources::telemetry::{dcgm, nvidia_smi};
use crate::store::{Latest, NewTelemetry};

/// How far ahead of ours a sender's clock may be.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Origin {
    /// The time of samples that have none: by default, now.
    at: Option<DateTime<Utc>>,
    /// The machine that nvidia-smi ran on. Needed if the file has no `uuid` column.
    host: Option<String>,
    /// The zone of nvidia-smi's times, such as `-05:00`: by default UTC.
    utc_offset: Option<String>,
}

impl Origin {
    fn read(&self, text: &str, now: DateTime<Utc>) -> Result<Readings> {
        check_moment("at", self.at)?;
        // A `+` that was not percent-encoded arrives as a space.
        let utc_offset =
            self.utc_offset.as_ref().map(|text| text.replace(' ', "+").parse::<FixedOffset>());
        let utc_offset = utc_offset
            .transpose()
            .map_err(|_| Error::field("utc_offset", "must be like +02:00 or -05:00"))?;
        let (host, at) = (self.host.as_deref(), self.at.unwrap_or(now));
        let readings = match text.contains(dcgm::PREFIX) {
            true => dcgm::read(text, at)?,
            false => nvidia_smi::read(text, nvidia_smi::Origin { host, at, utc_offset })?,
        };
        match readings.samples.keys().find(|(_, at)| *at > now + CLOCK_SKEW) {
            Some((_, at)) => Err(Error::invalid(format!(
                "a sample of {at} is in the future; check the clock, or give `utc_offset`"
            ))),
            None => Ok(readings),
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TelemetryAdded {
    gpus: usize,
    samples: usize,
    readings: usize,
    /// Each column or metric that was read, with the field that it is stored as.
    fields: BTreeMap<String, String>,
    /// Blank and N/A values, which are not stored.
    gaps: usize,
    /// The oldest samples that went, because a GPU had more than `max_samples`.
    dropped: u64,
    notes: Vec<String>,
}

/// Post GPU telemetry
///
/// dcgm-exporter's text, or nvidia-smi's CSV with its header.
#[utoipa::path(
    post, path = "/v1/telemetry", tag = "telemetry", params(Origin),
    request_body(content(
        (String = "text/plain",
            example = "DCGM_FI_DEV_POWER_USAGE{UUID=\"GPU-1\",Hostname=\"node-1\"} 212.5\n"),
        (String = "text/csv",
            example = "uuid, power.draw [W], memory.used [MiB]\nGPU-1, 212.5 W, 9120 MiB\n"),
    )),
    responses((status = OK, body = TelemetryAdded)),
)]
pub async fn post_telemetry(
    State(app): State<App>,
    Params(origin): Params<Origin>,
    file: File,
) -> Answer<Json<TelemetryAdded>> {
    let (now, _room) = (Utc::now(), file.clone());
    let parse = move || {
        let read = origin.read(&file.text()?, now)?;
        let (new, readings) =
            (NewTelemetry::of(&read), read.samples.values().map(|sample| sample.len()).sum());
        let Readings { samples, labels, fields, gaps, notes } = read;
        Ok((
            new,
            TelemetryAdded {
                gpus: labels.len(),
                samples: samples.len(),
                readings,
                fields,
                gaps,
                dropped: 0,
                notes,
            },
        ))
    };
    let (new, added) = app.executor.run(Lane::Telemetry, parse).await?;
    let dropped =
        app.call_store(app.store.add_telemetry(&new, &app.settings.telemetry.posted)).await?;
    Ok(Json(TelemetryAdded { dropped, ..added }))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Range {
    #[param(example = "GPU-1")]
    gpu: String,
    /// Only this field, such as `power_w`.
    field: Option<String>,
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
}

/// Read one GPU's samples, in time order
#[utoipa::path(
    get, path = "/v1/telemetry", tag = "telemetry", params(Range, Pages),
    responses((status = OK, body = Page<Sample>)),
)]
pub async fn read_range(
    State(app): State<App>,
    Split(pages, range): Split<Pages, Range>,
) -> Answer<Tagged<Page<Sample>>> {
    check_name("gpu", &range.gpu)?;
    let field = range.field.as_deref().map(dcgm::field_name);
    field.iter().try_for_each(|field| check_name("field", field))?;
    let paging: Paging<(DateTime<Utc>, String)> = pages.paging()?;
    let (from, source) =
        paging.first.clone().unwrap_or((range.from.unwrap_or_default(), String::new()));
    check_moment("from", Some(from)).and(check_moment("to", range.to))?;
    let found = app.store.telemetry_range(
        &range.gpu,
        field.as_deref(),
        (from, &source),
        range.to,
        paging.needed(),
    );
    Ok(paging.page(app.call_store(found).await?.into_iter().map(|mut placed| {
        placed.sample.readings.retain(|name, _| field.as_ref().is_none_or(|field| field == name));
        ((placed.sample.at, placed.source), placed.sample)
    })))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GpuFilter {
    gpu: Option<String>,
    host: Option<String>,
}

/// List the GPUs, with the latest value of each field
#[utoipa::path(
    get, path = "/v1/telemetry/latest", tag = "telemetry", params(GpuFilter, Pages),
    responses((status = OK, body = Page<Latest>)),
)]
pub async fn read_latest(
    State(app): State<App>,
    Split(pages, filter): Split<Pages, GpuFilter>,
) -> Answer<Tagged<Page<Latest>>> {
    let (gpu, host) = (filter.gpu.as_deref(), filter.host.as_deref());
    gpu.iter().try_for_each(|gpu| check_name("gpu", gpu))?;
    host.iter().try_for_each(|host| check_name("host", host))?;
    let paging: Paging<String> = pages.paging()?;
    let first = paging.first.as_deref().unwrap_or_default();
    let found =
        app.call_store(app.store.latest_telemetry(gpu, host, first, paging.needed())).await?;
    Ok(paging.page(found.into_iter().map(|latest| (latest.gpu.clone(), latest))))
}

/// Read everything since a cursor
///
/// In the order of arrival, so a sample that came late is not missed. `next_cursor` is never
/// null: keep it, and ask again later.
#[utoipa::path(
    get, path = "/v1/telemetry/feed", tag = "telemetry", params(Pages),
    responses((status = OK, body = Page<Sample>)),
)]
pub async fn read_feed(
    State(app): State<App>,
    Params(pages): Params<Pages>,
) -> Answer<Tagged<Page<Sample>>> {
    let paging: Paging<i64> = pages.paging()?;
    let first = paging.first.unwrap_or(0);
    let found = app.call_store(app.store.telemetry_since(first, paging.limit)).await?;
    let next = found.last().map_or(first, |last| last.arrival + 1);
    let items = found.into_iter().map(|placed| placed.sample).collect();
    Ok(Tagged(Page { items, next_cursor: Some(cursor_of(&next)) }))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WindowQuery {
    /// Separated by commas.
    #[param(example = "GPU-1")]
    gpus: String,
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
}

/// Sum GPUs up over a window
///
/// What a measurement with this `window` would be given.
#[utoipa::path(
    get, path = "/v1/telemetry/summary", tag = "telemetry", params(WindowQuery),
    responses((status = OK, body = Summary)),
)]
pub async fn read_summary(
    State(app): State<App>,
    Params(query): Params<WindowQuery>,
) -> Answer<Json<Summary>> {
    let gpus = query.gpus.split(',').map(str::to_owned).collect();
    let window = Window {
        gpus,
        from: query.from.unwrap_or_default(),
        to: query.to.unwrap_or(Utc::now() + CLOCK_SKEW),
    };
    Ok(Json(app.summarize(&window).await?))
}
