//! Imports point one way, as docs/architecture.md says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A module may use only those after it.
const LAYERS: &str = "cli api service store kubernetes sources clients snapshot formats replay \
                      controller arbiter planner simulator pipeline serving catalog engine base";

/// What is above the core, yet only reads text and computes.
const ALSO_PURE: [&str; 7] = [
    "src/kubernetes/operator/counters.rs",
    "src/kubernetes/operator/route.rs",
    "src/sources/kernels",
    "src/sources/profiler/sweep.rs",
    "src/sources/telemetry",
    "src/kubernetes/keda.rs",
    "src/kubernetes/kube_state.rs",
];

fn layer(module: &str) -> usize {
    let position = LAYERS.split(' ').position(|name| name == module);
    position.unwrap_or_else(|| panic!("`{module}` has no layer"))
}

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn no_module_uses_one_above_it_and_the_core_does_no_io() {
    for entry in Path::new("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        for file in files(&path) {
            let source = std::fs::read_to_string(&file).unwrap();
            for after in source.split("crate::").skip(1) {
                let used = after.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(layer(used) >= layer(module), "{} uses `{used}`", file.display());
            }
            let must_be_pure = layer(module) >= layer("snapshot")
                || ALSO_PURE.iter().any(|pure| file.starts_with(pure));
            let impure = ["tokio::", "sqlx::", "std::fs", "Utc::now", "Instant::now", "rand::rng("];
            let found = impure.iter().find(|word| source.contains(**word));
            assert!(!must_be_pure || found.is_none(), "{} has {found:?}", file.display());
        }
    }
}

/// `src/planner/search` for both `src/planner/search.rs` and `src/planner/search/mod.rs`.
fn module_of(file: &Path) -> PathBuf {
    match file.ends_with("mod.rs") {
        true => file.parent().unwrap().to_owned(),
        false => file.with_extension(""),
    }
}

/// The module that a path such as `super::cap::Cap` leads to from the module `from`.
fn follow(from: &Path, path: &str) -> PathBuf {
    let mut module = from.to_owned();
    for segment in path.split("::") {
        let child = module.join(segment);
        match segment {
            "crate" => module = "src".into(),
            "super" => module = module.parent().unwrap().to_owned(),
            _ if child.is_dir() || child.with_extension("rs").is_file() => module = child,
            _ => break,
        }
    }
    module
}

fn imports(file: &Path) -> Vec<PathBuf> {
    let (source, own) = (std::fs::read_to_string(file).unwrap(), module_of(file));
    let words = source.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    let paths = words.filter(|word| word.contains("::")).map(|word| word.trim_matches(':'));
    paths.map(|path| follow(&own, path)).filter(|module| *module != own).collect()
}

#[test]
fn the_planners_files_import_each_other_without_a_cycle() {
    let all = files(Path::new("src/planner"));
    let mut left: BTreeMap<_, _> =
        all.iter().map(|file| (module_of(file), imports(file))).collect();
    // Files that import none of those left are taken away. Only a cycle can stop that.
    while !left.is_empty() {
        let is_leaf = |used: &[PathBuf]| used.iter().all(|module| !left.contains_key(module));
        let leaf = left.iter().find(|(_, used)| is_leaf(used)).map(|(module, _)| module.clone());
        left.remove(&leaf.unwrap_or_else(|| panic!("a cycle among {:#?}", left.keys())));
    }
}
