//! One replica's figures by utilisation, solved when first needed and then kept.
//!
//! The range of utilisations is halved, again and again, until a straight line through the ends of
//! an interval meets the solution at its middle. The halves are always the same ones, so an answer
//! does not depend on what was asked before.
//!
//! Unless the replica may gain from load, each middle is held between its ends. The table
//! therefore never falls as utilisation rises, whatever the chain's rounding, and the solver's
//! pruning rests on that.

use std::sync::{Arc, LazyLock, OnceLock};

use quick_cache::sync::Cache;

use super::figures::QueueFigures;
use super::replica::Replica;
use super::shape::{Line, Minorant, Own};
use super::{Batched, IDLE, SATURATED};
use crate::serving::Workload;

/// A table in use takes 1 to 5 kB. One that was dropped is solved again, with the same result.
const MOST_TABLES: usize = 100_000;
/// How far a line may be from the solution at its middle. Its halves are then four times nearer.
const TOLERANCE: f64 = 0.015;
/// Over a larger rise, a line may meet a staircase's middle by chance.
const LARGEST_RISE: f64 = 1.8;
/// A step of the latency is located to a millionth of the capacity.
const MOST_HALVINGS: usize = 20;

/// Shared by all pipelines, and by all profiles of one shape.
static TABLES: LazyLock<Cache<(Source, Replica), Arc<Table>>> =
    LazyLock::new(|| Cache::new(MOST_TABLES));

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Own { fingerprint: u64 },
    Line(Line),
}

#[derive(Debug)]
struct Table {
    idle: Point,
    saturated: Point,
    middle: OnceLock<Box<Middle>>,
}

#[derive(Debug, Clone, Copy)]
struct Point {
    utilization: f64,
    figures: QueueFigures,
}

#[derive(Debug)]
struct Middle {
    point: Point,
    is_on_the_line: bool,
    /// The middles of the lower and of the upper half.
    halves: [OnceLock<Box<Middle>>; 2],
}

pub fn of_own(server: &Batched, replica: Replica, utilization: f64) -> QueueFigures {
    let solve = |utilization| replica.solve(&Own::curve(server.curve(), server.batch), utilization);
    let Own { unit_ms, fingerprint, .. } = server.own;
    look_up(Source::Own { fingerprint }, replica, utilization, solve).in_ms(unit_ms)
}

/// `utilization` is the server's own. Its minorant's is lower at the same rate.
pub fn of_minorant(server: &Batched, workload: &Workload, utilization: f64) -> QueueFigures {
    let replica = Replica::plain(server.batch, workload);
    let Minorant { unit_ms, line } = server.minorant;
    let full_busy_ms = 1000.0 * f64::from(server.batch) / server.capacity_rps;
    let utilization = utilization * unit_ms * line.rise() / full_busy_ms;
    let solve = |utilization| replica.solve(&line.curve(server.batch), utilization);
    look_up(Source::Line(line), replica, utilization, solve)
        .in_ms(unit_ms)
        .at_least(server.floor_ms)
}

fn look_up(
    source: Source,
    replica: Replica,
    utilization: f64,
    solve: impl Fn(f64) -> QueueFigures,
) -> QueueFigures {
    let utilization = utilization.clamp(IDLE, SATURATED);
    let solve = |utilization| Point { utilization, figures: solve(utilization) };
    let key = (source, replica);
    let table = TABLES.get(&key).unwrap_or_else(|| {
        let table = Arc::new(Table::new(&replica, solve));
        TABLES.insert(key, Arc::clone(&table));
        table
    });
    let (mut low, mut high, mut next) = (&table.idle, &table.saturated, &table.middle);
    for _ in 0..MOST_HALVINGS {
        let middle = next.get_or_init(|| Box::new(Middle::new(&replica, low, high, solve)));
        if utilization < middle.point.utilization {
            (high, next) = (&middle.point, &middle.halves[0]);
        } else {
            (low, next) = (&middle.point, &middle.halves[1]);
        }
        if middle.is_on_the_line {
            break;
        }
    }
    interpolate(low, high, utilization)
}

impl Table {
    fn new(replica: &Replica, solve: impl Fn(f64) -> Point) -> Self {
        let (idle, mut saturated) = (solve(IDLE), solve(SATURATED));
        if !replica.may_gain_from_load() {
            saturated.figures = saturated.figures.no_better_than(&idle.figures);
        }
        Self { idle, saturated, middle: OnceLock::new() }
    }
}

impl Middle {
    fn new(replica: &Replica, low: &Point, high: &Point, solve: impl Fn(f64) -> Point) -> Self {
        let mut point = solve(f64::midpoint(low.utilization, high.utilization));
        if !replica.may_gain_from_load() {
            point.figures = point.figures.no_better_than(&low.figures).no_worse_than(&high.figures);
        }
        let line = interpolate(low, high, point.utilization);
        let errors = line.zip(&point.figures, |line, solved| (line / solved - 1.0).abs());
        let error = errors.tail_ms.max(errors.rare_tail_ms).max(errors.mean_ms);
        let ratio = high.figures.tail_ms / low.figures.tail_ms;
        let rise = ratio.max(1.0 / ratio);
        let is_on_the_line = error.max(errors.busy_ratio) <= TOLERANCE && rise <= LARGEST_RISE;
        Self { point, is_on_the_line, halves: Default::default() }
    }
}

/// A queue's wait grows as u / (1 - u), at light load and at heavy, so lines are drawn over that.
fn interpolate(low: &Point, high: &Point, utilization: f64) -> QueueFigures {
    let odds = |utilization: f64| utilization / (1.0 - utilization);
    let (from, to) = (odds(low.utilization), odds(high.utilization));
    let share = (odds(utilization) - from) / (to - from);
    low.figures.zip(&high.figures, |low, high| low + share * (high - low))
}
