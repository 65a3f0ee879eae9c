//! Language models: the fit against real servers, plans against known engines, and speed.

mod data;
pub mod plans;
mod real;
mod requests;
mod speed;
mod split;
mod sweeps;

use std::path::Path;

pub fn run(folder: Option<&Path>, cases: u64) -> bool {
    let mut met = vec![plans::run(folder, cases)];
    if let Some(folder) = folder {
        met.extend([
            real::unseen_lengths(folder),
            real::closed_to_poisson(folder),
            sweeps::run(folder),
        ]);
        requests::run(folder);
        split::run(folder);
    }
    speed::run();
    met.into_iter().all(|met| met)
}
