//! Finds the periods at which rises come, by the autocorrelation of their onsets.
//!
//! Bursts at random times have equal gaps by chance, so a period must stand out from that.

use std::collections::BTreeMap;

const MOST_PERIODS: usize = 3;
const SHORTEST_MINUTES: usize = 3;
/// By so many standard deviations its pairs must exceed those that chance gives.
const SIGNIFICANCE: f64 = 3.0;
/// The latest onsets that are used, and how many of the next each is paired with.
const MOST_ONSETS: usize = 400;
const NEIGHBOURS: usize = 32;

#[derive(Debug, Clone, Copy)]
struct Onset {
    minute: usize,
    gain: f32,
}

/// In minutes. `gains` has how far the load had just risen in each minute, or 0.
pub fn periods(gains: &[f32]) -> Vec<f64> {
    let mut onsets = onsets(gains);
    onsets.drain(..onsets.len().saturating_sub(MOST_ONSETS));
    let mut periods = Vec::new();
    while periods.len() < MOST_PERIODS
        && let Some(period) = strongest_period(&onsets, gains.len())
    {
        periods.push(period);
        let is_partner =
            |a: &Onset, b: &Onset| (a.minute.abs_diff(b.minute) as f64 - period).abs() <= 1.5;
        let all = onsets.clone();
        onsets.retain(|onset| !all.iter().any(|other| is_partner(onset, other)));
    }
    periods
}

fn onsets(gains: &[f32]) -> Vec<Onset> {
    let (mut onsets, mut minute) = (Vec::new(), 0);
    for run in gains.chunk_by(|a, b| (*a > 0.0) == (*b > 0.0)) {
        let gain = run.iter().copied().fold(0.0, f32::max);
        // Noise may begin the run early, so the onset is where half of the gain is reached.
        let half_way = run.iter().position(|&part| part > gain / 2.0);
        onsets.extend(half_way.map(|offset| Onset { minute: minute + offset, gain }));
        minute += run.len();
    }
    onsets
}

/// Onsets fall on whole minutes, so a period of 47.3 shows as gaps of 47 and 48, and is their mean.
fn strongest_period(onsets: &[Onset], minutes: usize) -> Option<f64> {
    // For each gap: its pairs, and their weight.
    let mut gaps = BTreeMap::<usize, (f64, f64)>::new();
    for (index, earlier) in onsets.iter().enumerate() {
        for later in onsets[index + 1..].iter().take(NEIGHBOURS) {
            let (pairs, weight) = gaps.entry(later.minute - earlier.minute).or_default();
            *pairs += 1.0;
            *weight += f64::from(earlier.gain.min(later.gain));
        }
    }
    // Each onset has so many others within the three minutes around any one gap.
    let density = 3.0 * onsets.len() as f64 / (minutes - onsets.first()?.minute) as f64;
    let by_chance = density * (onsets.len() - 1) as f64;
    let least_pairs = (by_chance + SIGNIFICANCE * by_chance.sqrt()).max(2.0);
    let around = |&gap: &usize| {
        let (mut pairs, mut weight, mut moment) = (0.0, 0.0, 0.0);
        for (&near, &(own_pairs, own_weight)) in gaps.range(gap - 1..=gap + 1) {
            pairs += own_pairs;
            weight += own_weight;
            moment += near as f64 * own_weight;
        }
        (pairs >= least_pairs).then_some((weight, moment / weight))
    };
    let candidates =
        Vec::from_iter(gaps.keys().filter(|&&gap| gap >= SHORTEST_MINUTES).filter_map(around));
    // A period's multiples are nearly as strong as itself, and take longer to learn.
    let strongest = candidates.iter().map(|candidate| candidate.0).fold(0.0, f64::max);
    let first = candidates.iter().position(|candidate| candidate.0 >= 0.9 * strongest)?;
    let nearby = candidates[first..].iter().filter(|other| other.1 <= candidates[first].1 + 1.0);
    nearby.max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}
