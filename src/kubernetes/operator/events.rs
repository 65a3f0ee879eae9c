//! Tells people what was done, or not done, as Kubernetes Events and in the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

/// Kubernetes forgets an Event after an hour, so one that still holds is sent again.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Note {
    kind: &'static str,
    reason: &'static str,
    message: String,
}

impl Note {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { kind: "Normal", reason, message }
    }

    pub fn scaled(from: u32, to: u32) -> Self {
        Self::normal("Scaled", format!("Replicas from {from} to {to}."))
    }

    pub fn left_alone(message: String) -> Self {
        Self { kind: "Warning", reason: "LeftAlone", message }
    }
}

pub struct Events {
    client: kube::Client,
    dry_run: bool,
    /// When each lasting note was last told, by its object's uid.
    told: HashMap<(Option<String>, Note), Instant>,
}

impl Events {
    pub fn new(client: kube::Client, dry_run: bool) -> Self {
        Self { client, dry_run, told: HashMap::new() }
    }

    pub async fn tell(&mut self, object: &ObjectReference, note: Note) -> anyhow::Result<()> {
        self.told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let key = (object.uid.clone(), note.clone());
        if self.told.contains_key(&key) {
            return Ok(());
        }
        let [kind, name, namespace] = [&object.kind, &object.name, &object.namespace]
            .map(|text| text.clone().unwrap_or_default());
        let (reason, dry_run) = (note.reason, self.dry_run);
        match note.kind {
            "Warning" => tracing::warn!(namespace, kind, name, reason, dry_run, "{}", note.message),
            _ => tracing::info!(namespace, kind, name, reason, dry_run, "{}", note.message),
        }
        if !dry_run {
            let event = serde_json::from_value(json!({
                "metadata": {"generateName": format!("{name}-")},
                "eventTime": chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros,
                    true),
                "regarding": object,
                "reportingController": "trimtab/operator",
                "reportingInstance": "trimtab",
                "type": note.kind,
                "action": "Scale",
                "reason": reason,
                "note": note.message,
            }))?;
            let events = Api::<Event>::namespaced(self.client.clone(), &namespace);
            events.create(&PostParams::default(), &event).await?;
        }
        if dry_run || note.kind == "Warning" {
            self.told.insert(key, Instant::now());
        }
        Ok(())
    }
}
