//! Whether a server pads its batches, as with CUDA graphs or static TensorRT or XLA shapes.
//!
//! If it does, a batch just above one measured size takes as long as some larger size. A
//! straight line between the two would then be far too hopeful.

use std::collections::BTreeMap;

/// Times closer than this ratio cannot be told apart, and padding between them costs little.
const LEAST_RISE: f64 = 1.12;
/// A probe this far over the line is beyond the error of three measurements of 2% each.
const LEAST_EXCESS: f64 = 1.07;

/// Two measured sizes, with their times, that a step could lie between.
#[derive(Debug, Clone, Copy)]
struct Gap {
    low: (u32, f64),
    high: (u32, f64),
}

fn gaps(latencies_ms: &BTreeMap<u32, f64>) -> impl Iterator<Item = Gap> {
    let points = || latencies_ms.iter().map(|(&batch, &ms)| (batch, ms));
    let all = points().zip(points().skip(1)).map(|(low, high)| Gap { low, high });
    all.filter(|gap| gap.high.0 > gap.low.0 + 1 && gap.high.1 >= LEAST_RISE * gap.low.1)
}

/// One size between two others that are measured.
#[derive(Debug, Clone, Copy)]
pub struct Probe {
    pub batch: u32,
    /// Its time on the straight line between them.
    pub expected_ms: f64,
}

impl Probe {
    /// In the last gap, where a server would pad the most: after a power of two, if it has one.
    pub fn among(latencies_ms: &BTreeMap<u32, f64>) -> Option<Self> {
        let Gap { low, high } = gaps(latencies_ms).last()?;
        let batch = low.0.max(1 << (high.0 - 2).ilog2()) + 1;
        let along = f64::from(batch - low.0) / f64::from(high.0 - low.0);
        Some(Self { batch, expected_ms: low.1 + along * (high.1 - low.1) })
    }

    pub fn was_padded(self, latency_ms: f64) -> bool {
        latency_ms >= LEAST_EXCESS * self.expected_ms
    }
}

/// What to measure next to locate the steps. One usually begins right after a round size. If one
/// has just begun, the next is looked for by halving.
pub fn next_sizes(latencies_ms: &BTreeMap<u32, f64>) -> impl Iterator<Item = u32> {
    gaps(latencies_ms).map(|Gap { low, high }| match latencies_ms.contains_key(&(low.0 - 1)) {
        true => u32::midpoint(low.0, high.0),
        false => low.0 + 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_follows_a_power_of_two() {
        for sizes in [[1, 32], [10, 20], [16, 32]] {
            let latencies_ms = BTreeMap::from(sizes.map(|batch| (batch, f64::from(batch))));
            assert_eq!(Probe::among(&latencies_ms).unwrap().batch, 17);
        }
    }

    #[test]
    fn the_steps_are_found_whether_they_double_or_are_even() {
        for padded in [u32::next_power_of_two, |batch: u32| batch.next_multiple_of(8)] {
            let measure = |batch: u32| (batch, 2.0 + f64::from(padded(batch)));
            let mut latencies_ms = BTreeMap::from([8, 16, 32].map(measure));
            let probe = Probe::among(&latencies_ms).unwrap();
            assert!(probe.was_padded(measure(probe.batch).1));
            for _ in 0..5 {
                latencies_ms.extend(Vec::from_iter(next_sizes(&latencies_ms).map(measure)));
            }
            assert_eq!(next_sizes(&latencies_ms).count(), 0);
            for batch in 8..=32 {
                let (_, &known_ms) = latencies_ms.range(..=batch).last().unwrap();
                assert_eq!(known_ms, measure(batch).1, "batch {batch}");
            }
        }
    }
}
