//! Chooses the rule that would have been cheapest on the last week, and kept the SLO.
//!
//! A rule is run minute by minute, with whole replicas that are billed at once and serve one
//! start-up later. The miss curve turns each minute's load against ready capacity into misses.

use std::collections::VecDeque;

use super::curve::MissCurve;
use super::rises::Recurrence;
use super::rule::{LONGEST_HOLD_S, Rule, hold_s, is_foreseen, with_trend};
use super::series::Series;
use crate::base::numbers::{bisect, quantile};
use crate::controller::Tuning;

const SCORED_MINUTES: usize = 7 * 1440;
/// Past this, a floor is the better way to meet bursts.
const MOST_HEADROOM: f64 = 2.5;
/// The factor between headrooms that are tried for the sake of accuracy.
const STEP: f64 = 1.04;
/// The floors that are tried are the peaks that these shares of the minutes stay below.
const FLOOR_QUANTILES: [f64; 7] = [0.5, 0.75, 0.9, 0.96, 0.985, 0.995, 0.999];
/// A stretch with more than this many times the misses of the next worst stands out.
const USUAL_SPREAD: f32 = 2.0;
/// The miss curve is tabulated at so many points for each unit of load over capacity.
const RESOLUTION: f32 = 256.0;
const TABULATED: usize = 2048;

/// The pipeline, as far as the backtest needs it.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// What one more replica carries within the SLO.
    pub replica_rps: f64,
    pub curve: MissCurve,
    pub startup_s: f64,
    /// From a change of load until replicas for it serve.
    pub lead_s: f64,
    /// How many times the load the replicas carry by switching in place, and how long that takes.
    pub reserve: f64,
    pub reaction_s: f64,
    pub overflow: Option<Overflow>,
    pub least_headroom: f64,
    /// The share of requests that may miss.
    pub aim: f64,
}

/// A pool that stands by. Its capacity and its cost are in replicas of the main pool.
#[derive(Debug, Clone, Copy)]
pub struct Overflow {
    pub capacity: f32,
    pub cost: f32,
    /// Of the traffic.
    pub most_share: f32,
    pub is_lighter: bool,
}

struct Minute {
    /// The load that its requests met, in replicas.
    load: f32,
    requests: f32,
    is_known: bool,
}

pub struct Backtest<'a> {
    tuning: &'a Tuning,
    pub terms: Terms,
    /// In a gap, the last that was known.
    peaks: Vec<f32>,
    /// The highest recurring rise that each minute would have prepared for.
    rises: Vec<f32>,
    minutes: Vec<Minute>,
    miss_shares: Vec<f32>,
    /// The floor's candidates.
    floors: Vec<f32>,
    most_headroom: f64,
}

#[derive(Debug, Clone, Copy)]
struct Score {
    /// The cost, raised for lost accuracy and for misses past the aim.
    total: f64,
    is_on_aim: bool,
}

impl<'a> Backtest<'a> {
    pub fn new(
        tuning: &'a Tuning,
        terms: Terms,
        series: &Series,
        recurrence: &Recurrence,
        review_minutes: usize,
    ) -> Self {
        let scored = series.end.saturating_sub(SCORED_MINUTES)..series.end;
        let mut known = 0.0;
        let carried = |&peak: &f32| {
            known = if peak.is_nan() { known } else { peak };
            known
        };
        let minute = |at: usize| Minute {
            load: series.met[at] / terms.replica_rps as f32,
            requests: series.rates[at],
            is_known: !series.peaks[at].is_nan(),
        };
        let ahead = late_minutes(terms) + 1;
        let prepared_for = |now: usize| {
            let expected = recurrence.expected(now, review_minutes + ahead);
            let highest =
                |window: &[(f32, f64)]| window.iter().map(|rise| rise.0).fold(0.0, f32::max);
            Vec::from_iter(expected[1..].windows(ahead).map(highest))
        };
        let miss_share = |at| terms.curve.miss_share(at as f64 / f64::from(RESOLUTION)) as f32;
        Self {
            tuning,
            terms,
            peaks: series.peaks[scored.clone()].iter().map(carried).collect(),
            rises: scored.clone().step_by(review_minutes).flat_map(prepared_for).collect(),
            floors: if tuning.uses_floors { floors(series, scored.len()) } else { Vec::new() },
            most_headroom: largest_jump(series, ahead).min(MOST_HEADROOM).max(terms.least_headroom),
            minutes: scored.map(minute).collect(),
            miss_shares: (0..TABULATED).map(miss_share).collect(),
        }
    }

