//! Which benchmarks count, and how many may be stored.

use trimtab::base::error::Result;
use trimtab::catalog::{Benchmark, Load, Series};
use trimtab::snapshot::{Edit, Snapshot, Upload};

fn at_rate(rate_rps: f64, tpot_ms: f64) -> Benchmark {
    Benchmark {
        model: "m".into(),
        hardware: "h".into(),
        load: Load::Poisson,
        rate_rps: Some(rate_rps),
        prompt_tokens: Some(512.0),
        output_tokens: Some(64.0),
        tpot_mean_ms: Some(tpot_ms),
        ..Benchmark::default()
    }
}

fn limited(max_sequences: u32, tpot_ms: f64) -> Benchmark {
    Benchmark { max_sequences: Some(max_sequences), ..at_rate(5.0, tpot_ms) }
}

/// The TPOT of each run that counts, in rising order.
fn tpots(series: &Series) -> Vec<f64> {
    let mut all = Vec::from_iter(series.benchmarks().filter_map(|run| run.tpot_mean_ms));
    all.sort_by(f64::total_cmp);
    all
}

fn after(uploads: &[&[Benchmark]]) -> Vec<f64> {
    let mut series = Series::default();
    for (id, runs) in (1..).zip(uploads) {
        series.absorb(id, runs);
    }
    tpots(&series)
}

fn upload(snapshot: &Snapshot, runs: Vec<Benchmark>, file: Option<&str>) -> Result<Snapshot> {
    let marked = runs.into_iter().map(|run| Benchmark { file: file.map(Into::into), ..run });
    let mut upload = Upload::new(Vec::new(), marked.collect())?;
    upload.files = file.map(|file| vec![file.to_owned()]);
    let mut edit = Edit::new(snapshot);
    edit.upload(&upload, false, &mut Vec::new())?;
    Ok(edit.finish().0)
}

#[test]
fn repeats_all_count_until_a_newer_upload_runs_their_setting() {
    let first = [at_rate(5.0, 1.0), at_rate(5.1, 2.0), at_rate(8.0, 3.0)];
    assert_eq!(after(&[&first]), [1.0, 2.0, 3.0]);
    assert_eq!(after(&[&first, &[at_rate(4.9, 4.0)]]), [3.0, 4.0]);
    let longer = Benchmark { prompt_tokens: Some(1024.0), ..at_rate(5.0, 4.0) };
    assert_eq!(after(&[&first, &[longer]]), [1.0, 2.0, 3.0, 4.0]);
    let withdrawal = Benchmark { withdrawn: true, tpot_mean_ms: None, ..first[0].clone() };
    assert_eq!(after(&[&first, &[withdrawal]]), [3.0]);
}

#[test]
fn a_limit_that_only_one_run_states_does_not_tell_them_apart() {
    let unstated = [at_rate(5.0, 1.0)];
    assert_eq!(after(&[&unstated, &[limited(64, 2.0), limited(256, 3.0)]]), [2.0, 3.0]);
    let all = [at_rate(5.0, 1.0), limited(64, 2.0), limited(256, 3.0)];
    assert_eq!(after(&[&all, &[limited(64, 4.0)]]), [1.0, 3.0, 4.0]);
}

#[test]
fn the_same_runs_in_another_order_are_no_news() {
    let mut runs = [10.0, 10.0, 10.4, 10.8, 11.2].map(|rate| at_rate(rate, rate));
    let mut series = Series::default();
    assert!(series.absorb(1, &runs));
    runs.reverse();
    assert!(!series.absorb(2, &runs));
    assert_eq!(series.benchmarks().count(), 5);
}

#[test]
fn what_a_dropped_row_had_replaced_counts_again() {
    let versions = [
        ("f", vec![at_rate(5.0, 1.0)]),
        ("g", vec![at_rate(5.1, 2.0), at_rate(8.0, 3.0)]),
        ("g", vec![at_rate(8.0, 3.0)]),
    ];
    let apply = |snapshot, (file, runs)| upload(&snapshot, runs, Some(file)).unwrap();
    let snapshot = versions.into_iter().fold(Snapshot::default(), apply);
    assert_eq!(tpots(snapshot.catalog.series.values().next().unwrap()), [1.0, 3.0]);
}

#[test]
fn more_benchmarks_than_can_be_fitted_are_refused() {
    let empty = Snapshot::default();
    let refusal = |snapshot, runs| upload(snapshot, runs, None).unwrap_err().message;
    assert!(refusal(&empty, vec![at_rate(1.0, 9.0); 5001]).contains("at most 5000 benchmarks"));
    assert!(refusal(&empty, vec![at_rate(1.0, 9.0); 501]).contains("the limit is 500"));
    let of_model = |index: u32| Benchmark { model: format!("m{index}"), ..at_rate(1.0, 9.0) };
    assert!(refusal(&empty, (0..101).map(of_model).collect()).contains("at most 100 profiles"));

    // Filled in directly, which spares 2,000 fits.
    let mut full = Snapshot::default();
    for run in (0..2000).map(of_model) {
        let (key, mut series) = (trimtab::catalog::SeriesKey::of(&run), Series::default());
        series.absorb(1, &[run]);
        std::sync::Arc::make_mut(&mut full.catalog).series.insert(key, series.into());
    }
    assert!(refusal(&full, vec![of_model(2000)]).contains("profiles with benchmarks is 2000"));
}
