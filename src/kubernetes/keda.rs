//! KEDA's manifests for a pipeline's targets.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::base::error::{Error, Kind, Result};
use crate::controller::RemovedTarget;
use crate::formats::{self, path_segment};
use crate::pipeline::{PipelineSpec, Scaler, StageSpec, Target, TargetKind, check_object_name};

/// KEDA names its HPA `keda-hpa-` and the ScaledObject's name, in at most 63 bytes.
const MAX_NAME_BYTES: usize = 54;
const POLLING_INTERVAL_S: u32 = 5;
/// KEDA can take a request that times out for a count of 0, until its fallback starts on the
/// fourth failure in a row. That takes 4 x (5 s + a timeout of 3 s) = 32 s, and no Deployment may
/// go to zero before it.
const COOLDOWN_S: u32 = 60;
const PIPELINE_LABEL: &str = "trimtab/pipeline";

#[derive(Debug, Clone, Copy)]
pub struct Options<'a> {
    /// The service's address, as KEDA reaches it.
    pub url: &'a str,
    /// The Secret that holds a token, if the service needs one.
    pub secret: Option<&'a str>,
    pub sets_tolerance: bool,
    /// They keep their ScaledObjects until they are drained.
    pub removed: &'a [&'a RemovedTarget],
    /// An LLMInferenceService whose patch is wanted, in place of the manifests.
    pub patched: Option<&'a str>,
}