    /// The best hold and trend with no floor, and then the best floor for those. The lower its
    /// score, the better it did.
    pub fn best_rule(&self) -> Option<(Rule, f64)> {
        let Terms { lead_s, startup_s, .. } = self.terms;
        let mut best: Option<(Rule, Score, Vec<f32>)> = None;
        for start_ups in
            [1.0, 2.0, 4.0].into_iter().filter(|&times| times <= self.tuning.longest_hold)
        {
            for follows_trend in [true, false] {
                let hold_s = hold_s(start_ups, lead_s, startup_s);
                let rule = Rule { headroom: 1.0, floor_rps: 0.0, hold_s, follows_trend };
                let held = self.held(rule);
                let (rule, score) = self.with_best_headroom(rule, &held);
                if best.as_ref().is_none_or(|best| score.total < best.1.total) {
                    best = Some((rule, score, held));
                }
            }
        }
        let (mut best, mut score, held) = best.filter(|best| best.1.total.is_finite())?;
        // A floor outlasts a fall of the load, so it must be clearly better.
        score.total /= 1.0 + self.tuning.shrink_margin;
        for &floor_rps in &self.floors {
            let (rule, own) = self.with_best_headroom(Rule { floor_rps, ..best }, &held);
            if own.total < score.total {
                (best, score) = (rule, own);
            }
        }
        Some((best, score.total))
    }

    /// The highest load, in replicas.
    pub fn highest_load(&self) -> f64 {
        f64::from(self.minutes.iter().map(|minute| minute.load).fold(0.0, f32::max))
    }

    /// About the least that a rule could score beside a standby that costs so much.
    pub fn least_score(&self, standby_cost: f32) -> f64 {
        let known = self.minutes.iter().skip(1).filter(|minute| minute.is_known);
        let cost = |minute: &Minute| {
            f64::from(standby_cost) + f64::from(minute.requests) / self.terms.replica_rps
        };
        known.map(cost).sum()
    }

    fn with_best_headroom(&self, rule: Rule, held: &[f32]) -> (Rule, Score) {
        let at = |headroom: f64| {
            let rule = Rule { headroom: headroom as f32, ..rule };
            (rule, self.score(rule, held))
        };
        let mut best = at(self.terms.least_headroom);
        if !best.1.is_on_aim {
            bisect(self.most_headroom, self.terms.least_headroom, 0.012, |headroom| {
                let tried = at(headroom);
                if tried.1.total < best.1.total {
                    best = tried;
                }
                tried.1.is_on_aim
            });
        }
        // More may still pay, by keeping requests off lighter variants.
        let lightens =
            self.terms.reserve > 1.0 || self.terms.overflow.is_some_and(|it| it.capacity > 0.0);
        while lightens && STEP * f64::from(best.0.headroom) <= self.most_headroom {
            let next = at(STEP * f64::from(best.0.headroom));
            if next.1.total >= best.1.total || next.1.total.is_nan() {
                break;
            }
            best = next;
        }
        best
    }

    /// For each minute, the highest load that the rule's holds keep replicas for.
    fn held(&self, rule: Rule) -> Vec<f32> {
        let span = if rule.follows_trend { self.tuning.trend_minutes } else { 0 };
        let load =
            |at: usize| with_trend(self.peaks[at], &self.peaks[..at], span, self.terms.lead_s);
        let expected = Vec::from_iter((0..self.peaks.len()).map(|at| load(at).max(self.rises[at])));
        let unless_foreseen = |(at, &rate_rps): (usize, &f32)| {
            let rise_rps = self.rises[at].max(self.rises[at.saturating_sub(1)]);
            if is_foreseen(rate_rps, rise_rps) { 0.0 } else { rate_rps }
        };
        let unforeseen = Vec::from_iter(expected.iter().enumerate().map(unless_foreseen));
        let mut held = highest_of_last(&unforeseen, f64::from(rule.hold_s));
        held.iter_mut().zip(&expected).for_each(|(held, &now)| *held = held.max(now));
        if self.terms.reserve > 1.0 {
            for (held, earlier) in held.iter_mut().zip(highest_of_last(&expected, LONGEST_HOLD_S)) {
                *held = held.max(earlier / self.terms.reserve as f32);
            }
        }
        held
    }

    fn sizes(&self, rule: Rule, held: &[f32]) -> Vec<u32> {
        let (per_rps, margin) =
            (self.terms.replica_rps.recip() as f32, 1.0 + self.tuning.shrink_margin as f32);
        let mut size = 1;
        let next = |&expected_rps: &f32| {
            let needed = rule.rate_rps(expected_rps) * per_rps;
            let whole = |replicas: f32| (replicas as u32).saturating_add(1);
            size = size.clamp(whole(needed), whole(needed * margin));
            size
        };
        held.iter().map(next).collect()
    }

    fn miss_share(&self, ratio: f32) -> f32 {
        self.miss_shares[((ratio * RESOLUTION + 0.5) as usize).min(TABULATED - 1)]
    }

