//! A request of several items, which go to random queues. It is as slow as the slowest.
//!
//! The chain takes the items that reach one queue together as a unit of their usual number. Here a
//! queue's real share of the request, which is binomial, replaces that unit. The chance that any is
//! late is at most the sum of their chances, and that sum is used.

use super::distribution::Distribution;
use crate::base::numbers::bisect;

/// Shares less likely than this are left out.
const NEGLIGIBLE: f64 = 1e-9;
/// Of several queues, this many on average exceed the mean of the slowest (Gumbel).
const ABOVE_THE_MEAN: f64 = 0.56;
const PRECISION: f64 = 1e-3;

#[derive(Debug)]
pub struct Scatter {
    /// How many of its request's items stand in the same queue as a random item, itself included.
    /// Units of this size vary as much as the real arrivals do.
    pub together: f64,
    /// The mean number of queues that get any.
    queues_reached: f64,
    /// The items that such a queue gets, with their chances.
    shares: Vec<(u32, f64)>,
}

#[derive(Debug)]
pub struct Request<'a> {
    unit: &'a Distribution,
    queues_reached: f64,
    /// For each share: how much longer than a unit it takes, and its chance.
    delays: Vec<(f64, f64)>,
}

/// The size of a random item's request. A mean of 2.25 is two items, and for a quarter three.
pub fn size_seen_by_an_item(mean_items: f64) -> f64 {
    let fraction = mean_items.fract();
    mean_items + fraction * (1.0 - fraction) / mean_items
}

impl Scatter {
    pub fn new(mean_items: f64, queues: u32) -> Self {
        let (fewer, fraction) = (mean_items as u32, mean_items.fract());
        let mut shares = Vec::new();
        for (items, weight) in [(fewer, 1.0 - fraction), (fewer + 1, fraction)] {
            let all = binomial(items, queues).into_iter();
            shares.extend(all.map(|(share, chance)| (share, weight * chance)));
        }
        shares.retain(|&(share, chance)| share > 0 && chance > NEGLIGIBLE);
        let any: f64 = shares.iter().map(|share| share.1).sum();
        shares.iter_mut().for_each(|share| share.1 /= any);
        let queues = f64::from(queues);
        let together = 1.0 + (size_seen_by_an_item(mean_items) - 1.0) / queues;
        Self { together, queues_reached: queues * any, shares }
    }

    /// The mean of a function of the items that a queue gets.
    pub fn mean_share(&self, figure: impl Fn(u32) -> f64) -> f64 {
        self.shares.iter().map(|&(items, chance)| chance * figure(items)).sum()
    }

    /// The share that each queue may delay, for the slowest to delay `tail`.
    pub fn tail_of_each_queue(&self, tail: f64) -> f64 {
        tail / self.queues_reached
    }

    pub fn request<'a>(
        &self,
        unit: &'a Distribution,
        delay_ms: impl Fn(u32) -> f64,
    ) -> Request<'a> {
        let delays = self.shares.iter().map(|&(share, chance)| (delay_ms(share), chance)).collect();
        Request { unit, queues_reached: self.queues_reached, delays }
    }
}

impl Request<'_> {
    /// The latency that the share `tail` of requests exceed.
    pub fn exceeded_by(&self, tail: f64) -> f64 {
        let allowed = tail / self.queues_reached;
        let holds = |latency_ms: f64| {
            let late = |(delay_ms, chance): &(f64, f64)| {
                chance * self.unit.share_above(latency_ms - delay_ms)
            };
            self.delays.iter().map(late).sum::<f64>() <= allowed
        };
        let delays = || self.delays.iter().map(|delay| delay.0);
        let least_ms = self.unit.least_ms + delays().fold(f64::MAX, f64::min);
        let most_ms = self.unit.most_ms() + delays().fold(f64::MIN, f64::max);
        if holds(least_ms) { least_ms } else { bisect(most_ms, least_ms, PRECISION, holds) }
    }

    /// The delay of the largest share that at least `often` of the requests have.
    pub fn delay_ms(&self, often: f64) -> f64 {
        let is_reached = |delay_ms: &f64| {
            let as_long = self.delays.iter().filter(|delay| delay.0 >= *delay_ms);
            self.queues_reached * as_long.map(|delay| delay.1).sum::<f64>() >= often
        };
        self.delays.iter().map(|delay| delay.0).filter(is_reached).fold(0.0, f64::max)
    }

    pub fn mean_ms(&self) -> f64 {
        let delay_ms: f64 = self.delays.iter().map(|(delay_ms, chance)| delay_ms * chance).sum();
        let one_queue_ms = self.unit.mean_ms + delay_ms;
        if self.queues_reached < 1.0 + PRECISION {
            return one_queue_ms;
        }
        one_queue_ms.max(self.exceeded_by(ABOVE_THE_MEAN))
    }
}

/// The chance of each number of `items` going to one given queue.
fn binomial(items: u32, queues: u32) -> Vec<(u32, f64)> {
    if queues == 1 {
        return vec![(items, 1.0)];
    }
    let others = f64::from(queues - 1);
    let mut log_chance = f64::from(items) * (others / f64::from(queues)).ln();
    let mut chances = Vec::new();
    for share in 0..=items {
        chances.push((share, log_chance.exp()));
        log_chance += (f64::from(items - share) / (f64::from(share + 1) * others)).ln();
    }
    chances
}
