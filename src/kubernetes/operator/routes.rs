//! Reads and writes a stage's HTTPRoute.

use anyhow::Context;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::{Api, Resource};
use serde_json::json;

use super::events::Note;
use super::route::{Backend, Rules};
use super::targets::is_paused;
use super::{Operator, patch_options, refused, unless_changed};
use crate::controller::Decision;
use crate::pipeline::{HttpRoute, StageSpec, Target};

/// A stage's route as it was read, with the targets that may serve in it and their ready pods.
pub struct Routed<'a> {
    stage: &'a StageSpec,
    spec: &'a HttpRoute,
    object: DynamicObject,
    targets: Vec<(&'a Target, u32)>,
}

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "HTTPRoute"))
}

impl<'a> Routed<'a> {
    fn rules(&self) -> Rules<'_> {
        let namespace = self.object.metadata.namespace.as_deref().unwrap_or_default();
        Rules { rules: self.object.data["spec"]["rules"].clone(), namespace }
    }

    /// Two targets run one pool while one replaces the other. They share its traffic by size.
    fn backends(&self, decision: Option<&Decision>) -> Vec<Backend<'a>> {
        let backend = |&(target, ready): &(&'a Target, u32)| {
            let pool = self.stage.target_key(target.first_variant(self.stage), &target.hardware);
            let alike = self.targets.iter().filter(|(other, _)| other.runs(pool));
            let part =
                f64::from(ready) / f64::from(alike.map(|(_, ready)| ready).sum::<u32>().max(1));
            let share = decision.map(|decision| part * decision.weight_of(self.stage, target));
            Backend { service: target.service.as_deref().unwrap_or_default(), ready, share }
        };
        self.targets.iter().map(backend).collect()
    }

    pub fn weight_of(&self, target: &Target) -> f64 {
        let mut weights = self.targets.iter().zip(self.rules().weights(&self.backends(None)));
        let own = weights.find(|((other, _), _)| other.is_same_object(target));
        own.and_then(|(_, weight)| weight).unwrap_or(0) as f64
    }

    /// The variant that an in-place stage's requests name now.
    pub fn model(&self) -> Option<&'a str> {
        let (rules, backends) = (self.rules(), self.backends(None));
        let is_named = |model: &&String| rules.names_model(self.spec, &backends, model);
        let is_ours = self.spec.model_header.is_some() || self.spec.model_path.is_some();
        self.stage.variants.iter().find(is_named).filter(|_| is_ours).map(String::as_str)
    }

    fn warnings(&self) -> Vec<String> {
        let (rules, backends) = (self.rules(), self.backends(None));
        let missing =
            backends.iter().zip(rules.weights(&backends)).filter(|(_, weight)| weight.is_none());
        let mut warnings = Vec::from_iter(missing.map(|(backend, _)| {
            format!("`{}` gets no traffic: add it to the others' `backendRefs`.", backend.service)
        }));
        warnings.extend(rules.is_coarse(&backends).then(|| {
            "Beside other backends, Trimtab keeps the sum of its own weights, and that is too small \
             to share out. Multiply all the rule's weights by 100."
                .to_owned()
        }));
        warnings
    }
}

impl Operator {
    fn routes(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource())
    }

    pub(super) async fn read_route<'a>(
        &self,
        stage: &'a StageSpec,
        mut targets: Vec<(&'a Target, u32)>,
    ) -> anyhow::Result<Option<Routed<'a>>> {
        let Some(spec) = &stage.route else { return Ok(None) };
        let object = self.routes().get(&spec.name).await.map_err(|error| refused(error, "routes"));
        let object =
            object.with_context(|| format!("cannot read the HTTPRoute `{}`", spec.name))?;
        targets.retain(|(target, _)| target.service.is_some());
        Ok(Some(Routed { stage, spec, object, targets }))
    }

    /// With no decision, it only takes traffic off backends that have no pod ready. It is one write,
    /// so whenever the operator stops, the route is one that served.
    pub(super) async fn write_route(
        &mut self,
        routed: &Routed<'_>,
        decision: Option<&Decision>,
    ) -> anyhow::Result<()> {
        let (name, reference) = (&routed.spec.name, routed.object.object_ref(&resource()));
        if let Some(why) = is_paused(&routed.object.metadata) {
            let message = format!("Trimtab leaves this HTTPRoute alone: {why}.");
            return self.events.tell(&reference, Note::left_alone(message)).await;
        }
        let decision =
            decision.filter(|decision| decision.replicas(routed.stage, Default::default()).is_ok());
        let (mut rules, backends) = (routed.rules(), routed.backends(decision));
        rules.set_weights(&backends);
        let model = decision.and_then(|decision| decision.model_of(routed.stage));
        model.into_iter().for_each(|model| rules.set_model(routed.spec, &backends, model));
        if rules != routed.rules() {
            let metadata = json!({"resourceVersion": routed.object.metadata.resource_version});
            let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"rules": rules.rules}}));
            let is_written = self.dry_run
                || unless_changed(
                    self.routes().patch(name, &patch_options(), &patch).await,
                    name,
                    "routes",
                )?;
            if is_written {
                let weights = backends.iter().zip(rules.weights(&backends));
                let weights = weights
                    .filter_map(|(it, weight)| Some(format!("`{}` {}", it.service, weight?)));
                let mut message = format!("Weights: {}.", Vec::from_iter(weights).join(", "));
                if let Some(model) = model.filter(|&model| routed.model() != Some(model)) {
                    message += &format!(" Requests name `{model}`.");
                }
                self.events.tell(&reference, Note::normal("Routed", message)).await?;
            }
        }
        for warning in routed.warnings() {
            self.events.tell(&reference, Note::left_alone(warning)).await?;
        }
        Ok(())
    }
}
