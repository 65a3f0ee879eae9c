//! Sends a trace's requests through the cluster under one policy, and scores that.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};

use super::cluster::Cluster;
use super::record::{Record, Totals};
use super::{Experiment, Policy, Summary};
use crate::base::error::Result;
use crate::base::numbers::tidy;
use crate::controller::StageDecision;
use crate::pipeline::Metric;
use crate::simulator::Random;

/// Decisions, each with the second at which it takes effect.
type OnTheirWay = VecDeque<(f64, Vec<StageDecision>)>;

/// Of the requests and the seconds after the warm-up.
#[derive(Default)]
struct Tally {
    totals: Totals,
    met: u64,
    accuracy: f64,
    cost: f64,
}

impl Experiment<'_> {
    pub(super) fn score(self, policy: &mut impl Policy) -> Result<Summary> {
        self.check_size()?;
        let Self { pipeline, trace, settings, cancel } = self;
        let (first_s, warmup_s) = (self.first_s(), self.warmup_s());
        let mut cluster = Cluster::new(pipeline, settings.seed);
        cluster.simulator.check_room_for(
            trace.counts[first_s..].iter().max().map_or(0, |&most| most as usize),
        )?;
        let mut random = Random::seed_from_u64(!settings.seed);
        let (mut sizes, mut switches) = (OnTheirWay::new(), OnTheirWay::new());
        let (mut record, mut totals, mut tally) =
            (Record::new(first_s), Totals::default(), Tally::default());
        let (mut arrivals, mut joules) = (Vec::new(), Some(0.0));
        let watched: usize = trace.counts[..first_s].iter().map(|&count| count as usize).sum();
        let mut lengths = trace.lengths.iter().copied().skip(watched);
        // The extra round lets the last requests finish.
        for (second, &count) in trace.counts.iter().chain([&0]).enumerate().skip(first_s) {
            let (now_s, is_last) = (second as f64, second == trace.counts.len());
            cancel.check()?;
            let room = cluster.simulator.check_room_for(count as usize);
            room.map_err(|error| error.within(format!("second {second}")))?;
            cluster.start_due_replicas(now_s);
            if !is_last && let Some(decision) = policy.decide(second, &cluster, &record)? {
                let after = |delay_s: f64| if second == first_s { now_s } else { now_s + delay_s };
                switches.push_back((after(pipeline.actuation.routing_delay_s), decision.clone()));
                sizes.push_back((after(pipeline.actuation.delay_s), decision));
            }
            while let Some((_, decision)) = sizes.pop_front_if(|(due_s, _)| *due_s <= now_s) {
                cluster.resize(&decision, now_s);
            }
            while let Some((_, decision)) = switches.pop_front_if(|(due_s, _)| *due_s <= now_s) {
                cluster.switch(&decision, now_s);
            }
            sorted_uniform(count, &mut random, &mut arrivals);
            for offset in &arrivals {
                let own = lengths.next().inspect(|&own| totals.count_lengths(own));
                cluster.simulator.admit(1000.0 * (now_s + offset), own);
            }
            let until_ms = if is_last { f64::INFINITY } else { 1000.0 * (now_s + 1.0) };
            for outcome in cluster.simulator.advance(until_ms) {
                totals.count(&outcome, pipeline.slo);
                if outcome.born >= 1000.0 * warmup_s as f64
                    && tally.totals.count(&outcome, pipeline.slo)
                {
                    tally.met += 1;
                    tally.accuracy += pipeline.accuracy_method.accuracy(outcome.score);
                }
            }
            record.end_second(totals);
            if second + 1 == warmup_s {
                joules = Some(-cluster.working_joules());
            } else if second >= warmup_s && !is_last {
                tally.cost += cluster.cost_per_hour();
                joules = joules.zip(cluster.standing_watts()).map(|(joules, watts)| joules + watts);
            }
        }
        Ok(self.summary(
            &tally,
            joules.map(|joules| joules + cluster.working_joules()),
            cluster.starts,
        ))
    }

    fn summary(self, tally: &Tally, joules: Option<f64>, starts: u64) -> Summary {
        let (pipeline, scored) = (self.pipeline, &self.trace.counts[self.warmup_s()..]);
        let seconds = scored.len() as f64;
        let requests: u64 = scored.iter().map(|&count| u64::from(count)).sum();
        let is_rated =
            pipeline.accuracy_of(pipeline.stages.iter().map(|stage| &*stage.offers[0])).is_some();
        let late_pct =
            |metric| pipeline.slo.of(metric).map(|_| tidy(100.0 * tally.totals.late_share(metric)));
        Summary {
            requests,
            missed_pct: tidy(
                100.0 * requests.saturating_sub(tally.met) as f64 / requests.max(1) as f64,
            ),
            missed_ttft_pct: late_pct(Metric::FirstToken),
            missed_tpot_pct: late_pct(Metric::PerToken),
            cost_per_hour: tidy(tally.cost / seconds),
            accuracy: (is_rated && tally.met > 0).then(|| tidy(tally.accuracy / tally.met as f64)),
            starts,
            energy_kwh: joules.map(|joules| tidy(joules / 3.6e6)),
            power_w: joules.map(|joules| tidy(joules / seconds)),
            joules_per_request: joules
                .filter(|_| requests > 0)
                .map(|joules| tidy(joules / requests as f64)),
        }
    }
}

/// Uniform times from 0 to 1, in order without sorting: scaled sums of exponential gaps.
fn sorted_uniform(count: u32, random: &mut Random, times: &mut Vec<f64>) {
    let mut total = 0.0;
    let mut next = || {
        total += random.sample::<f64, _>(rand_distr::Exp1);
        total
    };
    times.clear();
    times.extend((0..count).map(|_| next()));
    let end = next();
    times.iter_mut().for_each(|time| *time /= end);
}
