use serde_json::{Value, json};
use trimtab::base::limits::{Limit, Limits};
use trimtab::base::resources::Resources;
use trimtab::catalog::Hardware;

use crate::world::gpu;

fn limits(limits: Value) -> Limits {
    serde_json::from_value(limits).unwrap()
}

fn one(name: &str, gpus: f64, cost_per_hour: f64) -> Resources {
    Hardware { gpus: Some(gpus), ..gpu(name, cost_per_hour) }.resources().unwrap()
}

#[test]
fn gpus_of_one_type_add_up_over_its_hardware() {
    let used = one("h100:tp4", 4.0, 8.0).times(2) + one("h100", 1.0, 2.0) + one("t4", 1.0, 1.0);
    assert!(used.fits_in(&limits(json!({"max_gpus": {"h100": 9, "t4": 1}}))));
    let tight = limits(json!({"max_gpus": {"h100": 8, "t4": 0}, "max_cost_per_hour": 18}));
    assert_eq!(used.binding_limits(&tight), [Limit::Cost, Limit::Gpus]);
}

#[test]
fn room_is_set_by_the_tightest_limit_on_what_a_replica_uses() {
    let (used, t4) = (one("h100", 1.0, 2.0).times(3), one("t4", 1.0, 0.1));
    let room = |terms| used.room_for(&t4, &limits(terms));
    assert_eq!(room(json!({"max_gpus": 10, "max_cost_per_hour": 6.3})), 3);
    assert_eq!(room(json!({"max_gpus": {"h100": 2, "t4": 5}})), 5);
    assert_eq!(room(json!({"max_gpus": 2})), 0);
}