pub fn manifests(pipeline: &PipelineSpec, options: Options) -> Result<String> {
    let namespace = match &pipeline.kubernetes {
        Some(kubernetes) if kubernetes.scaler == Scaler::Keda => &kubernetes.namespace,
        Some(_) => {
            return Err(Error::conflict("`kubernetes.scaler` gives this pipeline to the operator"));
        }
        None => {
            return Err(Error::conflict(
                "the pipeline names no Deployments; give it `kubernetes: {namespace: ...}`, and \
                 each stage its `targets`",
            ));
        }
    };
    let label = label_of(&pipeline.name);
    let object = |kind: &str, name: &str, spec: Value| {
        let metadata =
            json!({"name": name, "namespace": namespace, "labels": {PIPELINE_LABEL: label}});
        json!({"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let (mut documents, mut notes) = (Vec::new(), String::new());
    if let Some(secret) = options.secret {
        check_object_name("secret", secret)?;
        let token = json!({"parameter": "token", "name": secret, "key": "token"});
        let spec = json!({"secretTargetRef": [token]});
        documents.push(object("TriggerAuthentication", &authentication_name(pipeline), spec));
    }
    for stage in &pipeline.stages {
        // Of several Deployments, any one may be idle.
        let least = if stage.targets.len() > 1 { 0 } else { stage.min_replicas };
        let has_its_name =
            |old: &Target| pipeline.targets().any(|(_, new)| new.name() == old.name());
        let removed =
            options.removed.iter().filter(|it| it.stage == stage.name && !has_its_name(&it.target));
        let present = stage.targets.iter().map(|target| (target, least));
        for (target, least) in present.chain(removed.map(|removed| (&removed.target, 0))) {
            let trigger = trigger(pipeline, stage, target, options);
            let spec = scaled_object_spec(target, least..=stage.max_replicas, trigger, options);
            if target.kind() != TargetKind::LlmInferenceService {
                documents.push(object("ScaledObject", &short_name(target.name()), spec));
            } else if options.patched == Some(target.name()) {
                return yaml(&[kserve_patch(spec)]);
            } else {
                let name = target.name();
                notes += &format!("# KServe scales `{name}`. Add &target={name} for its patch.\n");
            }
        }
    }
    if let Some(name) = options.patched {
        return Err(Error::field(
            "target",
            format!("is `{name}`, which is no LLMInferenceService of the pipeline"),
        ));
    }
    Ok(notes + &yaml(&documents)?)
}

fn yaml(documents: &[Value]) -> Result<String> {
    serde_saphyr::to_string_multiple(documents)
        .map_err(|error| Error::new(Kind::Internal, error.to_string()))
}

/// A merge patch that has KServe make the same ScaledObject. It takes no minimum of 0.
fn kserve_patch(scaled: Value) -> Value {
    let fields = [
        "pollingInterval",
        "cooldownPeriod",
        "initialCooldownPeriod",
        "fallback",
        "advanced",
        "triggers",
    ];
    let keda = Value::from_iter(fields.map(|field| (field, scaled[field].clone())));
    let least = scaled["minReplicaCount"].as_u64().max(Some(1));
    let scaling =
        json!({"minReplicas": least, "maxReplicas": scaled["maxReplicaCount"], "keda": keda});
    json!({"spec": {"replicas": null, "scaling": scaling}})
}

/// The pipeline's name, or a digest of one that Kubernetes would not take.
fn label_of(pipeline: &str) -> String {
    match check_object_name("name", pipeline) {
        Ok(()) => short_name(pipeline),
        Err(_) => formats::digest(pipeline.as_bytes()),
    }
}

/// Each pipeline has its own, so that all its objects have its label.
fn authentication_name(pipeline: &PipelineSpec) -> String {
    format!("trimtab-{}", label_of(&pipeline.name))
}

fn short_name(deployment: &str) -> String {
    if deployment.len() <= MAX_NAME_BYTES {
        return deployment.to_owned();
    }
    let digest = formats::digest(deployment.as_bytes());
    let start = deployment[..MAX_NAME_BYTES - 9].trim_end_matches(['.', '-']);
    format!("{start}-{digest:.8}")
}

fn scaled_object_spec(
    target: &Target,
    bounds: RangeInclusive<u32>,
    trigger: Value,
    options: Options,
) -> Value {
    // The decision already waits and limits, so the HPA is to do neither.
    let mut at_once = json!({
        "stabilizationWindowSeconds": 0,
        "policies": [{"type": "Pods", "value": crate::base::bounds::MAX_REPLICAS, "periodSeconds": 1}],
    });
    if options.sets_tolerance {
        at_once["tolerance"] = json!("0");
    }
    let (least, most) = bounds.into_inner();
    let scaled = match target.kind() {
        TargetKind::Deployment => json!({"name": target.name()}),
        _ => {
            json!({"apiVersion": target.api_version(), "kind": target.kind_name(), "name": target.name()})
        }
    };
    json!({
        "scaleTargetRef": scaled,
        "minReplicaCount": least,
        "maxReplicaCount": most,
        "pollingInterval": POLLING_INTERVAL_S,
        "cooldownPeriod": COOLDOWN_S,
        // Until it has once been active, a ScaledObject has only this one.
        "initialCooldownPeriod": COOLDOWN_S,
        // `replicas` goes unused, but with 0 KEDA would take an error for idleness.
        "fallback": {"failureThreshold": 3, "replicas": least.max(1),
            "behavior": "currentReplicas"},
        "advanced": {
            "horizontalPodAutoscalerConfig": {"behavior": {"scaleUp": at_once,
                "scaleDown": at_once}},
        },
        "triggers": [trigger],
    })
}

fn trigger(pipeline: &PipelineSpec, stage: &StageSpec, target: &Target, options: Options) -> Value {
    let url = format!(
        "{}/v1/pipelines/{}/stages/{}/replicas?deployment={}",
        options.url.trim_end_matches('/'),
        path_segment(&pipeline.name),
        path_segment(&stage.name),
        target.name()
    );
    // An average value of 1 a pod passes a replica count through unchanged.
    let mut trigger = json!({
        "type": "metrics-api",
        "metricType": "AverageValue",
        "metadata": {"url": url, "valueLocation": "replicas", "targetValue": "1"},
    });
    if options.secret.is_some() {
        trigger["metadata"]["authMode"] = json!("bearer");
        trigger["authenticationRef"] = json!({"name": authentication_name(pipeline)});
    }
    trigger
}
