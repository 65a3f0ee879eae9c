//! Turns the counters of gateways and servers into one rate, whatever their pods do. No I/O.

use std::collections::HashMap;

use prometheus_parse::{Scrape, Value};

use crate::pipeline::{LoadKind, LoadSource};

/// How a metric adds to the requests that have arrived.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Part {
    Counted,
    /// Counted in another metric, but no request of a caller's.
    Repeated,
    /// Gauges of requests that have arrived, and will be counted when they end.
    Running,
    Waiting,
}

/// Where a pipeline's requests enter: its first stage's route, and the Services in that.
pub struct Entry<'a> {
    pub namespace: &'a str,
    pub route: &'a str,
    pub services: Vec<&'a str>,
}

/// Where a program has its metrics, and which of them to read.
#[derive(PartialEq)]
pub struct Recipe {
    pub port: u16,
    pub path: &'static str,
    label: &'static str,
    metrics: &'static [(&'static str, Part)],
    /// The label's values, and whether it may go on after one.
    wanted: (Vec<String>, bool),
}

impl Recipe {
    pub fn of(source: &LoadSource, Entry { namespace, route, services }: &Entry) -> Self {
        let given = Some(source.names.clone()).filter(|names| !names.is_empty());
        let named = |usual: Vec<String>| (given.clone().unwrap_or(usual), true);
        let model = || (given.clone().unwrap_or(vec![String::new()]), given.is_none());
        // Traefik's versions name a backend after its Service, or after its route.
        let backends = services.iter().map(|service| format!("{namespace}-{service}-http-"));
        let backends = backends.chain([format!("httproute-{namespace}-{route}-gw-")]);
        let (port, path, label, wanted, metrics): (_, _, _, _, &[_]) = match source.kind {
            LoadKind::Envoy => (
                19001,
                "/stats/prometheus",
                "envoy_cluster_name",
                named(vec![format!("httproute/{namespace}/{route}/rule/")]),
                &[
                    ("envoy_cluster_upstream_rq_total", Part::Counted),
                    ("envoy_cluster_upstream_rq_pending_overflow", Part::Counted),
                    ("envoy_cluster_upstream_cx_none_healthy", Part::Counted),
                    ("envoy_cluster_upstream_rq_retry", Part::Repeated),
                    ("envoy_cluster_upstream_rq_pending_active", Part::Running),
                ],
            ),
            LoadKind::Traefik => (
                9100,
                "/metrics",
                "service",
                named(backends.collect()),
                &[("traefik_service_requests_total", Part::Counted)],
            ),
            LoadKind::Vllm => (
                8000,
                "/metrics",
                "model_name",
                model(),
                &[
                    ("vllm:request_success_total", Part::Counted),
                    ("vllm:num_requests_running", Part::Running),
                    ("vllm:num_requests_waiting", Part::Waiting),
                ],
            ),
            LoadKind::Triton => (
                8002,
                "/metrics",
                "model",
                model(),
                &[
                    ("nv_inference_request_success", Part::Counted),
                    ("nv_inference_request_failure", Part::Counted),
                    ("nv_inference_pending_request_count", Part::Waiting),
                ],
            ),
        };
        Self { port: source.port.unwrap_or(port), path, label, metrics, wanted }
    }

    /// What it looks for, for a message.
    pub fn series(&self) -> String {
        let (name, more) = (&self.wanted.0[0], if self.wanted.1 { "…" } else { "" });
        format!("{}{{{}=\"{name}{more}\"}}", self.metrics[0].0, self.label)
    }

    pub fn read(&self, text: &str, at_s: f64) -> Counts {
        let (names, is_a_start) = &self.wanted;
        let series = |line: &str| {
            let metric = line.split(['{', ' ']).next()?;
            let part = self.metrics.iter().find(|(known, _)| *known == metric)?.1;
            let sample = Scrape::parse(std::iter::once(Ok(line.to_owned()))).ok()?.samples.pop()?;
            let Value::Untyped(value) = sample.value else { return None };
            let own = sample.labels.get(self.label).unwrap_or_default();
            let is_wanted =
                names.iter().any(|name| own == name || (*is_a_start && own.starts_with(name)));
            (is_wanted && value.is_finite())
                .then(|| (format!("{metric}{}", sample.labels), (part, value)))
        };
        Counts { at_s, series: text.lines().filter_map(series).collect() }
    }
}

