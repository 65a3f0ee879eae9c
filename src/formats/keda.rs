//! KEDA's manifests for a pipeline's targets.

use serde_json::{Value, json};

use super::path_segment;
use crate::error::{Error, Kind, Result};
use crate::pipeline::{Pipeline, Scaler, Stage, Target, check_object_name};

/// KEDA names its HPA `keda-hpa-` and the ScaledObject's name, in at most 63 bytes.
const MAX_NAME_BYTES: usize = 54;
const POLLING_INTERVAL_S: u32 = 5;

#[derive(Debug, Clone, Copy)]
pub struct Options<'a> {
    /// The service's address, as KEDA reaches it.
    pub url: &'a str,
    /// The Secret that holds a token, if the service needs one.
    pub secret: Option<&'a str>,
    pub sets_tolerance: bool,
}

pub fn manifests(pipeline: &Pipeline, options: Options) -> Result<String> {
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
    let mut documents = Vec::new();
    if let Some(secret) = options.secret {
        check_object_name("secret", secret)?;
        let token = json!({"parameter": "token", "name": secret, "key": "token"});
        let spec = json!({"secretTargetRef": [token]});
        documents.push(object("TriggerAuthentication", secret, namespace, spec));
    }
    for stage in &pipeline.stages {
        for target in &stage.targets {
            let spec = scaled_object_spec(pipeline, stage, target, options);
            documents.push(object(
                "ScaledObject",
                &short_name(&target.deployment),
                namespace,
                spec,
            ));
        }
    }
    serde_saphyr::to_string_multiple(&documents)
        .map_err(|error| Error::new(Kind::Internal, error.to_string()))
}

fn object(kind: &str, name: &str, namespace: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn short_name(deployment: &str) -> String {
    if deployment.len() <= MAX_NAME_BYTES {
        return deployment.to_owned();
    }
    let digest = super::digest(deployment.as_bytes());
    let start = deployment[..MAX_NAME_BYTES - 9].trim_end_matches(['.', '-']);
    format!("{start}-{digest:.8}")
}

fn scaled_object_spec(
    pipeline: &Pipeline,
    stage: &Stage,
    target: &Target,
    options: Options,
) -> Value {
    // The decision already waits and limits, so the HPA is to do neither.
    let mut at_once = json!({
        "stabilizationWindowSeconds": 0,
        "policies": [{"type": "Pods", "value": crate::bounds::MAX_REPLICAS, "periodSeconds": 1}],
    });
    if options.sets_tolerance {
        at_once["tolerance"] = json!("0");
    }
    // Of several Deployments, any one may be idle.
    let least = if stage.targets.len() > 1 { 0 } else { stage.min_replicas };
    json!({
        "scaleTargetRef": {"name": target.deployment},
        "minReplicaCount": least,
        "maxReplicaCount": stage.max_replicas,
        "pollingInterval": POLLING_INTERVAL_S,
        "cooldownPeriod": 2 * POLLING_INTERVAL_S,
        // `replicas` goes unused, but with 0 KEDA would take an error for idleness.
        "fallback": {"failureThreshold": 3, "replicas": least.max(1),
            "behavior": "currentReplicas"},
        "advanced": {
            "horizontalPodAutoscalerConfig": {"behavior": {"scaleUp": at_once,
                "scaleDown": at_once}},
        },
        "triggers": [trigger(pipeline, stage, target, options)],
    })
}

fn trigger(pipeline: &Pipeline, stage: &Stage, target: &Target, options: Options) -> Value {
    let url = format!(
        "{}/v1/pipelines/{}/stages/{}/replicas?deployment={}",
        options.url.trim_end_matches('/'),
        path_segment(&pipeline.name),
        path_segment(&stage.name),
        target.deployment
    );
    // An average value of 1 a pod passes a replica count through unchanged.
    let mut trigger = json!({
        "type": "metrics-api",
        "metricType": "AverageValue",
        "metadata": {"url": url, "valueLocation": "replicas", "targetValue": "1"},
    });
    if let Some(secret) = options.secret {
        trigger["metadata"]["authMode"] = json!("bearer");
        trigger["authenticationRef"] = json!({"name": secret});
    }
    trigger
}
