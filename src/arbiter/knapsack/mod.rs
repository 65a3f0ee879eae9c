//! One option for each member, within shared limits, that is best by a list of levels: the least total
//! in the first level, then in the second, and so on.
//!
//! Each level that is settled becomes a limit for those after it. `prices` bounds what a choice can
//! come to, and `beam` tries the options that the bound leaves. All amounts are whole numbers, so ties
//! are exact. docs/solver.md has an example.

mod beam;
mod prices;
mod row;

use beam::Beam;
use prices::Priced;
pub use row::Row;
use row::{Open, narrow};

/// The partial choices that a search keeps at most. One that drops none is exact.
const WIDEST: usize = 16_384;
/// The same for a quick look, and for any search once the work is spent.
const NARROW: usize = 16;
const WIDENING: usize = 4;
/// Older ones have mostly ruled out all that they can.
const MOST_IMPLIED_ROWS: usize = 4;

/// Some members, each with what its options cost.
pub type Level = Vec<(usize, Vec<i64>)>;

pub struct Knapsack {
    rows: Vec<Row>,
    open: Open,
    /// The best choice so far.
    pub picks: Vec<usize>,
    /// False once a search has stopped early.
    pub is_proven: bool,
    /// In partial choices.
    work_left: usize,
}

impl Knapsack {
    /// Each member has `counts` options, and the last ones of all must fit together.
    pub fn new(rows: Vec<Row>, counts: &[usize], work: usize) -> Self {
        Self {
            rows,
            open: counts.iter().map(|&count| Vec::from_iter(0..count)).collect(),
            picks: counts.iter().map(|count| count - 1).collect(),
            is_proven: true,
            work_left: work,
        }
    }

    /// Most levels can give each member its best, so as many as possible are tried at once.
    pub fn settle(&mut self, mut levels: &[Level]) {
        let mut span = levels.len();
        while !levels.is_empty() {
            span = span.min(levels.len());
            if self.give_each_its_best(&levels[..span]) {
                (levels, span) = (&levels[span..], 2 * span);
            } else if span > 1 {
                span /= 2;
            } else {
                self.minimize(&levels[0]);
                levels = &levels[1..];
            }
        }
    }

    /// Settles the levels if a quick look finds a choice in which no member loses anything by them.
    pub fn give_each_its_best(&mut self, levels: &[Level]) -> bool {
        let mut open = self.open.clone();
        for (member, costs) in levels.iter().flatten() {
            let least = open[*member].iter().map(|&option| costs[option]).min();
            open[*member].retain(|&option| Some(costs[option]) == least);
        }
        if !open.iter().zip(&self.picks).all(|(own, pick)| own.contains(pick)) {
            let Some(priced) = Priced::new(&self.rows, open.clone(), false) else { return false };
            let beam = Beam::new(&priced);
            let mut search = |width| beam.search(width, &mut self.work_left).picks;
            let Some(picks) = search(1).or_else(|| search(NARROW)) else { return false };
            self.picks = picks;
        }
        self.open = open;
        true
    }

    fn minimize(&mut self, level: &Level) {
        let mut costs = vec![Vec::new(); self.picks.len()];
        level.iter().for_each(|(member, own)| costs[*member].clone_from(own));
        self.rows.push(Row::new(costs, 0));
        let (own, mut width) = (self.rows.len() - 1, 1);
        loop {
            self.rows[own].most = self.rows[own].total(&self.picks) - 1;
            let Some(priced) = Priced::new(&self.rows, self.open.clone(), true) else { break };
            let found = Beam::new(&priced).search(width, &mut self.work_left);
            let widest = if self.work_left > 0 { WIDEST } else { NARROW };
            let is_last = found.is_exact
                || (width >= widest && (found.picks.is_none() || self.work_left == 0));
            self.picks = found.picks.unwrap_or(std::mem::take(&mut self.picks));
            if is_last {
                self.is_proven &= found.is_exact;
                break;
            }
            width = (WIDENING * width).min(widest);
        }
        self.rows[own].most = self.rows[own].total(&self.picks);
        self.rule_out_what_cannot_tie();
    }

    /// Few choices are as good as the best, and the prices that show it spare later levels the others.
    fn rule_out_what_cannot_tie(&mut self) {
        let priced = Priced::new(&self.rows, self.open.clone(), true);
        self.rows.extend(priced.map(|priced| priced.as_row()));
        narrow(&self.rows, &mut self.open);
        let mut surplus = self.rows.iter().filter(|row| row.is_implied).count();
        self.rows.retain(|row| {
            let is_old = row.is_implied && surplus > MOST_IMPLIED_ROWS;
            surplus -= usize::from(is_old);
            !is_old && row.can_bind(&self.open)
        });
    }
}