/// One scrape of one pod.
#[derive(Debug, Clone)]
pub struct Counts {
    at_s: f64,
    series: HashMap<String, (Part, f64)>,
}

impl Counts {
    /// None if a counter has started again. A series that is new has counted from 0.
    fn rate_since(&self, earlier: &Self) -> Option<f64> {
        let mut requests = 0.0;
        for (key, &(part, value)) in &self.series {
            let rise = value - earlier.series.get(key).map_or(0.0, |before| before.1);
            requests += match part {
                Part::Counted | Part::Repeated if rise < 0.0 => return None,
                Part::Repeated => -rise,
                _ => rise,
            };
        }
        Some(requests / (self.at_s - earlier.at_s).max(1e-3))
    }
}

/// A pod in one round.
pub struct Scraped {
    /// It changes when the pod's containers restart.
    pub id: String,
    pub is_ready: bool,
    pub counts: Option<Counts>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Load {
    pub rate_rps: f64,
    pub window_s: f64,
    /// None if the metrics show no queue.
    pub backlog: Option<f64>,
}

/// What the last rounds showed.
#[derive(Default)]
pub struct Meter {
    /// By pod: its last scrape, and whether it may have had requests up to that.
    pods: HashMap<String, (Counts, bool)>,
    last_rps: Option<f64>,
}

impl Meter {
    /// Requests that cannot be seen must not pass for less load. So a round that may have missed
    /// some gives a load only if that is no lower than the last, or at first than `known_rps`.
    pub fn record(&mut self, round: Vec<Scraped>, known_rps: Option<f64>) -> Option<Load> {
        let mut earlier = std::mem::take(&mut self.pods);
        let (mut rate_rps, mut window_s, mut has_a_gap) = (0.0, f64::MAX, false);
        let mut waiting = Vec::new();
        for Scraped { id, is_ready, counts } in round {
            let before = earlier.remove(&id);
            let was_busy = before.as_ref().is_some_and(|(_, was_busy)| *was_busy);
            let Some(counts) = counts else {
                has_a_gap |= is_ready || was_busy;
                continue;
            };
            let before = before.map(|(counts, _)| counts);
            let own_rps = before.as_ref().and_then(|before| counts.rate_since(before));
            has_a_gap |= own_rps.is_none() && (is_ready || was_busy);
            if let Some((own_rps, before)) =
                own_rps.zip(before).filter(|_| !counts.series.is_empty())
            {
                rate_rps += own_rps;
                window_s = window_s.min(counts.at_s - before.at_s);
            }
            let queues = counts.series.values().filter(|(part, _)| *part == Part::Waiting);
            waiting.extend(queues.map(|(_, requests)| requests.max(0.0)));
            self.pods.insert(id, (counts, own_rps.map_or(is_ready, |rps| rps > 0.0)));
        }
        has_a_gap |= earlier.values().any(|(_, was_busy)| *was_busy);
        let rate_rps = f64::max(rate_rps, 0.0);
        if window_s == f64::MAX {
            return None;
        }
        let is_a_rise = self.last_rps.or(known_rps).is_some_and(|last| rate_rps >= last);
        if has_a_gap && !is_a_rise {
            return None;
        }
        self.last_rps = Some(rate_rps);
        let backlog = waiting.into_iter().reduce(|sum, more| sum + more);
        Some(Load { rate_rps, window_s: window_s.clamp(0.01, 3600.0), backlog })
    }

