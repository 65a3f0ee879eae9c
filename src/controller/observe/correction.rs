//! Closes the loop. When the SLO is missed at a load that the ready replicas should carry, they are
//! taken to carry less.
//!
//! Say 10 replicas should carry 100 a second, and miss 4% at 90. Then they carry less than 90, so
//! the load is multiplied by 100 / 90, and by 1.2 more for the 4%. Until the new replicas are
//! ready, the model expects misses, so those teach nothing and the factor cannot run ahead.

use serde::{Deserialize, Serialize};

/// Latency is judged a minute at a time. A bad minute counts a half if its misses are within this
/// many times the allowance, and otherwise from 1 to 3. A good one takes 1 off.
const JUDGED_S: f64 = 60.0;
const SLIGHT: f64 = 1.5;
/// Misses come in clumps, so at a plan's limit one minute in five is bad by chance. A count of six
/// is then reached about once a day, and a real overload reaches it in two minutes.
const PROOF: f64 = 6.0;
/// A minute with fewer requests than could show the percentile is made longer.
const LEAST_ALLOWED_MISSES: f64 = 0.5;
/// Queues get this long to empty after an overload.
const SETTLING_S: f64 = 20.0;
/// If this many times the replicas have not cut the misses by a third, load is not their cause.
const MOST_WITHOUT_GAIN: f64 = 3.0;
const MOST: f64 = 10.0;
/// A factor stands for an hour, and then falls by a tenth every ten minutes. If that brings the
/// misses back, the next stands four times as long, up to a day.
const STANDS_S: (f64, f64) = (3600.0, 86_400.0);
const EASING: (f64, f64) = (1.1, 600.0);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Correction {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    /// The minute that is being judged.
    seconds: f64,
    missed_s: f64,
    suspicion: f64,
    overloaded_at: f64,
    /// The factor and the share missed when more replicas last helped, or before any were tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<(f64, f64)>,
    pub is_futile: bool,
    /// The newest upload behind the pipeline's profiles.
    version: i64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Applied {
    pub factor: f64,
    pub until: f64,
    stands_s: f64,
    is_easing: bool,
}

/// One report of latency.
#[derive(Debug, Clone, Copy)]
pub struct Evidence {
    pub missed_share: f64,
    pub allowance: f64,
    pub rate_rps: f64,
    /// What the ready replicas should carry, with the present factor.
    pub capacity_rps: f64,
    pub elapsed_s: f64,
    pub window_s: f64,
    /// Requests are queueing, so more replicas are sure to help.
    pub is_backlogged: bool,
    pub is_draining: bool,
}

impl Correction {
    pub fn factor(&self) -> f64 {
        self.applied.map_or(1.0, |applied| applied.factor)
    }

    /// Lets time pass. A new profile may well be the cure, so it ends the correction.
    pub fn refresh(&mut self, version: i64, now: f64) {
        if version != self.version {
            *self = Self { version, ..Self::default() };
        }
        if let Some(applied) = self.applied.as_mut().filter(|applied| now >= applied.until) {
            let steps = ((now - applied.until) / EASING.1).floor() + 1.0;
            applied.factor /= EASING.0.powf(steps);
            applied.until += steps * EASING.1;
            applied.is_easing = true;
        }
        self.applied.take_if(|applied| applied.factor <= 1.0);
    }

    pub fn record(&mut self, evidence: Evidence, now: f64) {
        let Evidence { missed_share, allowance, rate_rps, elapsed_s, window_s, .. } = evidence;
        if rate_rps > evidence.capacity_rps {
            (self.overloaded_at, self.seconds, self.missed_s, self.suspicion) =
                (now, 0.0, 0.0, 0.0);
        }
        if now < self.overloaded_at + window_s + SETTLING_S || evidence.is_draining {
            return;
        }
        self.seconds += elapsed_s.min(JUDGED_S);
        self.missed_s += elapsed_s.min(JUDGED_S) * missed_share;
        let is_telling =
            self.seconds * rate_rps * allowance.max(missed_share) >= LEAST_ALLOWED_MISSES;
        if self.seconds < JUDGED_S.max(window_s) || !is_telling {
            return;
        }
        let share = std::mem::take(&mut self.missed_s) / std::mem::take(&mut self.seconds);
        if share <= allowance {
            self.suspicion = (self.suspicion - 1.0).max(0.0);
            (self.baseline, self.is_futile) =
                (self.baseline.filter(|_| self.suspicion > 0.0), false);
            return;
        }
        let is_slight = share <= (SLIGHT * allowance).min(allowance + 0.05);
        self.suspicion += if is_slight { 0.5 } else { 1.0 + (5.0 * (share - allowance)).min(2.0) };
        if self.suspicion >= PROOF {
            self.suspicion = 0.0;
            self.raise(evidence, share, now);
        }
    }

    fn raise(&mut self, evidence: Evidence, missed_share: f64, now: f64) {
        // Misses that are far fewer, or far more, or that come with a queue, are another matter.
        let is_as_before = |&(_, earlier): &(f64, f64)| {
            (earlier * 2.0 / 3.0..earlier * 3.0).contains(&missed_share) && !evidence.is_backlogged
        };
        self.baseline = self.baseline.filter(is_as_before);
        self.is_futile &= self.baseline.is_some();
        let baseline = self.baseline.unwrap_or((self.factor(), missed_share));
        self.baseline = Some(baseline);
        let margin = 1.0 + missed_share.sqrt().clamp(0.1, 0.5);
        let needed = self.factor() * evidence.capacity_rps / evidence.rate_rps * margin;
        let most = (MOST_WITHOUT_GAIN * baseline.0).min(MOST);
        if self.factor() >= most || self.is_futile {
            self.is_futile = true;
            // With most requests late a gain could not show, so the replicas stay for now.
            if let Some(applied) = self.applied.as_mut().filter(|_| missed_share < 0.5) {
                applied.factor = applied.factor.min(baseline.0);
            }
            return;
        }
        let stands_s = match self.applied {
            Some(Applied { is_easing: true, stands_s, .. }) => (4.0 * stands_s).min(STANDS_S.1),
            Some(applied) => applied.stands_s,
            None => STANDS_S.0,
        };
        self.applied = Some(Applied {
            factor: needed.min(most),
            until: now + stands_s,
            stands_s,
            is_easing: false,
        });
    }
}