    fn score(&self, rule: Rule, held: &[f32]) -> Score {
        let (terms, sizes) = (self.terms, self.sizes(rule, held));
        let (late, reserve) = (late_minutes(terms), terms.reserve as f32);
        let switches_at = terms.curve.ratio_at(self.tuning.misses_before_switch) as f32;
        let overflows_at = terms.curve.ratio_at(self.tuning.misses_before_overflow) as f32;
        let overflow = terms.overflow.filter(|overflow| overflow.capacity > 0.0);
        let standby_cost = overflow.map_or(0.0, |overflow| overflow.cost);
        let unswitched = (terms.reaction_s / 60.0).min(1.0) as f32;
        // The misses of one step last for a start-up, and should fall in few stretches.
        let stretch_minutes = (sizes.len() / 8).min(60).max(late + 3);
        let mut stretches = vec![0.0; sizes.len().div_ceil(stretch_minutes)];
        let (mut cost, mut requests, mut lightened) = (0.0, 0.0, 0.0);
        let (mut ready, mut was_switched) = (sizes.first().copied().unwrap_or(1), false);
        for (at, minute) in self.minutes.iter().enumerate().skip(1) {
            ready = match sizes[at - 1] <= ready {
                true => sizes[at - 1],
                false => {
                    sizes[at.saturating_sub(late + 1)..at].iter().copied().min().unwrap_or(ready)
                }
            };
            let ratio = minute.load / ready as f32;
            let mut missed = self.miss_share(ratio);
            let is_switched = reserve > 1.0 && ratio > switches_at;
            if is_switched {
                let before_the_switch = if was_switched { 0.0 } else { unswitched * missed };
                missed = self.miss_share(ratio / reserve).max(before_the_switch);
                lightened += minute.requests;
            }
            let overflowing = overflow.filter(|_| ratio > 1.0);
            if let Some(Overflow { capacity, most_share, is_lighter, .. }) = overflowing {
                let together = minute.load / (ready as f32 + capacity);
                let left = together.max(overflows_at).max(ratio * (1.0 - most_share));
                let before_the_shift = if was_switched { 0.0 } else { unswitched * missed };
                missed = self.miss_share(left).max(before_the_shift);
                lightened += f32::from(is_lighter) * (1.0 - left / ratio) * minute.requests;
            }
            was_switched = is_switched || overflowing.is_some();
            stretches[at / stretch_minutes] += missed * minute.requests;
            requests += minute.requests;
            cost += if minute.is_known { sizes[at] as f32 + standby_cost } else { 0.0 };
        }
        let (missed, discounted) = without_one_offs(&mut stretches, self.tuning.one_offs);
        let overspent = f64::from(missed / (requests - discounted).max(1e-9)) / terms.aim;
        let lightening = 1.0 + self.tuning.lightening_price * f64::from(lightened / requests);
        // Past the aim, misses are dear but not priceless: some no headroom prevents.
        Score {
            total: f64::from(cost) * lightening * overspent.max(1.0),
            is_on_aim: overspent <= 1.0,
        }
    }
}

fn highest_of_last(by_minute: &[f32], seconds: f64) -> Vec<f32> {
    let minutes = (seconds / 60.0).round() as usize;
    let mut highs = VecDeque::<(usize, f32)>::new();
    let highest = |(at, &value): (usize, &f32)| {
        while highs.pop_back_if(|last| last.1 <= value).is_some() {}
        highs.push_back((at, value));
        highs.pop_front_if(|first| first.0 + minutes <= at);
        highs[0].1
    };
    by_minute.iter().enumerate().map(highest).collect()
}

/// The whole minutes after that of a rise in which its replicas do not serve yet.
fn late_minutes(terms: Terms) -> usize {
    (terms.lead_s / 60.0) as usize
}

/// The sum in which the `count` largest are at most a few times the next, and what that took off.
fn without_one_offs(stretches: &mut [f32], count: usize) -> (f32, f32) {
    stretches.sort_unstable_by(|a, b| b.total_cmp(a));
    let most = USUAL_SPREAD * stretches.get(count).copied().unwrap_or(0.0);
    let kept: f32 = stretches.iter().map(|missed| missed.min(most)).sum();
    (kept, stretches.iter().sum::<f32>() - kept)
}

/// The most that the load rose within so many minutes of late, and a tenth. More headroom than that
/// would be for jumps that have stopped.
fn largest_jump(series: &Series, minutes: usize) -> f64 {
    let peaks = series.peaks_of_late();
    let jumps = peaks.iter().zip(peaks.iter().skip(minutes)).map(|(before, after)| after / before);
    1.1 * f64::from(jumps.fold(1.0, f32::max))
}

/// None is above every peak of late: bursts that have stopped need no floor.
fn floors(series: &Series, scored_minutes: usize) -> Vec<f32> {
    let most = series.peaks_of_late().into_iter().fold(0.0, f32::max);
    let mut peaks = series.peaks_before(series.end, scored_minutes);
    let floors = FLOOR_QUANTILES.iter().filter_map(|&share| quantile(&mut peaks, share));
    let mut floors = Vec::from_iter(floors.map(|floor| most.min(floor as f32)));
    floors.dedup_by(|higher, lower| *higher <= 1.03 * *lower);
    floors
}
