//! Drawn pipelines go through half an hour of trouble, and then steady load. The rig
//! asserts at every step that the check has not failed. `CLOSED_LOOP_RUNS` sets how many are drawn,
//! and `CLOSED_LOOP_FROM` the first seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rand::RngExt;
use rand_distr::Poisson;
use serde_json::{Value, json};
use trimtab::base::cores::on_all_cores;
use trimtab::base::reason::Code;
use trimtab::catalog::Catalog;
use trimtab::controller::{Decision, Event, Observation, moment, seconds};
use trimtab::pipeline::{Config, Pipeline};
use trimtab::planner::{self, Problem};
use trimtab::simulator::Random;

use super::rig::Rig;
use crate::world::{Shape, between, pick, resolve, seeded};

const HARDWARE: [&str; 3] = ["small", "medium", "large"];
const USUAL_RUNS: u64 = 150;
const USUAL_MIXED_RUNS: u64 = 60;

pub struct World {
    random: Random,
    shape: Shape<'static>,
    catalog: Catalog,
    /// 1, or thousands for requests that are slow and rare.
    slowness: f64,
    /// Whether stages may have `mix`.
    mixes: bool,
    /// The last that was drawn.
    pub spec: Value,
}

/// What trouble has left for the next report.
pub struct Trouble {
    rate_rps: f64,
    source: u32,
    pub lateness_s: f64,
}

impl World {
    pub fn new(seed: u64, mixes: bool) -> Self {
        let mut random = seeded(seed);
        let shape = Shape {
            tasks: random.random_range(1..=3),
            variants: 3,
            hardware: 3,
            batches: &[1, 4, 16],
            spread: false,
        };
        let slowness = pick(&mut random, &[1.0, 1.0, 1.0, 30.0, 2000.0]);
        let catalog = shape.draw_with(&mut random, |ms| slowness * ms);
        Self { random, shape, catalog, slowness, mixes, spec: Value::Null }
    }

    pub fn pipeline(&mut self) -> Arc<Pipeline> {
        let random = &mut self.random;
        let mut stages = self.shape.chain();
        for stage in &mut stages {
            stage["variants"].as_array_mut().unwrap().truncate(random.random_range(1..=3));
            stage["switching"] = json!(pick(random, &["restart", "in_place"]));
            stage["startup_s"] = json!(pick(random, &[0, 30, 180]));
            stage["min_replicas"] = json!(pick(random, &[0, 1, 1, 2]));
            stage["max_replicas"] = json!(pick(random, &[6, 100, 100]));
            if self.mixes && random.random_bool(0.6) {
                (stage["switching"], stage["mix"]) = (json!("restart"), json!(true));
            }
            if random.random_bool(0.3) {
                stage["hardware"] = json!([pick(random, &HARDWARE)]);
            }
        }
        self.spec = json!({
            "slo": {"factor": between(random, 4.0, 30.0)},
            "objective": {"goal": pick(random, &["accuracy", "accuracy", "cost"])},
            "limits": pick(random, &[json!({}), json!({}), json!({"max_gpus": 8}), json!({"max_cost_per_hour": 30})]),
            "queueing": pick(random, &["per_replica", "per_replica", "shared"]),
            "stages": stages,
        });
        resolve(self.spec.clone(), &self.catalog)
    }

    pub fn rate_rps(&mut self) -> f64 {
        between(&mut self.random, 2.0, 600.0) / self.slowness
    }

    fn pin(&mut self) -> Value {
        let random = &mut self.random;
        let task = random.random_range(0..self.shape.tasks);
        let (field, value) = match random.random_range(0..4) {
            0 => ("replicas", json!(random.random_range(1..6))),
            1 => ("min_replicas", json!(random.random_range(1..6))),
            2 => ("model", json!(pick(random, &self.shape.variants_of(task)))),
            _ => ("hardware", json!(pick(random, &HARDWARE))),
        };
        json!([{"name": format!("s{task}"), field: value}])
    }

    fn report(&mut self, rate_rps: f64, window_s: f64) -> Observation {
        let count =
            Poisson::new(rate_rps * window_s).map_or(0.0, |counts| self.random.sample(counts));
        Observation {
            rate_rps: Some(count / window_s),
            window_s: Some(window_s),
            ..Observation::default()
        }
    }

    pub fn first_trouble(&mut self) -> Trouble {
        Trouble { rate_rps: self.rate_rps(), source: 0, lateness_s: 0.0 }
    }

    pub fn trouble_once(&mut self, trouble: &mut Trouble, rig: &mut Rig) {
        let Trouble { rate_rps, source, lateness_s } = trouble;
        rig.step_s = 10.0;
        match self.random.random_range(0..150) {
            0..4 => *rate_rps = self.rate_rps(),
            4 => *rate_rps = 0.0,
            5..7 => rig.pipeline = self.pipeline(),
            // One that breaks a limit or names what is not there is refused.
            7..9 => drop(rig.try_pins(between(&mut self.random, 30.0, 900.0), self.pin())),
            9 => *source += 1,
            10 => *lateness_s = pick(&mut self.random, &[0.0, 25.0, 400.0]),
            11..13 => rig.cluster.lose_pods(self.random.random_range(1..4)),
            13 => {
                rig.cluster.broken =
                    Some(pick(&mut self.random, &["small", "medium", "t0-v1", "t0-v2"]).to_owned())
            }
            14 => rig.cluster.quota = Some((pick(&mut self.random, &HARDWARE).to_owned(), 2)),
            15 => _ = rig.after(200.0, &Event::Tick),
            _ => {}
        }
        let observed_at = Some(moment(rig.now + rig.step_s - *lateness_s));
        rig.report(Observation {
            source: format!("edge-{source}"),
            observed_at,
            ..self.report(*rate_rps, 10.0)
        });
    }
}