    /// Whether any pod has shown a series that counts.
    pub fn has_series(&self) -> bool {
        self.pods.values().any(|(counts, _)| !counts.series.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::simulator::Random;

    fn recipe(kind: LoadKind, name: Option<&str>) -> Recipe {
        let (selector, names) = (Default::default(), Vec::from_iter(name.map(str::to_owned)));
        Recipe::of(
            &LoadSource { kind, selector, namespace: None, port: None, names },
            &Entry { namespace: "ml", route: "chat", services: Vec::new() },
        )
    }

    fn load(recipe: &Recipe, text: impl Fn(u32) -> String) -> Option<Load> {
        let mut meter = Meter::default();
        let mut round = |round: u32| {
            let counts = Some(recipe.read(&text(round), 2.0 * f64::from(round)));
            meter.record(vec![Scraped { id: "pod".to_owned(), is_ready: true, counts }], None)
        };
        assert_eq!(round(1), None);
        round(2)
    }

    #[test]
    fn a_server_s_arrivals_are_its_completions_and_the_growth_of_its_queue() {
        let vllm = |n: u32| {
            format!(
                "# TYPE vllm:request_success_total counter\n\
                 vllm:request_success_total{{finished_reason=\"stop\",model_name=\"a/b\"}} {}.0\n\
                 vllm:request_success_total{{finished_reason=\"length\",model_name=\"a/b\"}} {}.0\n\
                 vllm:request_success_total{{finished_reason=\"stop\",model_name=\"a/bc\"}} {n}00.0\n\
                 vllm:num_requests_running{{model_name=\"a/b\"}} 64.0\n\
                 vllm:num_requests_waiting{{model_name=\"a/b\"}} {}.0\n",
                10 * n,
                4 * n,
                6 * n,
            )
        };
        let expected = Load { rate_rps: 10.0, window_s: 2.0, backlog: Some(12.0) };
        assert_eq!(load(&recipe(LoadKind::Vllm, Some("a/b")), vllm), Some(expected));
        assert_eq!(load(&recipe(LoadKind::Vllm, Some("misspelt")), vllm), None);
        let triton = |n: u32| {
            format!(
                "nv_inference_request_success{{model=\"m\",version=\"1\"}} {}\n\
                 nv_inference_request_failure{{model=\"m\",reason=\"REJECTED\",version=\"1\"}} {}\n\
                 nv_inference_pending_request_count{{model=\"m\",version=\"1\"}} {}\n",
                10 * n,
                4 * n,
                6 * n,
            )
        };
        assert_eq!(load(&recipe(LoadKind::Triton, None), triton), Some(expected));
    }

    #[test]
    fn envoy_counts_the_route_s_requests_once_each() {
        let envoy = |n: u32| {
            let line = |metric: &str, route: &str, each: u32| {
                let cluster = format!("envoy_cluster_name=\"httproute/ml/{route}/rule/0\"");
                format!("envoy_cluster_upstream_{metric}{{{cluster}}} {}\n", each * n)
            };
            let own = [("rq_total", 30), ("rq_retry", 6), ("rq_pending_overflow", 2)];
            own.map(|(metric, each)| line(metric, "chat", each)).concat()
                + &line("rq_total", "chat-2", 99)
        };
        let expected = Load { rate_rps: 13.0, window_s: 2.0, backlog: None };
        assert_eq!(load(&recipe(LoadKind::Envoy, None), envoy), Some(expected));
    }

    #[test]
    fn pods_that_restart_come_go_and_fail_to_answer_change_nothing_in_the_load() {
        let recipe = recipe(LoadKind::Triton, None);
        for seed in 0..50 {
            let (mut random, mut meter) = (Random::seed_from_u64(seed), Meter::default());
            let (mut pods, mut readings) = (vec![(0, 5000.0), (1, 70.0), (2, 9e6)], 0);
            for round in 3..200 {
                let any = random.random_range(0..pods.len());
                match random.random_range(0..30) {
                    0 => pods.push((round, 0.0)),
                    1 if pods.len() > 1 => _ = pods.remove(any),
                    2 => pods[any] = (round, 0.0),
                    _ => {}
                }
                let (each, silent) = (120.0 / pods.len() as f64, random.random_range(0..30));
                let scraped = |(position, (id, count)): (usize, &mut (u32, f64))| {
                    *count += each;
                    let text = format!("nv_inference_request_success{{model=\"m\"}} {count}");
                    let counts =
                        (position != silent).then(|| recipe.read(&text, 2.0 * f64::from(round)));
                    Scraped { id: id.to_string(), is_ready: true, counts }
                };
                if let Some(load) =
                    meter.record(pods.iter_mut().enumerate().map(scraped).collect(), None)
                {
                    assert!(
                        (load.rate_rps - 60.0).abs() < 1e-6,
                        "seed {seed}, round {round}: {load:?}"
                    );
                    readings += 1;
                }
            }
            assert!(readings > 80, "seed {seed}: {readings}");
        }
    }
}
