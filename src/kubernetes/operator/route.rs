//! Reads an HTTPRoute, and works out its weights and the variant that it names. No I/O.

use serde_json::{Value, json};

use crate::formats::path_segment;
use crate::pipeline::HttpRoute;

/// What the weights of a rule add up to, if all its backends are ours.
const TOTAL: u64 = 1000;
/// With a smaller part of a rule than this, shares are too coarse to follow a burst.
const COARSE: u64 = 50;

/// A target's Service.
#[derive(Debug, Clone)]
pub struct Backend<'a> {
    pub service: &'a str,
    pub ready: u32,
    /// Of the traffic. None to keep what the route has.
    pub share: Option<f64>,
}

/// An HTTPRoute's `spec.rules`.
#[derive(Debug, Clone, PartialEq)]
pub struct Rules<'a> {
    pub rules: Value,
    /// The route's own. A backend in another namespace is not ours.
    pub namespace: &'a str,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn weight(reference: &Value) -> u64 {
    reference["weight"].as_u64().unwrap_or(1)
}

impl Rules<'_> {
    /// The places in a rule's `backendRefs` that are ours, with their backends.
    fn ours<'a>(&self, rule: &Value, backends: &'a [Backend]) -> Vec<(usize, &'a Backend<'a>)> {
        let backend = |(at, reference): (usize, &Value)| {
            let is_here = reference["namespace"].as_str().is_none_or(|it| it == self.namespace);
            Some((at, backends.iter().find(|it| is_here && reference["name"] == it.service)?))
        };
        list(&rule["backendRefs"]).iter().enumerate().filter_map(backend).collect()
    }

    /// The first of those that have most of the backends.
    fn main_rule(&self, backends: &[Backend]) -> &Value {
        let rules = list(&self.rules).iter().rev();
        rules.max_by_key(|rule| self.ours(rule, backends).len()).unwrap_or(&Value::Null)
    }

    /// For each backend. None for one that the route does not have.
    pub fn weights(&self, backends: &[Backend]) -> Vec<Option<u64>> {
        let rule = self.main_rule(backends);
        let ours = self.ours(rule, backends);
        let of = |backend: &Backend| {
            let own = ours.iter().filter(|(_, own)| own.service == backend.service);
            own.map(|(at, _)| weight(&rule["backendRefs"][at])).reduce(|sum, more| sum + more)
        };
        backends.iter().map(of).collect()
    }

    /// Whether other backends leave ours too few whole weights to share out.
    pub fn is_coarse(&self, backends: &[Backend]) -> bool {
        let (rule, weights) = (self.main_rule(backends), self.weights(backends));
        let ours = self.ours(rule, backends).len();
        (2..list(&rule["backendRefs"]).len()).contains(&ours)
            && weights.into_iter().flatten().sum::<u64>() < COARSE
    }

    /// Shares out each rule among the backends that are ready. One that has other backends too keeps
    /// the sum of ours, and so their part of its traffic.
    pub fn set_weights(&mut self, backends: &[Backend]) {
        for position in 0..list(&self.rules).len() {
            let rule = &self.rules[position];
            let ours = self.ours(rule, backends);
            let old = Vec::from_iter(ours.iter().map(|(at, _)| weight(&rule["backendRefs"][at])));
            let Some(parts) = parts(&ours, &old).filter(|_| ours.len() > 1) else { continue };
            let is_all_ours = ours.len() == list(&rule["backendRefs"]).len();
            let new = whole(&parts, if is_all_ours { TOTAL } else { old.iter().sum() });
            let as_written = Vec::from_iter(old.iter().map(|&weight| weight as f64));
            if old.iter().any(|&weight| weight > 0) && new == whole(&as_written, new.iter().sum()) {
                continue;
            }
            for ((at, _), weight) in ours.into_iter().zip(new) {
                self.rules[position]["backendRefs"][at]["weight"] = json!(weight);
            }
        }
    }

    /// Every rule that reaches the backends gets the header. The path is rewritten in those that
    /// rewrite it to some variant already, or if none does, in the main rule.
    pub fn set_model(&mut self, route: &HttpRoute, backends: &[Backend], model: &str) {
        let is_ours = |rule: &Value| !self.ours(rule, backends).is_empty();
        let rules =
            Vec::from_iter(list(&self.rules).iter().enumerate().filter(|(_, rule)| is_ours(rule)));
        let has_a_rewrite = rules.iter().any(|(_, rule)| rewrites(rule, route));
        let main = self.main_rule(backends);
        let is_rewritten =
            |rule: &Value| if has_a_rewrite { rewrites(rule, route) } else { rule == main };
        let changes = Vec::from_iter(rules.into_iter().map(|(at, rule)| (at, is_rewritten(rule))));
        for (position, is_rewritten) in changes {
            set_header(&mut self.rules[position], route, model);
            if is_rewritten {
                set_path(&mut self.rules[position], route, model);
            }
        }
    }

    pub fn names_model(&self, route: &HttpRoute, backends: &[Backend], model: &str) -> bool {
        let mut named = self.clone();
        named.set_model(route, backends, model);
        named == *self
    }
}

