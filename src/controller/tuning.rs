//! The figures that trade misses against cost. `cargo bench --bench suite -- tuning` changes each in
//! turn, and shows what it is worth. Deadlines and bounds stand beside the code that uses them.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tuning {
    /// A change in the counts of this many standard deviations is a change of load. At 4.5, steady
    /// load that is reported every 2 s raises a false alarm about once a day.
    pub change_deviations: f64,
    /// The share of the SLO's allowance of misses that the backtest aims at. The rest is for what
    /// the history has not shown.
    pub aim: f64,
    /// How far the aim moves for each share of the allowance that was overspent or saved.
    pub feedback: f64,
    /// So many of the history's worst stretches are discounted if they stand out: they may be a
    /// load test or a bad sample.
    pub one_offs: usize,
    /// The least headroom with no history...
    pub first_headroom: f64,
    /// ...which is given up over this much history.
    pub caution_s: f64,
    /// A rise is a trend if it went on through two spans of so many minutes. 0 turns trends off.
    pub trend_minutes: usize,
    /// The least rise within a start-up time, as a share of the load, that is looked for again one
    /// period later. Smaller ones are left to the headroom.
    pub least_rise: f64,
    /// The longest that the backtest may hold replicas for, in start-up times.
    pub longest_hold: f64,
    /// Whether the backtest may keep a floor under the size, for bursts that nothing predicts.
    pub uses_floors: bool,
    /// A replica goes only if the rest would carry this much more than is asked of them.
    pub shrink_margin: f64,
    /// Serving every request on a lighter variant is as bad as this share more cost.
    pub lightening_price: f64,
    /// A stage switches in place once its misses are this many times the allowance. Bearing a few
    /// costs less than a lighter variant for everyone.
    pub misses_before_switch: f64,
    /// A pool of a mix that overflows is filled until its misses are this many times the allowance.
    pub misses_before_overflow: f64,
}

impl Tuning {
    pub const USUAL: Self = Self {
        change_deviations: 4.5,
        aim: 0.4,
        feedback: 1.0,
        one_offs: 2,
        first_headroom: 1.18,
        caution_s: 3.0 * 86_400.0,
        trend_minutes: 3,
        least_rise: 0.2,
        longest_hold: 4.0,
        uses_floors: true,
        shrink_margin: 0.02,
        lightening_price: 0.5,
        misses_before_switch: 4.0,
        misses_before_overflow: 0.5,
    };
}
