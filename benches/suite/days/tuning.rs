//! What each of the controller's parameters and mechanisms is worth, on the loads that may be tuned on.

use std::path::Path;

use trimtab::controller::Tuning;

use super::{Day, SetUp, loads, mean_cost, peer_costs, replay};

/// For each parameter, the first turns its mechanism off where it has one.
const ALTERNATIVES: [(&str, &[f64]); 14] = [
    ("change_deviations", &[0.0, 3.0, 5.0]),
    ("aim", &[0.25, 0.7]),
    ("feedback", &[0.0, 2.0]),
    ("one_offs", &[0.0, 4.0]),
    ("first_headroom", &[1.0, 1.3]),
    ("caution_s", &[3600.0, 86_400.0]),
    ("trend_minutes", &[0.0, 6.0]),
    ("least_rise", &[1e9, 0.1]),
    ("longest_hold", &[1.0]),
    ("uses_floors", &[0.0]),
    ("shrink_margin", &[0.0, 0.05]),
    ("lightening_price", &[0.0, 2.0]),
    ("misses_before_switch", &[1.0, 10.0]),
    ("misses_before_overflow", &[0.2, 1.0]),
];

fn set(tuning: &mut Tuning, name: &str, value: f64) {
    match name {
        "change_deviations" => tuning.change_deviations = value,
        "aim" => tuning.aim = value,
        "feedback" => tuning.feedback = value,
        "one_offs" => tuning.one_offs = value as usize,
        "first_headroom" => tuning.first_headroom = value,
        "caution_s" => tuning.caution_s = value,
        "trend_minutes" => tuning.trend_minutes = value as usize,
        "least_rise" => tuning.least_rise = value,
        "longest_hold" => tuning.longest_hold = value,
        "uses_floors" => tuning.uses_floors = value != 0.0,
        "shrink_margin" => tuning.shrink_margin = value,
        "lightening_price" => tuning.lightening_price = value,
        "misses_before_switch" => tuning.misses_before_switch = value,
        "misses_before_overflow" => tuning.misses_before_overflow = value,
        _ => panic!("there is no parameter `{name}`"),
    }
}

/// The usual tuning, with changes like `aim=0.6`.
pub fn changed(changes: &[String]) -> Tuning {
    let mut tuning = Tuning::USUAL;
    for change in changes {
        let (name, value) = change.split_once('=').expect("a change is like aim=0.6");
        set(&mut tuning, name, value.parse().expect("a parameter's value is a number"));
    }
    tuning
}

fn cell(days: &[Day]) -> String {
    let worst_pct = days.iter().map(|day| day.summary.missed_pct).fold(0.0, f64::max);
    let mean_pct = days.iter().map(|day| day.summary.missed_pct).sum::<f64>() / days.len() as f64;
    let accuracy = days.iter().filter_map(|day| day.summary.accuracy).fold(1.0, f64::min);
    let starts: u64 = days.iter().map(|day| day.summary.starts).sum();
    format!("{mean_pct:5.2}% {worst_pct:5.2}% {:.3} {accuracy:.4} {starts:5}", mean_cost(days))
}

pub fn run(folder: Option<&Path>, seed: u64, changes: &[String]) -> bool {
    let mut loads = loads::all(folder);
    loads.retain(|load| load.is_for_tuning);
    let (peer_costs, usual) = (peer_costs(&loads), changed(changes));
    let row = |title: &str, tuning| {
        let cells = SetUp::chosen()
            .into_iter()
            .map(|it| cell(&replay(it, &loads, &peer_costs, seed, tuning)));
        println!("{title:28} | {}", Vec::from_iter(cells).join(" | "));
    };
    println!(
        "{:?}, each with: mean and worst missed, cost, least accuracy, starts",
        SetUp::chosen()
    );
    row("as it is", usual);
    for (name, values) in ALTERNATIVES {
        for &value in values {
            let mut tuning = usual;
            set(&mut tuning, name, value);
            row(&format!("{name}={value}"), tuning);
        }
    }
    true
}
