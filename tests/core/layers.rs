//! Imports point one way, as docs/architecture.md says.

use std::path::{Path, PathBuf};

/// A module may use only those after it.
const LAYERS: &str = "cli api operator profiler service store clients snapshot formats replay \
                      controller planner simulator pipeline queueing timings telemetry catalog \
                      profile measurement reason cancel bounds numbers error";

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
            let impure = ["tokio::", "sqlx::", "std::fs", "Utc::now", "Instant::now", "rand::rng("];
            let found = impure.iter().find(|word| source.contains(**word));
            assert!(
                layer(module) < layer("snapshot") || found.is_none(),
                "{} has {found:?}",
                file.display()
            );
        }
    }
}
