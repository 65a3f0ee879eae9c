//! The latencies to hold, and how the stages' latencies make them.

use super::{Graph, Stage};
use crate::base::limits::Limit;
use crate::serving::{Latency, PathLatency};

/// Which of a request's times is limited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    /// From the entry until the last stage is done with it.
    EndToEnd,
    /// From the entry until the first token of the last language model on its way.
    FirstToken,
    /// Its mean gap between tokens, in each language model.
    PerToken,
}

impl Metric {
    pub const ALL: [Self; 3] = [Self::EndToEnd, Self::FirstToken, Self::PerToken];

    pub fn limit(self) -> Limit {
        match self {
            Self::EndToEnd => Limit::Latency,
            Self::FirstToken => Limit::FirstToken,
            Self::PerToken => Limit::PerToken,
        }
    }

    /// The pipeline's figure at the percentile, from one latency for each stage.
    pub fn compose(self, routes: &[Route], stages: &[Latency]) -> f64 {
        if self == Self::PerToken {
            return stages.iter().map(|stage| stage.tokens.per_token_ms).fold(0.0, f64::max);
        }
        // A request waits for all its branches, so the slowest route decides.
        let along = |route: &Route| {
            let parts = route.stages.iter().map(|&stage| route.part_of(stage, stages[stage]));
            PathLatency::of(parts).total_ms()
        };
        routes.iter().filter(|route| route.metric == self).map(along).fold(0.0, f64::max)
    }
}

/// It limits at least one metric.
#[derive(Debug, Clone, Copy)]
pub struct Slo {
    /// In the order of `Metric::ALL`.
    pub(super) limits_ms: [Option<f64>; 3],
    /// From 50 to 99.99.
    pub percentile: f64,
}

impl Slo {
    pub fn of(self, metric: Metric) -> Option<f64> {
        self.limits_ms[metric as usize]
    }

    pub fn limits(self) -> impl Iterator<Item = (Metric, f64)> {
        Metric::ALL.into_iter().filter_map(move |metric| Some((metric, self.of(metric)?)))
    }

    /// The first of its limits. Where one figure must stand for all, the others are scaled to it.
    pub fn limit_ms(self) -> f64 {
        self.limits().next().map_or(f64::INFINITY, |(_, limit_ms)| limit_ms)
    }

    /// What turns a metric's time into the terms of `limit_ms`.
    pub fn scale(self, metric: Metric) -> Option<f64> {
        Some(self.limit_ms() / self.of(metric)?)
    }

    /// All its limits, changed in proportion.
    pub fn scaled_to(self, limit_ms: f64) -> Self {
        Self { limits_ms: Metric::ALL.map(|metric| Some(limit_ms / self.scale(metric)?)), ..self }
    }

    pub fn with(mut self, metric: Metric, limit_ms: f64) -> Self {
        self.limits_ms[metric as usize] = Some(limit_ms);
        self
    }

    /// The least `limit_ms` that these latencies, one for each stage, would keep to.
    pub fn reached_ms(self, routes: &[Route], stages: &[Latency]) -> f64 {
        let scaled = |metric: Metric| Some(self.scale(metric)? * metric.compose(routes, stages));
        Metric::ALL.into_iter().filter_map(scaled).fold(0.0, f64::max)
    }

    /// The share of requests that must be within the limits.
    pub fn quantile(self) -> f64 {
        self.percentile / 100.0
    }

    /// The share of requests that may be over each.
    pub fn tail(self) -> f64 {
        1.0 - self.quantile()
    }
}

/// Stages whose times add up to a metric.
#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    pub metric: Metric,
    pub stages: Vec<usize>,
}

impl Route {
    /// Every path, and its part up to a language model that no other follows.
    pub(super) fn all(graph: &Graph, stages: &[Stage]) -> Vec<Self> {
        let last_model = |path: &[usize]| {
            path.iter().rposition(|&stage| stages[stage].spec.is_a_language_model())
        };
        let is_followed = |stage: usize| {
            graph.paths.iter().any(|path| path[..last_model(path).unwrap_or(0)].contains(&stage))
        };
        let whole = |path: &Vec<usize>| Self { metric: Metric::EndToEnd, stages: path.clone() };
        let mut routes = Vec::from_iter(graph.paths.iter().map(whole));
        for path in &graph.paths {
            let Some(last) = last_model(path).filter(|&at| !is_followed(path[at])) else {
                continue;
            };
            let route = Self { metric: Metric::FirstToken, stages: path[..=last].to_vec() };
            if !routes.contains(&route) {
                routes.push(route);
            }
        }
        routes
    }

    pub fn ends_at_first_token_of(&self, stage: usize) -> bool {
        self.metric == Metric::FirstToken && self.stages.last() == Some(&stage)
    }

    /// What a stage on it adds.
    pub fn part_of(&self, stage: usize, latency: Latency) -> Latency {
        if self.ends_at_first_token_of(stage) { latency.to_first_token() } else { latency }
    }
}
