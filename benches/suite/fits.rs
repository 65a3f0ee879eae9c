//! How well does a profile predict a batch size that it was not given?

use std::path::Path;

use trimtab::base::numbers::mean;
use trimtab::catalog::Measurement;
use trimtab::catalog::profile::Profile;

use crate::world::{Shape, seeded};
use crate::{data, verdict};

fn error_pct(profile: &Profile, run: &Measurement) -> f64 {
    100.0 * (profile.point(run.batch).unwrap().latency_ms / run.latency_ms.unwrap() - 1.0).abs()
}

pub fn run(folder: Option<&Path>) -> bool {
    let shape = Shape {
        tasks: 4,
        variants: 4,
        hardware: 2,
        batches: &[1, 2, 4, 8, 16, 32, 64],
        spread: false,
    };
    let catalog = folder.map_or_else(|| shape.draw(&mut seeded(0)), data::catalog);
    let (mut left_out, mut measured) = (Vec::new(), Vec::new());
    // In the published catalog, the tables with all seven sizes are GPUNet's.
    for series in catalog.series.values().filter(|series| series.current().count() == 7) {
        measured
            .extend(series.current().map(|run| error_pct(series.profile.as_ref().unwrap(), run)));
        for hidden in series.current().skip(1).take(5) {
            let others = series.current().filter(|run| run.batch != hidden.batch);
            left_out.push(error_pct(&Profile::fit(others).unwrap(), hidden));
        }
    }
    let (left_out, measured) = (mean(left_out).unwrap(), mean(measured).unwrap());
    println!("mean error: {left_out:.2}% left out, {measured:.2}% at measured sizes");
    verdict("2.0% left out, 0.5% at measured sizes", left_out <= 2.0 && measured < 0.5)
}
