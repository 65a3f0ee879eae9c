//! Learns how much to run above the load, and how long to keep it, from the load's own jumps.
//!
//! A *rule* sizes for the peak of the last so many seconds, with or without the trend. All rules
//! run in the shadows: each records how the load compared, one start-up time later, with what it
//! would have sized for. That gives every rule's cost and misses at any headroom, and the
//! cheapest pair that keeps within the SLO's allowance of misses is used.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::cliff::Cliff;
use super::demand::Level;

const HOLDS_S: [f64; 5] = [40.0, 150.0, 600.0, 2400.0, 10_800.0];
const RULES: usize = 2 * HOLDS_S.len();
/// Ratios of load to size are counted in bins this far apart, on a logarithmic scale.
const BIN: f64 = 0.015;
const LOWEST_BIN: i32 = -80;
/// A ratio of about 20.
const HIGHEST_BIN: i32 = 200;
/// What was learned fades over this time.
const MEMORY_S: f64 = 6.0 * 3600.0;
/// With no history, the headroom is this, up to the ceiling. It is given up over ten minutes.
const FIRST_HEADROOM: f64 = 1.15;
const FIRST_MINUTES_S: f64 = 600.0;
/// The first rise is that of the start itself, as sources and traffic join, so it teaches nothing.
const SETTLING_S: f64 = 60.0;
/// Headroom stops this far above a record of the last 400 s, and this far below an older one.
const CEILING_OVER_RECENT: f64 = 1.14;
const CEILING_OVER_OLD: f64 = 0.8;
/// Whatever was learned, the size follows the peak of this long.
const FLOOR_HOLD_S: f64 = 20.0;
/// The share of the SLO's allowance of misses that is aimed at; the rest covers surprises.
const AIM: f64 = 0.48;
/// The allowance of this much time to come can be drawn on, so that one early jump is not
/// taken for a habit.
const CREDIT_S: f64 = 1800.0;
/// Serving every request on a lighter variant is deemed as bad as e^this times the cost...
const LIGHTENING_PRICE: f64 = 0.66;
/// ...for each step of this much overload, on a logarithmic scale, up to a cap.
const LIGHTENING_STEP: f64 = 0.15;
const MOST_LIGHTENING_STEPS: f64 = 2.45;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Headroom {
    /// Of the level, and of the level with its trend.
    peaks: [Peaks; 2],
    /// What each rule sized for, until that is one start-up time old.
    sized: VecDeque<(f64, [f32; RULES])>,
    records: [Record; RULES],
    requests: f64,
    /// Those of them that the replicas which were really ready probably served late.
    missed: f64,
    /// The first and the latest time of learning.
    span: Option<(f64, f64)>,
    faded_at: f64,
    /// For stages that cannot switch in place, and for those that can.
    #[serde(rename = "firm")]
    pub fixed_variant: Pick,
    #[serde(rename = "soft")]
    pub switchable: Pick,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Record {
    /// The requests that its sizes had room for.
    cost: f64,
    /// Requests by the bin of their ratio of load to size.
    ratios: BTreeMap<i32, f32>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pick {
    rule: usize,
    /// The headroom.
    bin: i32,
    /// The size is never below this share of the load.
    floor: f64,
}

/// `(time, value)` with falling values: enough to give the peak since any time.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Peaks(Vec<(f64, f32)>);

impl Peaks {
    fn push(&mut self, now: f64, value: f64) {
        while self.0.pop_if(|last| last.1 <= value as f32).is_some() {}
        self.0.push((now, value as f32));
        self.0.retain(|peak| peak.0 >= now - HOLDS_S[HOLDS_S.len() - 1]);
        // The smallest step joins the one before it, which keeps the list short and errs high.
        if self.0.len() > 64 {
            let drop = |at: &usize| self.0[at - 1].1 - self.0[*at].1;
            let smallest =
                (1..self.0.len() - 1).min_by(|a, b| drop(a).total_cmp(&drop(b))).unwrap_or(1);
            self.0[smallest].1 = self.0[smallest - 1].1;
            self.0.remove(smallest - 1);
        }
    }

    fn since(&self, time: f64) -> f64 {
        self.0
            .iter()
            .find(|peak| peak.0 >= time)
            .or(self.0.last())
            .map_or(0.0, |peak| f64::from(peak.1))
    }
}

impl Headroom {
    /// `lead_s` is the time from a change of load until replicas for it serve. `missing` is the
    /// share of requests that are probably late now.
    pub fn learn(&mut self, level: &Level, missing: f64, lead_s: f64, now: f64) {
        self.peaks[0].push(now, level.rate_rps);
        self.peaks[1].push(now, level.ahead(lead_s));
        let (first, latest) = *self.span.get_or_insert((now, now));
        self.span = Some((first, now));
        // Nothing is known of the load during a gap.
        let elapsed_s = (now - latest).min(60.0);
        self.fade(now);
        if now - first >= SETTLING_S
            && self.sized.back().is_none_or(|last| now - last.0 >= lead_s / 10.0)
        {
            self.sized.push_back((now, std::array::from_fn(|rule| self.base(rule, now) as f32)));
        }
        while self.sized.get(1).is_some_and(|next| next.0 <= now - lead_s) {
            self.sized.pop_front();
        }
        let Some((_, sizes)) = self.sized.front().filter(|oldest| oldest.0 <= now - lead_s) else {
            return;
        };
        let requests = level.rate_rps * elapsed_s;
        self.requests += requests;
        self.missed += requests * missing;
        for (record, &size) in self.records.iter_mut().zip(sizes) {
            record.cost += f64::from(size) * elapsed_s;
            let bin = ((level.rate_rps / f64::from(size)).ln() / BIN).round() as i32;
            if bin >= LOWEST_BIN && requests > 0.0 {
                *record.ratios.entry(coarse(bin.min(HIGHEST_BIN))).or_default() += requests as f32;
            }
        }
    }

    fn fade(&mut self, now: f64) {
        if now - self.faded_at < 300.0 {
            return;
        }
        let kept = (-(now - self.faded_at).min(600.0) / MEMORY_S).exp();
        self.faded_at = now;
        self.requests *= kept;
        self.missed *= kept;
        for record in &mut self.records {
            record.cost *= kept;
            record.ratios.values_mut().for_each(|requests| *requests *= kept as f32);
            record.ratios.retain(|_, requests| f64::from(*requests) > 1e-6 * self.requests);
        }
    }

    /// `absorbed` is how many times the load a switch in place lets the same replicas carry.
    pub fn choose(&mut self, cliff: Cliff, absorbed: f64) {
        if self.requests <= 0.0 {
            return;
        }
        let with_credit = 1.0 + CREDIT_S / self.learned_s().clamp(1.0, MEMORY_S);
        // Misses that were saved may be spent, and those overspent are earned back.
        let aim = AIM * cliff.allowance;
        let spent = self.missed / (self.requests * with_credit);
        let budget = (2.0 * aim - spent).max(0.4 * aim) * with_credit;
        self.fixed_variant = self.cheapest(cliff, budget, 1.0);
        self.switchable = if absorbed > 1.0 {
            self.cheapest(cliff, budget, absorbed)
        } else {
            self.fixed_variant
        };
    }

    fn cheapest(&self, cliff: Cliff, budget: f64, absorbed: f64) -> Pick {
        let floor = if absorbed > 1.0 { cliff.floor() } else { 1.0 };
        let ratio = |bins: i32| (f64::from(bins) * BIN).exp();
        // For load that is so many bins over the size: the shares that miss, that are served by a
        // lighter variant, and that start replicas after all.
        let harms = |over: i32| {
            let steps = (ratio(over) / cliff.lightens_above()).ln() / LIGHTENING_STEP;
            let lightened =
                if absorbed > 1.0 { steps.clamp(0.0, MOST_LIGHTENING_STEPS) } else { 0.0 };
            [
                cliff.miss_share(ratio(over) / absorbed),
                lightened,
                (floor - 1.0 / ratio(over)).max(0.0),
            ]
        };
        let reach = HIGHEST_BIN - LOWEST_BIN;
        let harms: Vec<[f64; 3]> = (-reach..=reach).map(harms).collect();
        let mut best = (f64::INFINITY, Pick::default());
        for (rule, record) in self.records.iter().enumerate() {
            let shares: Vec<(i32, f64)> = record
                .ratios
                .iter()
                .map(|(&at, &count)| (at, f64::from(count) / self.requests))
                .collect();
            for bin in (LOWEST_BIN + 16..HIGHEST_BIN).filter(|&bin| coarse(bin) == bin) {
                let cost = record.cost / self.requests * ratio(bin);
                if cost >= best.0 {
                    break;
                }
                let mut sums = [0.0; 3];
                for (at, share) in &shares {
                    sums.iter_mut()
                        .zip(harms[(at - bin + reach) as usize])
                        .for_each(|(sum, harm)| *sum += share * harm);
                }
                let [missed, lightened, chased] = sums;
                // Past the budget, misses are dear but not priceless: some jumps no
                // headroom covers.
                let overspent = (missed - budget).max(0.0) / cliff.allowance;
                let score = (cost + chased)
                    * (LIGHTENING_PRICE * lightened).exp()
                    * (1.0 + 2.0 * overspent).powi(2);
                if score < best.0 {
                    best = (score, Pick { rule, bin, floor });
                }
            }
        }
        best.1
    }

    fn learned_s(&self) -> f64 {
        self.span.map_or(0.0, |(first, latest)| latest - first)
    }

    fn base(&self, rule: usize, now: f64) -> f64 {
        self.peaks[rule % 2].since(now - HOLDS_S[rule / 2])
    }

    /// The rate to size for, given a further rise that is expected.
    pub fn rate(&self, pick: Pick, expected_rps: f64, now: f64) -> f64 {
        let unlearned = 1.0 - self.learned_s() / FIRST_MINUTES_S;
        let at_first = if unlearned > 0.0 { 1.0 + (FIRST_HEADROOM - 1.0) * unlearned } else { 0.0 };
        let learned = self.base(pick.rule, now) * (f64::from(pick.bin) * BIN).exp().max(at_first);
        let ceiling = (CEILING_OVER_RECENT * self.peak(400.0, now))
            .max(CEILING_OVER_OLD * self.peak(f64::INFINITY, now));
        let floor = pick.floor * self.peak(FLOOR_HOLD_S, now);
        learned.min(ceiling).max(floor).max(expected_rps * FIRST_HEADROOM)
    }

    /// The highest rate of the last `seconds`.
    pub fn peak(&self, seconds: f64, now: f64) -> f64 {
        self.peaks[0].since(now - seconds)
    }
}

impl Default for Pick {
    fn default() -> Self {
        Self { rule: 0, bin: 0, floor: 1.0 }
    }
}

impl Pick {
    pub fn hold_s(self) -> f64 {
        HOLDS_S[self.rule / 2]
    }
}

/// Ratios far from 1 share wider bins, which keeps the state small.
fn coarse(bin: i32) -> i32 {
    if bin.abs() <= 20 { bin } else { (bin + 2).div_euclid(4) * 4 }
}
