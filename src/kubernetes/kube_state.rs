//! Deployments' pods, as kube-state-metrics shows them in Prometheus.

use std::collections::{BTreeSet, HashMap};

use crate::base::error::{Error, Result};
use crate::controller::Pods;
use crate::formats::prometheus::{STALE_S, Series};
use crate::pipeline::{Kubernetes, Target};

/// Our label `count`, and the metric that it stands for.
const COUNTS: [(&str, &str); 3] =
    [("spec", "spec_replicas"), ("status", "status_replicas"), ("ready", "status_replicas_ready")];

/// It aggregates nothing, so that series which should not be merged can be told apart.
pub fn query(kubernetes: &Kubernetes, targets: &[&Target]) -> String {
    // The names are valid in Kubernetes, so only their dots need care.
    let names = Vec::from_iter(targets.iter().map(|target| target.name().replace('.', "[.]")));
    let mut shared = format!("deployment=~\"{}\"", names.join("|"));
    for (label, value) in &kubernetes.matchers {
        shared += &format!(",{label}={}", serde_json::Value::from(value.as_str()));
    }
    let namespace = &kubernetes.namespace;
    let places = match &kubernetes.namespace_label {
        Some(label) => vec![format!("{label}=\"{namespace}\"")],
        // Without `honor_labels`, `namespace` is where kube-state-metrics itself runs.
        None => vec![
            format!("namespace=\"{namespace}\",exported_namespace=\"\""),
            format!("exported_namespace=\"{namespace}\""),
        ],
    };
    let mut parts = Vec::new();
    for (count, metric) in COUNTS {
        for place in &places {
            let series = format!("kube_deployment_{metric}{{{place},{shared}}}");
            let fresh = format!("{series} and time() - timestamp({series}) < {STALE_S}");
            parts.push(format!("label_replace({fresh}, \"count\", \"{count}\", \"\", \"\")"));
        }
    }
    parts.join(" or ")
}

/// By Deployment and `count`.
pub struct Counts<'a>(HashMap<(&'a str, &'a str), (u32, &'a Series)>);

impl<'a> Counts<'a> {
    /// Copies of one figure, from two kube-state-metrics or two Prometheuses, must agree.
    pub fn of(series: &'a [Series], now: f64) -> Result<Self> {
        let mut counts = HashMap::new();
        for one in series {
            let mut differing = differing_labels(&series[0], one).into_iter();
            if let Some(label) = differing.find(|label| label.contains("cluster")) {
                return Err(several_sources("are of several clusters", label));
            }
            let (key, count) = ((one.label("deployment"), one.label("count")), one.value(now)?);
            if let Some((earlier, other)) = counts.insert(key, (count as u32, one))
                && earlier != count as u32
            {
                let labels = Vec::from_iter(differing_labels(other, one)).join("`, `");
                return Err(several_sources(&format!("on `{}` disagree", key.0), &labels));
            }
        }
        Ok(Self(counts))
    }

    /// A missing series is not zero pods.
    pub fn pods(&self, target: &Target) -> Result<Pods> {
        let name = target.name();
        let missing = || Error::invalid(format!("kube-state-metrics has nothing on `{name}`"));
        let count = |kind| self.0.get(&(name, kind)).map(|found| found.0).ok_or_else(missing);
        let (ready, all) = (count("ready")?, count("spec")?.max(count("status")?));
        Ok(Pods { batch: target.batch, ready, pending: all.saturating_sub(ready) })
    }
}

fn differing_labels<'a>(a: &'a Series, b: &'a Series) -> BTreeSet<&'a str> {
    let labels = a.metric.keys().chain(b.metric.keys()).map(String::as_str);
    labels.filter(|label| a.label(label) != b.label(label)).collect()
}

fn several_sources(complaint: &str, label: &str) -> Error {
    Error::invalid(format!(
        "the series {complaint}, and differ in `{label}`; choose one with `kubernetes.matchers`"
    ))
}
