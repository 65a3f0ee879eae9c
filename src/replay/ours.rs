//! The controller as a replay's policy: told what a monitor would report, and keeping its history.

use super::cluster::Cluster;
use super::record::Record;
use super::{Experiment, Moment, Policy, longest_timeline};
use crate::base::error::Result;
use crate::controller::{
    Event, History, Observation, StageDecision, State, moment, review, samples_of, step_with,
};

pub struct Trimtab<'a, F> {
    experiment: Experiment<'a>,
    pub state: State,
    /// The sequence number of the last decision that was handed on.
    followed: i64,
    history: History,
    pub timeline: Vec<Moment>,
    on_event: F,
}

impl<'a, F: FnMut(f64, &Event)> Trimtab<'a, F> {
    /// It has watched the load before the simulation begins.
    pub fn new(experiment: Experiment<'a>, on_event: F) -> Self {
        let Experiment { pipeline, trace, settings, .. } = experiment;
        let ends = (settings.interval_s..=experiment.first_s()).step_by(settings.interval_s);
        let rates_rps = ends.map(|end_s| Some(trace.rate_before(end_s, settings.window_s).0));
        let times = [trace.start_s, settings.interval_s as f64, settings.window_s as f64];
        let mut history = History::default();
        history.add(samples_of(rates_rps, times, pipeline, &settings.tuning));
        Self {
            experiment,
            state: State::default(),
            followed: 0,
            history,
            timeline: Vec::new(),
            on_event,
        }
    }

    fn observation(&self, now_s: usize, cluster: &Cluster, record: &Record) -> Observation {
        let Experiment { pipeline, trace, settings, .. } = self.experiment;
        let end_s = now_s.saturating_sub(settings.observation_delay_s);
        let (rate_rps, window_s) = trace.rate_before(end_s, settings.window_s);
        let mut stages =
            if now_s > self.experiment.first_s() { cluster.observe() } else { Vec::new() };
        let last_model = pipeline.last_language_model().map(|stage| stage.name());
        for stage in &mut stages {
            // A backlog is seen no sooner than the rate, and an old one says nothing.
            stage.backlog = stage.backlog.filter(|_| settings.observation_delay_s == 0);
            if Some(stage.name.as_str()) == last_model {
                let lengths = record.mean_lengths(end_s, window_s);
                [stage.prompt_tokens, stage.output_tokens] =
                    [0, 1].map(|part| Some(lengths?[part]));
            }
        }
        Observation {
            rate_rps: Some(rate_rps),
            window_s: Some(window_s as f64),
            observed_at: Some(moment(trace.start_s + end_s as f64)),
            missed_share: record.missed_share(end_s, window_s),
            stages,
            ..Observation::default()
        }
    }

    pub fn step(&mut self, event: &Event, now_s: usize) -> Result<()> {
        let Experiment { pipeline, trace, settings, .. } = self.experiment;
        let (now, before) = (trace.start_s + now_s as f64, self.state.sequence());
        (self.on_event)(now, event);
        if let Some(next) = step_with(&settings.tuning, &self.state, pipeline, event, now)? {
            self.state = next;
        }
        self.history.add(self.state.new_samples.drain(..));
        let changed = self.state.decision.as_ref().filter(|decision| decision.sequence != before);
        if let Some(decision) = changed.filter(|_| self.timeline.len() < longest_timeline(pipeline))
        {
            self.timeline.push(Moment {
                t_s: now_s,
                rate_rps: decision.rate_rps,
                stages: decision.stages.clone(),
                reasons: decision.reasons.clone(),
            });
        }
        Ok(())
    }

    /// Reports the load and the pods, if it is time to.
    pub fn observe(&mut self, now_s: usize, cluster: &Cluster, record: &Record) -> Result<()> {
        let Experiment { pipeline, trace, settings, .. } = self.experiment;
        if !now_s.is_multiple_of(settings.interval_s) {
            return Ok(());
        }
        let now = trace.start_s + now_s as f64;
        if self.state.wants_review(now) || (now_s > 0 && now_s == self.experiment.first_s()) {
            let outlook =
                Box::new(review(&settings.tuning, &self.state, pipeline, &self.history, now));
            self.step(&Event::Reviewed { outlook, is_backfilled: false }, now_s)?;
        }
        self.step(&Event::Observation(self.observation(now_s, cluster, record)), now_s)
    }

    pub fn new_decision(&mut self) -> Option<Vec<StageDecision>> {
        let decision = self.state.decision.as_ref().filter(|it| it.sequence != self.followed)?;
        self.followed = decision.sequence;
        Some(decision.stages.clone())
    }
}

impl<F: FnMut(f64, &Event)> Policy for Trimtab<'_, F> {
    fn decide(
        &mut self,
        now_s: usize,
        cluster: &Cluster,
        record: &Record,
    ) -> Result<Option<Vec<StageDecision>>> {
        self.observe(now_s, cluster, record)?;
        Ok(self.new_decision())
    }
}
