//! Rises that came at the same time of day on both of the last two days.

use serde::{Deserialize, Serialize};

const SLOT_S: f64 = 600.0;
const SLOTS_A_DAY: i64 = 144;

/// The peak rate of each ten minutes, over two days and a little.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Daily {
    /// The slot of the last peak, counted from 1970.
    newest: i64,
    peaks: Vec<f32>,
}

fn slot(time: f64) -> i64 {
    (time / SLOT_S).floor() as i64
}

impl Daily {
    const KEPT: usize = 2 * SLOTS_A_DAY as usize + 2;

    pub fn record(&mut self, rate_rps: f64, now: f64) {
        let passed = if self.peaks.is_empty() {
            1
        } else {
            (slot(now) - self.newest).clamp(0, Self::KEPT as i64)
        };
        self.peaks.resize(self.peaks.len() + passed as usize, 0.0);
        self.peaks.drain(..self.peaks.len().saturating_sub(Self::KEPT));
        self.newest = self.newest.max(slot(now));
        if let Some(peak) = self.peaks.last_mut() {
            *peak = peak.max(rate_rps as f32);
        }
    }

    fn peak(&self, slot: i64) -> Option<f64> {
        let age = usize::try_from(self.newest - slot).ok()?;
        self.peaks.iter().rev().nth(age).map(|&peak| f64::from(peak))
    }

    /// The lower of the two days, so that one odd day is not replayed.
    fn usual(&self, slot: i64) -> Option<f64> {
        Some(self.peak(slot - SLOTS_A_DAY)?.min(self.peak(slot - 2 * SLOTS_A_DAY)?))
    }

    /// The peak expected between now and `lead_s` from now, if it is a clear rise.
    pub fn expected_rise(&self, now: f64, lead_s: f64) -> Option<f64> {
        let coming = (slot(now)..=slot(now + lead_s))
            .filter_map(|slot| self.usual(slot))
            .reduce(f64::max)?;
        let (usual, today) = (self.usual(slot(now) - 1)?, self.peak(slot(now) - 1)?);
        // A day that has been quieter so far, such as a weekend, is expected to stay so.
        let scale = if usual > 0.0 { (today / usual).min(1.0) } else { 1.0 };
        (coming > 1.2 * usual).then_some(coming * scale)
    }
}
