use rand::RngExt;
use trimtab::catalog::profile::Profile;
use trimtab::catalog::{Measurement, Series};

use crate::world::{between, run, seeded};

fn runs(points: &[(u32, f64)]) -> Vec<Measurement> {
    points.iter().map(|&(batch, ms)| run("m", "h", batch, ms)).collect()
}

fn fit(points: &[(u32, f64)]) -> Profile {
    Profile::fit(runs(points).iter()).unwrap()
}

fn latency(profile: &Profile, batch: u32) -> f64 {
    profile.point(batch).unwrap().latency_ms
}

#[test]
fn one_point_covers_only_itself() {
    let profile = fit(&[(4, 10.0)]);
    assert_eq!(profile.usual_batches(), [4]);
    assert_eq!((profile.fit.coefficients.constant, profile.fit.left_out_error_pct), (10.0, None));
    assert!(profile.point(2).is_err() && profile.point(5).is_err());
}

#[test]
fn two_points_give_their_line_wherever_they_start() {
    let profile = fit(&[(3, 11.0), (12, 29.0)]);
    let trend = profile.fit.coefficients;
    assert!(
        (trend.constant - 5.0).abs() < 1e-9
            && (trend.linear - 2.0).abs() < 1e-9
            && trend.quadratic == 0.0
    );
    assert_eq!(profile.usual_batches(), [3, 4, 8, 12]);
    assert_eq!((latency(&profile, 6), profile.is_measured(6)), (17.0, false));
}

#[test]
fn an_outlier_is_replaced_and_spoils_no_other_point() {
    for (at, wrong_ms) in [(0, 90.0), (2, 500.0), (3, 1.0), (4, 3.0)] {
        let mut points = [(1, 7.0), (2, 9.0), (4, 13.0), (8, 21.0), (16, 37.0)];
        let truth = points;
        points[at].1 = wrong_ms;
        let profile = fit(&points);
        assert_eq!(profile.fit.adjusted_batches, [points[at].0]);
        assert_eq!(profile.fit.outlier_batches, [points[at].0]);
        for (batch, ms) in &truth[1..] {
            assert!((latency(&profile, *batch) - ms).abs() < 1e-6, "outlier {at}, batch {batch}");
        }
    }
}

#[test]
fn any_measurements_give_a_positive_curve_that_never_falls() {
    for seed in 0..500 {
        let mut random = seeded(seed);
        let mut batch = 0;
        let mut point = |_| {
            batch += random.random_range(1..6);
            (batch, between(&mut random, 0.01, 1e4))
        };
        let points: Vec<_> = (0..=seed % 9).map(&mut point).collect();
        let profile = fit(&points);
        let curve: Vec<f64> = (points[0].0..=batch).map(|batch| latency(&profile, batch)).collect();
        assert!(
            curve[0] > 0.0 && curve.is_sorted() && profile.fit.coefficients.at(1.0).is_finite(),
            "seed {seed}"
        );
    }
}

#[test]
fn repeats_combine_by_their_median_and_the_newest_measured_upload_counts() {
    let mut series = Series::default();
    let current =
        |series: &Series| series.current().map(|run| run.latency_ms.unwrap()).collect::<Vec<_>>();
    assert!(series.absorb(1, &runs(&[(1, 5.0), (1, 90.0), (1, 6.0), (2, 8.0)])));
    assert!(!series.absorb(2, &runs(&[(2, 8.0), (1, 6.0), (1, 5.0), (1, 90.0)])));
    series.absorb(3, &runs(&[(2, 9.0)]));
    series.absorb(4, &[Measurement { estimated: true, ..run("m", "h", 1, 2.0) }]);
    assert_eq!(current(&series), [6.0, 9.0]);
}

#[test]
fn nothing_at_or_above_an_out_of_memory_batch_is_offered() {
    let mut all = runs(&[(1, 5.0), (4, 8.0), (8, 0.0), (16, 20.0)]);
    (all[2].latency_ms, all[2].error) = (None, Some("CUDA out of memory".into()));
    assert_eq!(Profile::fit(all.iter()).unwrap().usual_batches(), [1, 2, 4]);
    all[2].error = Some("no room in the timeout".into());
    assert_eq!(Profile::fit(all.iter()).unwrap().usual_batches(), [1, 2, 4, 16]);
}

#[test]
fn a_measured_throughput_overrides_batch_over_latency() {
    let overlapped = Measurement { throughput_rps: Some(1000.0), ..run("m", "h", 8, 20.0) };
    let point = Profile::fit([overlapped].iter()).unwrap().point(8).unwrap();
    assert_eq!((point.latency_ms, point.throughput_rps), (20.0, 1000.0));
}

#[test]
fn rounding_is_no_adjustment() {
    let demo = crate::world::demo();
    let mut profiles = demo.series.values().filter_map(|series| series.profile.as_ref());
    assert!(profiles.all(|profile| profile.fit.adjusted_batches.is_empty()));
}
