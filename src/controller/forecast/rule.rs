//! What to size for, given the load. The backtest scores the very functions that run live.

use serde::{Deserialize, Serialize};

/// Replicas are held for at least a minute, and one spike is forgotten within a quarter of an hour
/// or two start-ups.
const SHORTEST_HOLD_S: f64 = 60.0;
pub const LONGEST_HOLD_S: f64 = 780.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub headroom: f32,
    pub floor_rps: f32,
    /// How long replicas stay once they are not needed.
    pub hold_s: f32,
    pub follows_trend: bool,
}

impl Rule {
    /// `expected_rps` is the highest of the load, its trend and the rises that recur.
    pub fn rate_rps(self, expected_rps: f32) -> f32 {
        self.headroom * expected_rps.max(self.floor_rps)
    }
}

/// A replica that is given up costs one start-up to get back, so it is never held for less. It is
/// held for several if getting it back would cost misses too.
pub fn hold_s(start_ups: f64, lead_s: f64, startup_s: f64) -> f32 {
    (start_ups * lead_s.max(SHORTEST_HOLD_S)).min(LONGEST_HOLD_S.max(2.0 * startup_s)) as f32
}

/// Whether a load is no more than a recurring rise was expected to bring. Its end is then no
/// surprise either, so its replicas are held only briefly.
pub fn is_foreseen(rate_rps: f32, rise_rps: f32) -> bool {
    rate_rps <= 1.15 * rise_rps
}

/// The load `lead_s` from now, if it goes on rising. `earlier` has the peaks of the minutes before.
///
/// The slope is the lesser of two spans', so a step is no trend: 10, 20, 30 rises by 10 a span, and
/// 10, 10, 30 not at all. It at most doubles the load.
pub fn with_trend(rate_rps: f32, earlier: &[f32], span_minutes: usize, lead_s: f64) -> f32 {
    let Some(first) = earlier.len().checked_sub(2 * span_minutes).filter(|_| span_minutes > 0)
    else {
        return rate_rps;
    };
    let (oldest, middle) = (earlier[first], earlier[first + span_minutes]);
    let rise = (rate_rps - middle).min(middle - oldest);
    let spans = (lead_s / 60.0) as f32 / span_minutes as f32;
    rate_rps + (rise * spans).clamp(0.0, rate_rps)
}
