//! How much one replica can carry, and how much of that its benchmarks cover.

use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;

use super::calibration::{self, Calibration};
use super::{Continuous, Key, MOST_UTILIZATION, Replica, arrivals, cached, steady};
use crate::base::bounds::{MAX_CLIENTS, MAX_REPLICAS};
use crate::catalog::engine_profile::MeanRequest;
use crate::serving::Workload;

static CAPACITIES: LazyLock<Cache<Key, Arc<Capacity>>> = LazyLock::new(|| Cache::new(8192));

#[derive(Debug)]
pub(super) struct Capacity {
    pub calibration: Arc<Calibration>,
    request: MeanRequest,
    pub saturation_rps: f64,
    /// For requests that come one by one.
    covered_rps: f64,
}

impl Continuous {
    pub(super) fn capacity(&self) -> &Capacity {
        let Replica { model, setup, key, capacity } = &*self.0;
        let work_out = || {
            let calibration = model.calibration(setup.limits.max_sequences);
            let sample = &model.traffic.sample;
            let saturation_rps = calibration.speed * steady::saturation_rps(*setup, sample);
            let request = MeanRequest::new(*setup, sample);
            let top_rps = MOST_UTILIZATION * saturation_rps;
            let covered_rps = request.covered_rps(&model.profile.covered, top_rps, 1.0);
            Capacity { calibration, request, saturation_rps, covered_rps }
        };
        capacity.get_or_init(|| cached(&CAPACITIES, key, work_out))
    }

    pub fn capacity_rps(&self) -> f64 {
        self.capacity().saturation_rps
    }

    pub(super) fn top_rps(&self) -> f64 {
        MOST_UTILIZATION * self.capacity_rps()
    }

    /// The most that each of so many replicas is planned for: what the benchmarks cover, short of
    /// saturation. The count matters as it spreads the items of a request that fans out.
    pub fn covered_rps(&self, replicas: u32, workload: &Workload) -> f64 {
        let Capacity { request, covered_rps, .. } = self.capacity();
        match arrivals::clump(1, replicas.max(1), workload) {
            _ if workload.extrapolates => self.top_rps(),
            1.0 => *covered_rps,
            clump => request.covered_rps(&self.0.model.profile.covered, self.top_rps(), clump),
        }
    }

    pub fn fewest_replicas(&self, workload: &Workload) -> u32 {
        let needed = |replicas| workload.replicas_at(self.covered_rps(replicas, workload));
        let (mut too_few, mut enough) = (0, MAX_REPLICAS);
        if workload.group == 1.0 || workload.items_rps == 0.0 || needed(enough) > enough {
            return needed(enough);
        }
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            match needed(middle) <= middle {
                true => enough = middle,
                false => too_few = middle,
            }
        }
        enough
    }

    /// Whether benchmarks at a higher load could let these replicas be planned for more.
    pub fn lacks_evidence(&self, replicas: u32, workload: &Workload) -> bool {
        self.covered_rps(replicas, workload) < self.top_rps()
    }

    /// The numbers of clients at which to run those benchmarks: the next step up from what is
    /// covered, and enough to saturate it. None that was run at these lengths is named again.
    pub fn clients_to_try(&self, replicas: u32, workload: &Workload) -> Vec<u32> {
        let clump = arrivals::clump(1, replicas.max(1), workload);
        let at = |rate_rps| self.capacity().request.footprint(rate_rps, clump).sequences;
        let tried = calibration::most_clients(&self.0.model);
        let step = |clients: f64| {
            (clients.ceil() as u32).max(tried + 1).next_power_of_two().min(MAX_CLIENTS)
        };
        let next = step(1.5 * at(self.covered_rps(replicas, workload)));
        let most = step(at(self.capacity_rps()));
        if next < most { vec![next, most] } else { vec![most] }
    }

    /// A step in which as many sequences decode as the limits allow.
    pub fn full_step_ms(&self) -> f64 {
        let full = self.capacity().request.footprint(f64::from(u32::MAX), 1.0);
        self.0.setup.times.decode_ms(full.sequences, full.kv_tokens)
    }
}
