//! What is known about hardware and models: prices, accuracies, measurements and their profiles.

mod gaps;
mod hardware;
mod model;
mod point;
mod series;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use crate::measurement::{Measurement, Window};
pub use gaps::{Gaps, Grid, GridPoint};
pub use hardware::Hardware;
pub use model::Model;
pub use point::{Layer, Point};
pub use series::{Series, SeriesKey, by_series};

/// Resources by name. Entries are shared between snapshots.
pub type Named<T> = BTreeMap<String, Arc<T>>;

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub hardware: Named<Hardware>,
    pub models: Named<Model>,
    pub series: BTreeMap<SeriesKey, Arc<Series>>,
}

impl Catalog {
    pub fn series_of<'a>(
        &'a self,
        model: &'a str,
    ) -> impl Iterator<Item = (&'a SeriesKey, &'a Arc<Series>)> {
        let first = SeriesKey { model: model.to_owned(), hardware: String::new(), input: None };
        self.series.range(first..).take_while(move |(key, _)| key.model == model)
    }
}

/// A name without what people vary by mistake: `A100_80GB` and `a100-80gb` give the same.
pub fn plain_name(name: &str) -> String {
    let invisible = ['\u{200b}', '\u{200e}', '\u{feff}'];
    name.to_lowercase().replace(['_', ' ', '\u{a0}'], "-").replace(invisible, "")
}
