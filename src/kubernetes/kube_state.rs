//! The targets' pods, as kube-state-metrics shows them in Prometheus.

use std::collections::{BTreeSet, HashMap};

use crate::base::error::{Error, Result};
use crate::controller::Pods;
use crate::formats::prometheus::{STALE_S, Series};
use crate::pipeline::{Kubernetes, Target, TargetKind};

/// For each kind: our label `count`, and the metric that it stands for.
const COUNTS: [(&str, [(&str, &str); 3]); 2] = [
    (
        "deployment",
        [
            ("spec", "spec_replicas"),
            ("status", "status_replicas"),
            ("ready", "status_replicas_ready"),
        ],
    ),
    (
        "statefulset",
        [("spec", "replicas"), ("status", "status_replicas"), ("ready", "status_replicas_ready")],
    ),
];

/// The kind and the name of what has the target's pods. None if kube-state-metrics shows no such.
fn workload(target: &Target) -> Option<(&'static str, String)> {
    match target.kind() {
        // A LeaderWorkerSet's leaders are a StatefulSet of the same name.
        TargetKind::StatefulSet | TargetKind::LeaderWorkerSet => {
            Some((COUNTS[1].0, target.name().to_owned()))
        }
        _ => Some((COUNTS[0].0, target.deployment()?)),
    }
}

/// It aggregates nothing, so that series which should not be merged can be told apart.
pub fn query(kubernetes: &Kubernetes, targets: &[&Target]) -> String {
    let mut parts = Vec::new();
    for (kind, counts) in COUNTS {
        let own = targets.iter().filter_map(|target| workload(target).filter(|own| own.0 == kind));
        // The names are valid in Kubernetes, so only their dots need care.
        let names = Vec::from_iter(own.map(|(_, name)| name.replace('.', "[.]")));
        if !names.is_empty() {
            parts.extend(selections(kubernetes, kind, &names, counts));
        }
    }
    parts.join(" or ")
}

fn selections(
    kubernetes: &Kubernetes,
    kind: &str,
    names: &[String],
    counts: [(&str, &str); 3],
) -> Vec<String> {
    let mut shared = format!("{kind}=~\"{}\"", names.join("|"));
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
    for (count, metric) in counts {
        for place in &places {
            let series = format!("kube_{kind}_{metric}{{{place},{shared}}}");
            let fresh = format!("{series} and time() - timestamp({series}) < {STALE_S}");
            parts.push(format!("label_replace({fresh}, \"count\", \"{count}\", \"\", \"\")"));
        }
    }
    parts
}

/// By name and `count`.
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
            let (key, count) = ((name_in(one), one.label("count")), one.value(now)?);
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
        let (_, name) = &workload(target).ok_or_else(|| unseen(target))?;
        let missing = || Error::invalid(format!("kube-state-metrics has nothing on `{name}`"));
        let count =
            |kind| self.0.get(&(name.as_str(), kind)).map(|found| found.0).ok_or_else(missing);
        let (ready, all) = (count("ready")?, count("spec")?.max(count("status")?));
        Ok(Pods { batch: target.batch, ready, pending: all.saturating_sub(ready) })
    }
}

fn name_in(series: &Series) -> &str {
    let is_a_set = series.label("__name__").starts_with("kube_statefulset")
        || series.label("deployment").is_empty();
    series.label(if is_a_set { "statefulset" } else { "deployment" })
}

fn unseen(target: &Target) -> Error {
    let kind = target.kind_name();
    Error::invalid(format!(
        "kube-state-metrics does not show a {kind}; run `trimtab operate`, which reports its pods"
    ))
}

/// Refuses targets of which no query could show anything.
pub fn check_kinds(targets: &[Target]) -> Result<()> {
    targets
        .iter()
        .find(|target| workload(target).is_none())
        .map_or(Ok(()), |target| Err(unseen(target)))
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
