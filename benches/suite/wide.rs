//! Plans for profiles of every shape: do they hold, and are they larger than they need be?

use trimtab::base::cancel::Cancel;
use trimtab::base::numbers::{mean, median};
use trimtab::pipeline::Allocation;
use trimtab::planner::{Plan, Problem, SearchBudget, StagePlan, solve};
use trimtab::simulator::simulate;

use crate::steady::SAMPLING_ALLOWANCE;
use crate::verdict;
use crate::with_progress;
use crate::world::wide::wide_problem;

/// Lower seeds served to fit the model and to find its faults. Move this on after using it so.
const FIRST_SEED: u64 = 2_000_000;
const MOST_ITEMS: f64 = 3e6;

struct Case {
    seed: u64,
    problem: Problem,
    planned: Vec<Allocation>,
}

impl Case {
    fn draw(seed: u64) -> Option<Self> {
        let problem = wide_problem(seed);
        let planned = solve(&problem, &mut SearchBudget::full()).allocations()?;
        Some(Self { seed, problem, planned })
    }

    fn simulated_ms(&self, allocations: &[Allocation], requests: f64) -> f64 {
        let (pipeline, rate_rps) = (self.problem.pipeline(), self.problem.rate_rps());
        let run = simulate(
            pipeline,
            allocations,
            rate_rps,
            requests as usize,
            self.seed,
            Cancel::never(),
        );
        run.unwrap().latency_ms
    }

    fn most_requests(&self) -> f64 {
        MOST_ITEMS / self.problem.pipeline().graph.items_per_request()
    }

    /// A thousand late requests, and three hundred times the SLO.
    fn usual_requests(&self) -> f64 {
        let slo = self.problem.slo();
        let requests = 1000.0 / slo.tail() + 0.3 * self.problem.rate_rps() * slo.limit_ms();
        requests.min(self.most_requests())
    }

    /// A close call deserves a longer look, whichever way it went.
    fn planned_ms(&self) -> f64 {
        let first_ms = self.simulated_ms(&self.planned, self.usual_requests());
        if first_ms < 0.97 * self.problem.slo().limit_ms() {
            return first_ms;
        }
        self.simulated_ms(&self.planned, 3.0 * self.most_requests())
    }

    /// The same configurations, each in turn with the fewest replicas that hold in simulation.
    fn sized_by_simulation(&self) -> Vec<Allocation> {
        let mut sized = self.planned.clone();
        for index in 0..sized.len() {
            let capacity_rps = sized[index].main.config.server.capacity_rps();
            let mut too_few = self.problem.workload(index).fewest_replicas(capacity_rps) - 1;
            let mut enough = sized[index].main.replicas;
            // The answer is usually just below the plan, so steps start small.
            let mut step = 1 + enough / 64;
            while enough > too_few + 1 + enough / 200 {
                let trial = enough.saturating_sub(step).max(u32::midpoint(too_few, enough));
                sized[index].main.replicas = trial;
                if self.simulated_ms(&sized, self.usual_requests()) <= self.problem.slo().limit_ms()
                {
                    (enough, step) = (trial, 3 * step);
                } else {
                    too_few = trial;
                }
            }
            sized[index].main.replicas = enough;
        }
        sized
    }
}

pub fn run(count: u64) -> bool {
    let cost = |stages: &[Allocation]| -> f64 {
        stages.iter().map(|stage| stage.resources().cost_per_hour).sum()
    };
    let (mut held, mut worst, mut errors, mut log_ratios) = (0, 0.0_f64, Vec::new(), Vec::new());
    let cases = Vec::from_iter((FIRST_SEED..).filter_map(Case::draw).take(count as usize));
    let results = with_progress(&cases, |case| (case.planned_ms(), case.sized_by_simulation()));
    for (case, (simulated_ms, sized)) in cases.iter().zip(results) {
        let plan = Plan::of(&case.problem, &case.planned);
        let slo_ms = case.problem.slo().limit_ms();
        worst = worst.max(simulated_ms / slo_ms);
        errors.push((plan.latency_ms.unwrap() / simulated_ms - 1.0).abs());
        log_ratios.push((cost(&case.planned) / cost(&sized)).ln());
        if simulated_ms <= SAMPLING_ALLOWANCE * slo_ms {
            held += 1;
            continue;
        }
        let (Plan { percentile, .. }, queueing) = (&plan, case.problem.queueing());
        println!(
            "  seed {}, {queueing:?}: p{percentile} of {simulated_ms:.1} ms against {slo_ms:.1}",
            case.seed
        );
        for StagePlan { replicas, batch, utilization, .. } in &plan.stages {
            println!("    {replicas} at batch {batch}, utilisation {utilization:.2}");
        }
    }
    let ratio = mean(log_ratios).unwrap().exp();
    println!("wide cases: {held} of {count} hold; the worst is at {worst:.3} of its SLO");
    println!("  median prediction error: {:.1}%", 100.0 * median(errors).unwrap());
    println!("  cost against sizing by simulation, geometric mean: {ratio:.3}");
    verdict("all wide plans hold, at a cost of 1.05", held == count && ratio <= 1.05)
}
