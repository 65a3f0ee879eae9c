//! The environment variable or argument that holds a target's batch size.

use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use serde_json::{Value, json};

use crate::pipeline::Target;

fn container<'a>(
    target: &Target,
    template: Option<&'a PodTemplateSpec>,
) -> Result<&'a Container, String> {
    let spec = template.and_then(|template| template.spec.as_ref());
    match (&target.container, spec.map_or(&[][..], |spec| &spec.containers)) {
        (None, [only]) => Ok(only),
        (None, _) => {
            Err("the pod has several containers; give the target a `container`".to_owned())
        }
        (Some(name), all) => {
            let named = all.iter().find(|container| container.name == *name);
            named.ok_or_else(|| format!("the pod has no container `{name}`"))
        }
    }
}

/// Where a flag's value stands among `words`, and what comes before it in that word.
fn find_value(words: &[String], flag: &str) -> Option<(usize, String)> {
    let joined = format!("{flag}=");
    let at = words.iter().rposition(|word| word == flag || word.starts_with(&joined))?;
    match words[at] == flag {
        true => (at + 1 < words.len()).then(|| (at + 1, String::new())),
        false => Some((at, joined)),
    }
}

/// The field of the container that has the flag, with its words.
fn words_with<'a>(container: &'a Container, flag: &str) -> Option<(&'static str, &'a [String])> {
    let fields = [("args", &container.args), ("command", &container.command)];
    let mut fields =
        fields.into_iter().filter_map(|(field, words)| Some((field, words.as_deref()?)));
    fields.find(|(_, words)| find_value(words, flag).is_some())
}

pub fn read(target: &Target, template: Option<&PodTemplateSpec>) -> Option<u32> {
    let container = container(target, template).ok()?;
    let text = match (&target.batch_env, &target.batch_arg) {
        (Some(name), _) => {
            container.env.as_ref()?.iter().rfind(|env| env.name == *name)?.value.as_deref()?
        }
        (None, Some(flag)) => {
            let (_, words) = words_with(container, flag)?;
            let (at, prefix) = find_value(words, flag)?;
            &words[at][prefix.len()..]
        }
        (None, None) => return None,
    };
    text.parse().ok().filter(|&batch| batch > 0)
}

/// The container's part of a strategic merge patch, or why there can be none.
pub fn patch(
    target: &Target,
    template: Option<&PodTemplateSpec>,
    batch: u32,
) -> Result<Value, String> {
    let container = container(target, template)?;
    if let Some(name) = &target.batch_env {
        let mut variables = container.env.iter().flatten();
        if variables.any(|env| env.name == *name && env.value_from.is_some()) {
            return Err(format!("`{name}` takes its value from elsewhere"));
        }
        return Ok(
            json!({"name": container.name, "env": [{"name": name, "value": batch.to_string()}]}),
        );
    }
    // A flag is never added: behind `sh -c` or an image's own arguments, that would do harm.
    let flag = target.batch_arg.as_deref().unwrap_or_default();
    let missing = || format!("the container has no argument `{flag}` with a value");
    let (field, words) = words_with(container, flag).ok_or_else(missing)?;
    let (at, prefix) = find_value(words, flag).ok_or_else(missing)?;
    let mut words = words.to_vec();
    words[at] = format!("{prefix}{batch}");
    Ok(json!({"name": container.name, field: words}))
}