/// Where the decision says that only the user can change a batch size, the plan keeps it too.
pub fn on_fixed_batches(pipeline: &Arc<Pipeline>, decision: &Decision) -> Problem {
    let mut problem = Problem::new(pipeline, 0.0);
    for reason in decision.reasons.iter().filter(|reason| reason.code == Code::BatchFixed) {
        let index = pipeline.stage_index(reason.stage.as_ref().unwrap()).unwrap();
        let pool = &decision.stages[index].pools[0];
        let can_run = |config: &Config| {
            config.hardware() != pool.hardware
                || pool.batches.get(config.model()) == Some(&config.batch)
        };
        problem.set_menu(index, pipeline.stages[index].menu.filtered(can_run).unwrap());
    }
    problem
}

/// Whether it was still for half an hour, at a cost near that of the best plan for the load with its headroom.
fn run(seed: u64, mixes: bool) -> Result<(), String> {
    let mut world = World::new(seed, mixes);
    let mut rig = Rig::of(world.pipeline());
    let mut trouble = world.first_trouble();
    for _ in 0..180 {
        world.trouble_once(&mut trouble, &mut rig);
        rig.follow();
    }
    (rig.cluster.broken, rig.cluster.quota, rig.step_s) = (None, None, 30.0);
    let rate_rps = world.rate_rps();
    let steady =
        Observation { rate_rps: Some(rate_rps), window_s: Some(30.0), ..Observation::default() };
    let (began_at, mut changes) = (rig.now, Vec::new());
    let account = |changes: &[Value]| {
        json!([world.spec, changes.last_chunk::<6>().map_or(changes, |last| last)])
    };
    // What was avoided comes back after an hour, and the trouble leaves the recent history.
    while rig.now < began_at + 9000.0 || rig.now < seconds(rig.decision().changed_at) + 1800.0 {
        let before = rig.state.sequence();
        if rig.live_with(steady.clone()).decision().sequence != before {
            changes.push(json!(rig.decision()));
        }
        if rig.now > began_at + 5.0 * 3600.0 {
            return Err(format!("it does not come to rest; {}", account(&changes)));
        }
    }
    let decision = rig.decision();
    let open = on_fixed_batches(&rig.pipeline, decision);
    let [plan, with_headroom] =
        [1.0, 1.3].map(|factor| planner::plan(&open.at_rate(factor * rate_rps)));
    // At the edge of a limit, a little headroom can need quite another plan.
    let has_room = with_headroom.feasible && with_headroom.accuracy == plan.accuracy;
    let one_replica = plan
        .stages
        .iter()
        .map(|stage| stage.cost_per_hour / f64::from(stage.all_replicas()))
        .fold(0.0, f64::max);
    // With no history, a standby may cost half as much as its main pool.
    let most = if decision.has_reason(Code::Standby) { 1.75 } else { 1.25 };
    let is_dear = decision.cost_per_hour > most * with_headroom.cost_per_hour + one_replica;
    let is_short = decision.health.short_rps > Some(0.03 * rate_rps);
    if has_room && (is_dear || is_short) {
        let planned = plan
            .stages
            .iter()
            .map(|stage| (&stage.model, &stage.hardware, stage.batch, stage.replicas));
        let (planned, cost) = (Vec::from_iter(planned), plan.cost_per_hour);
        return Err(format!(
            "at {rate_rps}, the plan is {planned:?} at {cost}; {}",
            account(&changes)
        ));
    }
    Ok(())
}

#[test]
fn the_check_never_fails_and_every_run_comes_to_rest_near_the_plan() {
    run_all(USUAL_RUNS, |seed| run(seed, false));
}

#[test]
fn so_it_is_with_stages_that_mix() {
    run_all(USUAL_MIXED_RUNS, |seed| run(seed, true));
}

pub fn run_all(usual_runs: u64, run: fn(u64) -> Result<(), String>) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (first, runs) = (setting("CLOSED_LOOP_FROM", 0), setting("CLOSED_LOOP_RUNS", usual_runs));
    let failures = on_all_cores(&Vec::from_iter(first..first + runs), |&seed| {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| run(seed))).unwrap_or(Err("it panicked".to_owned()));
        outcome.err().map(|failure| format!("seed {seed}: {failure}"))
    });
    let failures = Vec::from_iter(failures.into_iter().flatten());
    assert!(failures.is_empty(), "{} of {runs} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn a_trade_between_stages_is_not_blocked_for_good_by_replicas_that_fill_a_limit() {
    run(404, true).unwrap();
}