/// What each is to get. None if none is ready, as there is then nowhere better to send the traffic.
fn parts(ours: &[(usize, &Backend)], old: &[u64]) -> Option<Vec<f64>> {
    let if_ready = |backend: &Backend, part: f64| if backend.ready > 0 { part } else { 0.0 };
    let backends = || ours.iter().map(|(_, backend)| *backend);
    let advised =
        backends().zip(old).map(|(it, &old)| if_ready(it, it.share.unwrap_or(old as f64)));
    let by_size = backends().map(|backend| f64::from(backend.ready));
    let mut choices = [Vec::from_iter(advised), Vec::from_iter(by_size)].into_iter();
    choices.find(|parts| parts.iter().any(|&part| part > 0.0))
}

/// Whole numbers in the proportions of `parts`, which add up to `total`. A part of 0 gets 0.
fn whole(parts: &[f64], total: u64) -> Vec<u64> {
    let sum: f64 = parts.iter().sum();
    let (mut reached, mut given) = (0.0, 0);
    let next = |part: &f64| {
        reached += part / sum;
        let before = std::mem::replace(&mut given, (reached * total as f64).round() as u64);
        given - before
    };
    parts.iter().map(next).collect()
}

/// The entry of a list that `is_it`, which is added as `new` if there is none.
fn entry(list: &mut Value, is_it: impl Fn(&Value) -> bool, new: Value) -> &mut Value {
    let mut entries = self::list(list).to_vec();
    let position = entries.iter().position(is_it).unwrap_or_else(|| {
        entries.push(new);
        entries.len() - 1
    });
    *list = Value::Array(entries);
    &mut list[position]
}

fn filter<'a>(rule: &'a mut Value, kind: &str) -> &'a mut Value {
    entry(&mut rule["filters"], |filter| filter["type"] == kind, json!({"type": kind}))
}

fn rewrites(rule: &Value, route: &HttpRoute) -> bool {
    let paths = list(&rule["filters"]).iter().map(|filter| &filter["urlRewrite"]["path"]);
    let mut texts = paths.flat_map(|path| [&path["replacePrefixMatch"], &path["replaceFullPath"]]);
    texts.any(|text| text.as_str().is_some_and(|text| route.is_a_model_path(text)))
}

fn set_header(rule: &mut Value, route: &HttpRoute, model: &str) {
    if let Some(name) = &route.model_header {
        let headers = &mut filter(rule, "RequestHeaderModifier")["requestHeaderModifier"]["set"];
        let is_it =
            |it: &Value| it["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(name));
        entry(headers, is_it, json!({"name": name}))["value"] = json!(model);
    }
}

fn set_path(rule: &mut Value, route: &HttpRoute, model: &str) {
    if let Some(text) = route.path_for(&path_segment(model).to_string()) {
        let path = &mut filter(rule, "URLRewrite")["urlRewrite"]["path"];
        *path = match path["type"] == "ReplaceFullPath" {
            true => json!({"type": "ReplaceFullPath", "replaceFullPath": text}),
            false => json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": text}),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(references: Value, backends: [(u32, Option<f64>); 2]) -> Value {
        let backend = |service, (ready, share)| Backend { service, ready, share };
        let mut rules = Rules { rules: json!([{"backendRefs": references}]), namespace: "ml" };
        rules.set_weights(&[backend("a", backends[0]), backend("b", backends[1])]);
        list(&rules.rules[0]["backendRefs"]).iter().map(weight).collect()
    }

    #[test]
    fn weights_follow_the_shares_of_the_backends_that_are_ready() {
        let both = || json!([{"name": "a"}, {"name": "b", "weight": 3}]);
        assert_eq!(after(both(), [(1, Some(0.4)), (1, Some(0.6))]), json!([400, 600]));
        assert_eq!(after(both(), [(1, Some(0.4)), (0, Some(0.6))]), json!([1000, 0]));
        assert_eq!(after(both(), [(0, Some(1.0)), (2, Some(0.0))]), json!([0, 1000]));
        assert_eq!(after(both(), [(0, Some(1.0)), (0, Some(0.0))]), json!([1, 3]));
        assert_eq!(after(both(), [(1, None), (1, None)]), json!([1, 3]));
        assert_eq!(after(both(), [(1, None), (0, None)]), json!([1000, 0]));
    }

    #[test]
    fn only_a_rule_that_rewrites_to_a_variant_is_rewritten() {
        let rule = |path: &str| {
            let rewrite = json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": path}});
            json!({"backendRefs": [{"name": "a"}], "filters": [{"type": "URLRewrite", "urlRewrite": rewrite}]})
        };
        let model_path = Some("/v2/models/{model}/infer".to_owned());
        let route = HttpRoute { name: "r".to_owned(), model_header: None, model_path };
        let before = json!([rule("/v2/health"), rule("/v2/models/large/infer")]);
        let mut rules = Rules { rules: before, namespace: "ml" };
        rules.set_model(&route, &[Backend { service: "a", ready: 1, share: None }], "a/b");
        assert_eq!(rules.rules, json!([rule("/v2/health"), rule("/v2/models/a%2Fb/infer")]));
    }

    #[test]
    fn other_backends_keep_their_weights_and_their_part_of_the_traffic() {
        let references = json!([
            {"name": "a", "weight": 90},
            {"name": "b", "namespace": "other", "weight": 10},
            {"name": "b", "weight": 0},
        ]);
        assert_eq!(after(references, [(1, Some(0.5)), (1, Some(0.5))]), json!([45, 10, 45]));
    }
}
