//! Loads of eight days, with one rate for every 10 s.

use std::collections::BTreeMap;
use std::path::Path;

use rand::RngExt;
use serde::Deserialize;

use crate::data;
use crate::world::seeded;

pub const STEP_S: f64 = 10.0;
pub const DAY_S: usize = 86_400;
/// The parameters were chosen on these, and on no others.
const FOR_TUNING: [&str; 6] =
    ["twitter", "worldcup-matches", "qwen-large", "flat", "hourly-job", "office"];
const HELD_OUT: [&str; 6] =
    ["nasa", "worldcup-quiet", "qwen-mid", "qwen-small", "odd-job", "load-test"];

pub struct Load {
    pub name: &'static str,
    pub rates_rps: Vec<f64>,
    pub is_for_tuning: bool,
    /// Published for the last day. None for a load that is drawn.
    pub peers: Option<Peers>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Score {
    pub missed_pct: f64,
    pub cost_per_hour: f64,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Peers {
    pub hpa_70: Score,
    hpa_tuned: Score,
    knative_tuned: Score,
    fixed_tuned: Score,
}

impl Peers {
    pub fn tuned_cost(self) -> f64 {
        let tuned = [self.hpa_tuned, self.knative_tuned, self.fixed_tuned];
        tuned.map(|peer| peer.cost_per_hour).into_iter().fold(f64::MAX, f64::min)
    }
}

pub fn all(folder: Option<&Path>) -> Vec<Load> {
    let Some(folder) = folder else { return drawn() };
    let peers: BTreeMap<String, Peers> = data::cases(folder, "loads");
    let load = |name: &'static str| {
        let file = data::read(folder, &format!("data/loads/{name}.csv"));
        Load {
            name,
            rates_rps: file.lines().skip(1).map(|line| line.parse().unwrap()).collect(),
            is_for_tuning: FOR_TUNING.contains(&name),
            peers: Some(peers[name]),
        }
    };
    FOR_TUNING.into_iter().chain(HELD_OUT).map(load).collect()
}

fn drawn() -> Vec<Load> {
    let made = |name, rate_rps: &mut dyn FnMut(usize) -> f64| {
        let times = (0..8 * DAY_S).step_by(STEP_S as usize);
        Load { name, rates_rps: times.map(rate_rps).collect(), is_for_tuning: true, peers: None }
    };
    let swell =
        |at_s: usize| 45.0 + 15.0 * (std::f64::consts::TAU * at_s as f64 / DAY_S as f64).sin();
    let is_open = |at_s: usize| at_s / DAY_S % 7 < 5 && (9..17).contains(&(at_s % DAY_S / 3600));
    let (mut random, mut burst_ends_s) = (seeded(0), 0);
    let mut with_bursts = |at_s: usize| {
        if random.random_bool(0.001) {
            burst_ends_s = at_s + 600;
        }
        swell(at_s) + if at_s < burst_ends_s { 100.0 } else { 0.0 }
    };
    vec![
        made("swell", &mut |at_s| swell(at_s)),
        made("job", &mut |at_s| swell(at_s) + if at_s % 3200 < 300 { 90.0 } else { 0.0 }),
        made("weekdays", &mut |at_s| if is_open(at_s) { 110.0 } else { 20.0 }),
        made("bursts", &mut with_bursts),
    ]
}
