//! Adds to a pipeline's history, takes from it, and reviews it for the controller.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::chores::Chores;
use super::{Lane, Service};
use crate::base::error::{Error, Result};
use crate::controller::{
    Event, History, REVIEWED_S, Sample, Tuning, moment, review, samples_of, seconds,
};
use crate::formats::promql;
use crate::pipeline::{Queries, RateKind};
use crate::store::KEPT_S;

pub const USUAL_BACKFILL_DAYS: f64 = 14.0;
const BACKFILL_RETRY: Duration = Duration::from_secs(300);
/// Twice a minute shows a burst's peak, and asks little of Prometheus.
const BACKFILL_STEP_S: f64 = 30.0;

/// What was added to a history.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = AddedHistory)]
pub struct Added {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    /// The minutes between them that have a load. The others are gaps.
    pub minutes: i64,
}

fn span(samples: &[Sample]) -> Option<Range<i64>> {
    Some(samples.first()?.start..samples.last()?.end())
}

impl Service {
    pub async fn load_history(&self, name: &str, times: Range<i64>) -> Result<History> {
        self.snapshot().entry(name)?;
        self.call_store(self.store.load_history(name, times)).await
    }

    /// `rates_rps` and `times` are those of `samples_of`.
    pub async fn samples(
        &self,
        name: &str,
        rates_rps: Vec<Option<f64>>,
        times: [f64; 3],
    ) -> Result<Vec<Sample>> {
        let pipeline = self.snapshot().resolved_for_decisions(name)?;
        let oldest = Utc::now().timestamp() - KEPT_S;
        let work_out = move || {
            let mut samples = samples_of(rates_rps, times, &pipeline, &Tuning::USUAL);
            samples.retain(|sample| sample.start >= oldest);
            Ok(samples)
        };
        self.executor.run(Lane::Solves, work_out).await
    }

    /// The samples, which are in order, replace the load of their minutes.
    pub async fn add_history(&self, name: &str, samples: Vec<Sample>) -> Result<Added> {
        let times = span(&samples).ok_or_else(|| Error::invalid("there is no load to add"))?;
        let added = Added {
            from: moment(times.start as f64),
            to: moment(times.end as f64),
            minutes: samples.iter().map(|sample| sample.span_s / 60).sum(),
        };
        self.edit_history(name, times, false, |history| history.add(samples)).await?;
        Ok(added)
    }

    pub async fn forget_history(&self, name: &str, times: Range<i64>) -> Result<()> {
        let (from, to) = (times.start, times.end);
        self.edit_history(name, times, false, |history| history.forget(from, to)).await
    }

    async fn edit_history(
        &self,
        name: &str,
        times: Range<i64>,
        is_a_backfill: bool,
        edit: impl FnOnce(&mut History),
    ) -> Result<()> {
        let _reviewing = self.reviewing.lock().await;
        self.snapshot().resolved_for_decisions(name)?;
        if self.committed(name)?.version == 0 {
            // History belongs to a stored state, and goes with it.
            self.review(name, false).await?;
        }
        self.call_store(self.store.edit_history(name, times, edit)).await?;
        self.review(name, is_a_backfill).await
    }

    async fn review(&self, name: &str, is_backfilled: bool) -> Result<()> {
        let (pipeline, committed) =
            (self.snapshot().resolved_for_decisions(name)?, self.committed(name)?);
        let now = Utc::now();
        self.call_store(self.store.age_history(name, now.timestamp())).await?;
        let history =
            self.load_history(name, now.timestamp() - REVIEWED_S..now.timestamp()).await?;
        let work_out =
            move || Ok(review(&Tuning::USUAL, &committed.state, &pipeline, &history, seconds(now)));
        let outlook = Box::new(self.executor.run(Lane::Decisions, work_out).await?);
        self.step(name, Event::Reviewed { outlook, is_backfilled }, Utc::now()).await.map(drop)
    }

    /// One at a time, so that decisions keep most of the machine. Returns the first failure.
    pub(super) async fn review_what_is_due(&self) -> Result<()> {
        let is_due = |name: &str| {
            let wants_it =
                self.committed(name).is_ok_and(|last| last.state.wants_review(seconds(Utc::now())));
            // Why a pipeline cannot be decided is in its status.
            wants_it
                && self.store.outage().is_none()
                && self.snapshot().resolved_for_decisions(name).is_ok()
        };
        let (now, mut outcome) = (seconds(Utc::now()), Ok(()));
        for name in self.slots.names(|_, slot| slot.current().state.wants_review(now)) {
            let _reviewing = self.reviewing.lock().await;
            if is_due(&name) {
                let reviewed = self.review(&name, false).await;
                outcome = outcome
                    .and(reviewed.map_err(|error| error.within(format!("pipeline `{name}`"))));
            }
        }
        outcome
    }

    /// The samples of the last `days`, by the pipeline's own queries.
    pub async fn samples_from_prometheus(&self, name: &str, days: f64) -> Result<Vec<Sample>> {
        let spec = Arc::clone(&self.snapshot().entry(name)?.spec);
        let no_queries = || Error::conflict("the pipeline has no `queries` to ask Prometheus");
        let Queries { rate, errors, rate_kind, window_s, .. } =
            spec.queries.as_ref().ok_or_else(no_queries)?;
        // It refuses a counter that is not made a rate.
        promql::with_checks(rate, true)?;
        let prometheus = self.prometheus()?;
        let steps = (days * 86_400.0 / BACKFILL_STEP_S).ceil();
        let start = ((seconds(Utc::now()) / BACKFILL_STEP_S).floor() - steps) * BACKFILL_STEP_S;
        let values = |query| {
            prometheus.values(query, start + BACKFILL_STEP_S, BACKFILL_STEP_S, steps as usize)
        };
        let mut rates_rps = values(rate).await.map_err(|error| error.within("query `rate`"))?;
        if let Some(errors) = errors.as_ref().filter(|_| *rate_kind == RateKind::Completed) {
            let errors_rps =
                values(errors).await.map_err(|error| error.within("query `errors`"))?;
            for (rate_rps, errors_rps) in rates_rps.iter_mut().zip(errors_rps) {
                *rate_rps = rate_rps.map(|completed| completed + errors_rps.unwrap_or(0.0));
            }
        }
        self.samples(name, rates_rps, [start, BACKFILL_STEP_S, *window_s]).await
    }

    /// It fills only gaps, and only once, so what was uploaded stays and what was forgotten stays so.
    async fn backfill(&self, name: &str) -> Result<()> {
        if self.committed(name)?.state.is_backfilled
            || self.snapshot().resolved_for_decisions(name).is_err()
        {
            return Ok(());
        }
        let samples = self.samples_from_prometheus(name, USUAL_BACKFILL_DAYS).await?;
        // A query that gives nothing may yet be put right.
        let Some(times) = span(&samples) else { return Ok(()) };
        self.edit_history(name, times, true, |history| history.fill_gaps(samples)).await
    }

    pub(super) fn start_backfilling(self: &Arc<Self>) {
        let list = |service: &Self| {
            let snapshot = service.snapshot();
            let specs = snapshot.pipelines.values().map(|entry| &entry.spec);
            let polled = specs
                .filter(|spec| spec.queries.is_some() && service.settings.prometheus.is_some());
            polled.map(|spec| (spec.name.clone(), BACKFILL_RETRY)).collect()
        };
        Chores::start(self, "backfill", list, |service, name| async move {
            service.backfill(&name).await
        });
    }
}
