//! Finds the pods that count a pipeline's requests, and scrapes them.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::counters::{Entry, Load, Meter, Recipe, Scraped};
use super::targets::is_ready;
use crate::base::bounds::MAX_FILE_BYTES;
use crate::base::error::Result;
use crate::clients::{body_within, pod_client, unanswered};
use crate::controller::{Decision, draining_targets};
use crate::pipeline::{LoadSource, PipelineSpec};

/// A pod that does not answer must not hold the round up.
const TIMEOUT: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 64;

pub struct Loads {
    client: kube::Client,
    http: reqwest::Client,
    /// Where pods may be looked for.
    namespaces: Vec<String>,
    began: Instant,
    /// By pipeline, with what each was counting.
    meters: HashMap<String, (Recipe, Meter)>,
}

/// A pipeline's pods in one round, each with the address of its metrics.
struct Found {
    recipe: Recipe,
    pods: Vec<(Pod, String)>,
}

/// What a round showed of one pipeline. A rise counts even beside a problem.
#[derive(Default)]
pub struct Reading {
    pub load: Option<Load>,
    pub problem: Option<anyhow::Error>,
}

impl Loads {
    pub fn new(client: kube::Client, namespaces: Vec<String>) -> Self {
        let (http, began) = (pod_client(), Instant::now());
        Self { client, http, namespaces, began, meters: HashMap::new() }
    }

    /// By pipeline. A pod that several of them count on is scraped once.
    pub async fn read(
        &mut self,
        pipelines: &[PipelineSpec],
        decisions: &HashMap<String, Decision>,
    ) -> HashMap<String, Reading> {
        let (mut all, mut lists) = (Vec::new(), HashMap::new());
        for pipeline in pipelines {
            let Some(kubernetes) = &pipeline.kubernetes else { continue };
            let Some(source) = &kubernetes.load else { continue };
            let first = &pipeline.stages[0];
            let draining = draining_targets(first, decisions.get(&pipeline.name));
            let targets = first.targets.iter().chain(draining);
            let entry = Entry {
                namespace: &kubernetes.namespace,
                route: first.route.as_ref().map_or("", |route| &route.name),
                services: targets.filter_map(|target| target.service.as_deref()).collect(),
            };
            all.push((&pipeline.name, self.find(source, &entry, &mut lists).await));
        }
        let found = all.iter().filter_map(|(_, found)| found.as_ref().ok());
        let urls =
            BTreeSet::from_iter(found.flat_map(|found| &found.pods).map(|(_, url)| url.clone()));
        let scrape = async |url: String| (url.clone(), self.scrape(&url).await);
        let scrapes = futures_util::stream::iter(urls).map(scrape).buffer_unordered(AT_ONCE);
        let texts: HashMap<_, _> = scrapes.collect().await;

        let (mut earlier, mut readings) = (std::mem::take(&mut self.meters), HashMap::new());
        for (name, found) in all {
            let reading = found.map(|found| {
                let known = earlier.remove(name).filter(|(recipe, _)| *recipe == found.recipe);
                let mut meter = known.map(|(_, meter)| meter).unwrap_or_default();
                let reading =
                    found.read(&texts, &mut meter, decisions.get(name).and_then(known_rps));
                self.meters.insert(name.clone(), (found.recipe, meter));
                reading
            });
            let unread = |error| Reading { load: None, problem: Some(error) };
            readings.insert(name.clone(), reading.unwrap_or_else(unread));
        }
        readings
    }

    /// `lists` has the pods that this round has listed already, by namespace and selector.
    async fn find(
        &self,
        source: &LoadSource,
        entry: &Entry<'_>,
        lists: &mut HashMap<(String, String), Vec<Pod>>,
    ) -> anyhow::Result<Found> {
        let namespace = source.namespace.as_deref().unwrap_or(entry.namespace);
        ensure!(
            self.namespaces.iter().any(|own| own == namespace),
            "the operator was not given the namespace `{namespace}`; add it with --gateway-namespace"
        );
        let labels = source.selector.iter().map(|(label, value)| format!("{label}={value}"));
        let key = (namespace.to_owned(), Vec::from_iter(labels).join(","));
        if !lists.contains_key(&key) {
            let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
            let listed = api.list(&ListParams::default().labels(&key.1).match_any()).await;
            let listed = listed.map_err(|error| super::refused(error, "readsPods"));
            lists.insert(key.clone(), listed.context("cannot list pods")?.items);
        }
        let recipe = Recipe::of(source, entry);
        let with_url = |pod: &Pod| {
            let status = pod.status.as_ref().filter(|it| it.phase.as_deref() == Some("Running"))?;
            let address =
                SocketAddr::new(status.pod_ip.as_ref()?.parse::<IpAddr>().ok()?, recipe.port);
            Some((pod.clone(), format!("http://{address}{}", recipe.path)))
        };
        let pods = Vec::from_iter(lists[&key].iter().filter_map(with_url));
        if pods.is_empty() {
            bail!("no running pod in `{namespace}` has the labels `{}`", key.1);
        }
        Ok(Found { recipe, pods })
    }

    /// The text, and the second at which it was written.
    async fn scrape(&self, url: &str) -> Result<(String, f64)> {
        let response = self.http.get(url).timeout(TIMEOUT).send().await;
        let response =
            response.and_then(reqwest::Response::error_for_status).map_err(unanswered)?;
        let at_s = self.began.elapsed().as_secs_f64();
        Ok((
            String::from_utf8_lossy(&body_within(response, MAX_FILE_BYTES).await?).into_owned(),
            at_s,
        ))
    }
}

/// A rate that can take no replica away.
fn known_rps(decision: &Decision) -> Option<f64> {
    decision.rate_rps.or(decision.health.ready_capacity_rps)
}

impl Found {
    fn read(
        &self,
        texts: &HashMap<String, Result<(String, f64)>>,
        meter: &mut Meter,
        known_rps: Option<f64>,
    ) -> Reading {
        let scraped = |(pod, url): &(Pod, String)| {
            let containers =
                pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
            let restarts: i32 = containers.map(|container| container.restart_count).sum();
            Scraped {
                id: format!("{} {restarts}", pod.uid().unwrap_or_default()),
                is_ready: is_ready(pod),
                counts: texts[url].as_ref().ok().map(|(text, at_s)| self.recipe.read(text, *at_s)),
            }
        };
        let load = meter.record(self.pods.iter().map(scraped).collect(), known_rps);
        let failure = |(pod, url): &(Pod, String)| {
            let (error, port) =
                (texts[url].as_ref().err().filter(|_| is_ready(pod))?, self.recipe.port);
            Some(anyhow::anyhow!("cannot read port {port} of pod `{}`: {error}", pod.name_any()))
        };
        let no_series = || anyhow::anyhow!("no pod has a series {}", self.recipe.series());
        let problem =
            self.pods.iter().find_map(failure).or_else(|| (!meter.has_series()).then(no_series));
        Reading { load, problem }
    }
}
