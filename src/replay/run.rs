//! Sends a trace's requests through the cluster under one policy, and scores that.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};

use super::cluster::Cluster;
use super::record::{Record, Totals};
use super::{Experiment, Policy, Summary};
use crate::base::error::Result;
use crate::base::numbers::tidy;
use crate::base::resources::Resources;
use crate::controller::StageDecision;
use crate::engine::Tokens;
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

/// One pipeline's simulation, second by second.
pub struct Run<'a> {
    experiment: Experiment<'a>,
    pub first_s: usize,
    warmup_s: usize,
    pub cluster: Cluster<'a>,
    pub record: Record,
    random: Random,
    sizes: OnTheirWay,
    switches: OnTheirWay,
    totals: Totals,
    tally: Tally,
    arrivals: Vec<f64>,
    /// Of the requests that are still to come.
    lengths: &'a [Tokens],
    joules: Option<f64>,
}

impl<'a> Run<'a> {
    pub fn new(experiment: Experiment<'a>) -> Result<Self> {
        experiment.check_size()?;
        let Experiment { pipeline, trace, settings, .. } = experiment;
        let (first_s, cluster) = (experiment.first_s(), Cluster::new(pipeline, settings.seed));
        cluster.simulator.check_room_for(
            trace.counts[first_s..].iter().max().map_or(0, |&most| most as usize),
        )?;
        let watched: usize = trace.counts[..first_s].iter().map(|&count| count as usize).sum();
        Ok(Self {
            experiment,
            first_s,
            warmup_s: experiment.warmup_s(),
            cluster,
            record: Record::new(first_s),
            random: Random::seed_from_u64(!settings.seed),
            sizes: OnTheirWay::new(),
            switches: OnTheirWay::new(),
            totals: Totals::default(),
            tally: Tally::default(),
            arrivals: Vec::new(),
            lengths: trace.lengths.get(watched..).unwrap_or_default(),
            joules: Some(0.0),
        })
    }

    /// The second that begins with this decision, if there is a new one.
    pub fn pass(&mut self, second: usize, decision: Option<Vec<StageDecision>>) -> Result<()> {
        let Experiment { pipeline, trace, cancel, .. } = self.experiment;
        let (now_s, count) = (second as f64, trace.counts.get(second).copied());
        cancel.check()?;
        let room = self.cluster.simulator.check_room_for(count.unwrap_or(0) as usize);
        room.map_err(|error| error.within(format!("second {second}")))?;
        if let Some(decision) = decision {
            let after = |delay_s: f64| if second == self.first_s { now_s } else { now_s + delay_s };
            self.switches.push_back((after(pipeline.actuation.routing_delay_s), decision.clone()));
            self.sizes.push_back((after(pipeline.actuation.delay_s), decision));
        }
        while let Some((_, decision)) = self.sizes.pop_front_if(|(due_s, _)| *due_s <= now_s) {
            self.cluster.resize(&decision, now_s);
        }
        while let Some((_, decision)) = self.switches.pop_front_if(|(due_s, _)| *due_s <= now_s) {
            self.cluster.switch(&decision, now_s);
        }
        sorted_uniform(count.unwrap_or(0), &mut self.random, &mut self.arrivals);
        for offset in &self.arrivals {
            let own = self.lengths.split_off_first().copied();
            own.into_iter().for_each(|own| self.totals.count_lengths(own));
            self.cluster.simulator.admit(1000.0 * (now_s + offset), own);
        }
        self.serve(count.map_or(f64::INFINITY, |_| 1000.0 * (now_s + 1.0)));
        if second + 1 == self.warmup_s {
            self.joules = Some(-self.cluster.working_joules());
        } else if second >= self.warmup_s && count.is_some() {
            self.tally.cost += self.cluster.cost_per_hour();
            let watts = self.cluster.standing_watts();
            self.joules = self.joules.zip(watts).map(|(joules, watts)| joules + watts);
        }
        Ok(())
    }

    fn serve(&mut self, until_ms: f64) {
        let (pipeline, tally) = (self.experiment.pipeline, &mut self.tally);
        for outcome in self.cluster.simulator.advance(until_ms) {
            self.totals.count(&outcome, pipeline.slo);
            let is_scored = outcome.born >= 1000.0 * self.warmup_s as f64;
            if is_scored && tally.totals.count(&outcome, pipeline.slo) {
                tally.met += 1;
                tally.accuracy += pipeline.accuracy_method.accuracy(outcome.score);
            }
        }
        self.record.end_second(self.totals);
    }

    /// Lets the last requests finish. Also returns the most that its replicas ever used.
    pub fn finish(mut self) -> Result<(Summary, Resources)> {
        let end_s = self.experiment.trace.counts.len();
        self.cluster.start_due_replicas(end_s as f64);
        self.pass(end_s, None)?;
        let joules = self.joules.map(|joules| joules + self.cluster.working_joules());
        let summary = self.experiment.summary(&self.tally, joules, self.cluster.starts);
        Ok((summary, self.cluster.most_used))
    }
}

impl Experiment<'_> {
    pub(super) fn score(self, policy: &mut impl Policy) -> Result<Summary> {
        let mut run = Run::new(self)?;
        for second in run.first_s..self.trace.counts.len() {
            run.cluster.start_due_replicas(second as f64);
            let decision = policy.decide(second, &run.cluster, &run.record)?;
            run.pass(second, decision)?;
        }
        Ok(run.finish()?.0)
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
