//! Takes one observation in.

use super::correction::Evidence;
use super::level::Reading;
use super::recorder::Ran;
use super::{MeanLength, Observed, shortest_rate_s};
use crate::base::error::Result;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::history::MINUTE_S;
use crate::controller::{Observation, Sample, StageObservation, State, Turn, seconds};
use crate::pipeline::{Pipeline, RateKind, Stage};

/// An older report is history, and says nothing of the present.
const LATEST_S: f64 = 300.0;
/// The share of errors that is usual is the mean over this long.
const USUAL_ERRORS_S: f64 = 900.0;

pub fn take_in(
    turn: &mut Turn,
    state: &mut State,
    fleets: &mut [Fleet],
    pipeline: &Pipeline,
    observation: &Observation,
) -> Result<()> {
    let now = turn.now;
    observation.validate(pipeline, now)?;
    let at = observation.observed_at.map_or(now, seconds).min(now);
    let observed = &mut state.observed;
    if observation.rate_rps.is_some() {
        observed.newest_at = Some(observed.newest_at.map_or(at, |newest| newest.max(at)));
    }
    if now - at > LATEST_S {
        observed.too_late = Some((observation.source.clone(), now + LATEST_S));
        // One source among several does not give the load of that time.
        if observed.sources.is_alone(&observation.source) {
            state.new_samples.extend(late_sample(observation, at));
        }
        return Ok(());
    }
    observed.too_late.take_if(|(source, _)| *source == observation.source);
    let waiting = |observed: &Observed| observed.backlogs(pipeline, now).into_iter().sum::<f64>();
    let (waited, missed_share) = (waiting(observed), observation.missed_share_of(pipeline.slo));
    let news = observed.sources.record(observation, missed_share, at, now)?;

    for (stage, fleet) in pipeline.stages.iter().zip(&mut *fleets) {
        let Some(seen) = observation.stages.iter().find(|seen| seen.name == stage.name()) else {
            continue;
        };
        let is_whole = |pools: &&Vec<_>| !state.targets.is_left_out_of(pools, stage, now);
        if let Some(pools) = seen.pools.as_ref().filter(is_whole) {
            let own = pools.iter().filter(|pool| pool.role == stage.role).cloned().collect();
            fleet.record(stage, own, at, now);
        }
        fleet.refresh(stage, now);
        record_service_time(stage, fleet, seen, observation.window_s.unwrap_or(0.0), now);
        if let Some(news) = news {
            record_lengths(turn, stage, fleet, seen, observation, news.elapsed_s);
        }
    }
    let Some(news) = news else { return Ok(()) };
    if let Some(reading) = news.reading {
        let shortest_s = shortest_rate_s(pipeline);
        observed.level.record(reading, shortest_s, turn.tuning.change_deviations);
        observed.record_timing(observation, reading, now - at, news.elapsed_s, now);
        let middle = at - reading.window_s.unwrap_or(0.0) / 2.0;
        if let Some(sample) = observed.recorder.record(reading, observed.level.rate_rps, middle) {
            let (recent, minutes) = (&mut observed.recent_rps, sample.span_s / MINUTE_S);
            recent.extend(std::iter::repeat_n(sample.peak_rps, minutes as usize));
            recent.drain(..recent.len().saturating_sub(2 * turn.tuning.trend_minutes));
            state.new_samples.push(sample);
        }
        let predicted =
            |capacity_rps| state.outlook.curve.miss_share(observed.level.rate_rps / capacity_rps);
        // Misses that no size could prevent say nothing about the headroom.
        let predicted = observed.capacity_rps.filter(|&rps| rps > 0.0).map(predicted);
        if let Some(share) = observed.sources.missed_share(now).or(predicted) {
            observed.allowance.record(reading.new_s, reading.rate_rps, share);
        }
    }
    let narrow = |figure: Option<f64>| figure.map(|figure| figure as f32);
    let decision = state.decision.as_ref();
    let ran = Ran {
        ready_capacity_rps: narrow(decision.and_then(|last| last.health.ready_capacity_rps)),
        cost_per_hour: narrow(decision.map(|last| last.cost_per_hour)),
        latencies_ms: observation.latencies_ms().map(narrow),
        missed_share: narrow(observation.missed_share),
    };
    observed.recorder.record_ran(ran, news.elapsed_s);

    let pooled_share = missed_share.and(observed.sources.missed_share(now));
    let load = observed.load(now).filter(|load| load.rate_rps > 0.0);
    if let (Some(missed_share), Some(load), Some(capacity_rps)) =
        (pooled_share, load, observed.capacity_rps)
    {
        let evidence = Evidence {
            missed_share,
            allowance: pipeline.slo.tail(),
            rate_rps: load.rate_rps,
            capacity_rps,
            elapsed_s: news.elapsed_s / observed.sources.latency_sources(now),
            window_s: observation.window_s.unwrap_or(0.0),
            is_backlogged: waiting(observed) > 0.0,
            is_draining: waiting(observed) < 0.9 * waited,
        };
        observed.correction.record(evidence, now);
    }
    Ok(())
}

