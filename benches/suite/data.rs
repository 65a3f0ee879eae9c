//! The optional folder of published data: `data/catalog`, `data/traces` and `cases`.

use std::path::Path;

use serde::de::DeserializeOwned;
use trimtab::catalog::Catalog;
use trimtab::formats::records;

use crate::world;

pub fn read(folder: &Path, file: &str) -> String {
    let path = folder.join(file);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn cases<T: DeserializeOwned>(folder: &Path, name: &str) -> T {
    serde_json::from_str(&read(folder, &format!("cases/{name}.json"))).unwrap()
}

/// The catalog without its p99 column: the published cases assume service times with no noise.
pub fn catalog(folder: &Path) -> Catalog {
    let file = |name| read(folder, &format!("data/catalog/{name}.csv"));
    let mut runs = records::measurements(&file("measurements")).unwrap().records;
    runs.iter_mut().for_each(|run| run.latency_p99_ms = None);
    let hardware = records::hardware(&file("hardware")).unwrap().records;
    world::catalog(hardware, records::models(&file("models")).unwrap().records, runs)
}
