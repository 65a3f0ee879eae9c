//! Finds runs so unlike the stored ones that a mix-up of files or units is likelier than a change.

use crate::base::numbers::brief;
use crate::catalog::profile::Profile;
use crate::catalog::{Benchmark, Measurement, Run, Series};

/// The plausible ratios of a new time to the old.
const FASTEST_RATIO: f64 = 0.5;
const SLOWEST_RATIO: f64 = 10.0;

/// Describes the first implausible run of those that `upload` added to `before`.
pub fn oddity(before: &Series, after: &Series, upload: i64) -> Option<String> {
    let measurements = after.current().filter(|run| run.upload == Some(upload));
    let mut benchmarks = after.benchmarks().filter(|run| run.upload == Some(upload));
    let odd = before.profile.as_ref().and_then(|old| beside_profile(old, measurements));
    odd.or_else(|| benchmarks.find_map(|run| beside_replaced(before, run)))
}

fn beside_profile<'a>(
    old: &Profile,
    mut runs: impl Iterator<Item = &'a Measurement>,
) -> Option<String> {
    if old.fit.estimated_batches.len() == old.fit.measured_batches.len() {
        return None;
    }
    runs.find_map(|run| {
        let new_ms = run.latency_ms.filter(|_| run.error.is_none())?;
        let nearest = run.batch.clamp(old.fit.min_batch, old.fit.max_batch);
        let old_ms = old.latency_ms(nearest);
        // Outside the old range, anything between level and proportional is plausible.
        let scaled_ms = old_ms * f64::from(run.batch) / f64::from(nearest);
        let odd = new_ms < FASTEST_RATIO * old_ms.min(scaled_ms)
            || new_ms > SLOWEST_RATIO * old_ms.max(scaled_ms);
        odd.then(|| {
            format!(
                "now takes {new_ms} ms at batch {}, against {} ms at batch {nearest}",
                run.batch,
                brief(old_ms)
            )
        })
    })
}

/// Compares TPOT, because TTFT can rightly change a hundredfold near saturation.
fn beside_replaced(before: &Series, run: &Benchmark) -> Option<String> {
    let tpot_ms = |run: &Benchmark| run.tpot_mean_ms.or(run.tpot_p50_ms);
    let (_, replaced) = Benchmark::points(before).find(&run.setting())?;
    let (new_ms, old_ms) = (tpot_ms(run)?, tpot_ms(&replaced.top.run)?);
    (!(FASTEST_RATIO..=SLOWEST_RATIO).contains(&(new_ms / old_ms))).then(|| {
        let (new_ms, old_ms) = (brief(new_ms), brief(old_ms));
        format!("now takes {new_ms} ms a token at {}, against {old_ms} ms", run.setting())
    })
}