/// The whole minutes that a late report's window covers.
fn late_sample(observation: &Observation, at: f64) -> Option<Sample> {
    let minutes =
        Some((observation.window_s? / MINUTE_S as f64) as i64).filter(|&minutes| minutes > 0)?;
    let start = (((at as i64 + MINUTE_S / 2).div_euclid(MINUTE_S)) - minutes) * MINUTE_S;
    Some(Sample::of_rate(start, minutes * MINUTE_S, observation.offered_rps()? as f32))
}

/// A stage's service time can be pinned on a profile only while one pool serves.
fn record_service_time(
    stage: &Stage,
    fleet: &mut Fleet,
    seen: &StageObservation,
    window_s: f64,
    now: f64,
) {
    let stands_by = |pool: &Pool| fleet.mix.is_some() && pool.weight == 0.0;
    let mut serving = fleet.pools.iter().filter(|pool| pool.ready > 0 && !stands_by(pool));
    if let (Some(service_ms), Some(pool), None) = (seen.service_ms, serving.next(), serving.next())
        && now - pool.serving_since >= window_s
        && let Some(config) = pool.config(stage, pool.in_use.as_ref().unwrap_or(&pool.serving))
        && let Some(mean_batch) = seen.mean_batch.or((config.batch == 1).then_some(1.0))
    {
        let weighting = seen.service_weighting.unwrap_or_default();
        let ratio = config.server.slowdown(service_ms, mean_batch, weighting);
        fleet.drift.record(stage, &config.offer, ratio, now);
    }
}

fn record_lengths(
    turn: &Turn,
    stage: &Stage,
    fleet: &mut Fleet,
    seen: &StageObservation,
    observation: &Observation,
    elapsed_s: f64,
) {
    let counted =
        |(rate_rps, window_s): (f64, f64)| rate_rps * window_s * stage.unit_workload.items_rps;
    let requests = observation.rate_rps.zip(observation.window_s).map(counted);
    for (known, tokens) in fleet.lengths.iter_mut().zip([seen.prompt_tokens, seen.output_tokens]) {
        // A mean of no requests is often reported as 0.
        if let Some(tokens) = tokens.filter(|&tokens| tokens > 0.0) {
            let deviations = turn.tuning.change_deviations;
            *known = Some(MeanLength::updated(
                *known, tokens, requests, elapsed_s, deviations, turn.now,
            ));
        }
    }
}

impl Observed {
    fn record_timing(
        &mut self,
        observation: &Observation,
        reading: Reading,
        age_s: f64,
        interval_s: f64,
        now: f64,
    ) {
        let lateness_s =
            age_s + reading.window_s.unwrap_or(0.0) / 2.0 + interval_s.min(LATEST_S) / 2.0;
        let gain = if self.watched_from.is_none() && self.lateness_s == 0.0 { 1.0 } else { 0.1 };
        self.lateness_s += gain * (lateness_s - self.lateness_s);
        self.watched_from.get_or_insert(now);
        self.read_at = Some((now, self.read_at.map_or(1, |(_, count)| count + 1)));
        if observation.rate_kind == RateKind::Completed {
            let offered_rps = observation.offered_rps().unwrap_or(0.0).max(1e-9);
            let share = observation.errors_rps.unwrap_or(0.0) / offered_rps;
            let usual = self.error_shares.map_or(share, |(_, usual)| usual);
            let usual = usual + (share - usual) * (reading.new_s / USUAL_ERRORS_S).min(1.0);
            self.error_shares = Some((share, usual));
        }
    }
}
