//! Feeds one reader, named by FUZZ_PARSER, whatever libFuzzer makes up. A reader may refuse its
//! input, but must not panic, and what it accepts must be valid.

#![no_main]

use std::sync::LazyLock;

use chrono::DateTime;
use rand::SeedableRng;
use trimtab::formats::import::{self, Format, Options};
use trimtab::formats::manifest::Manifest;
use trimtab::formats::{self, backup, benchmarks, prometheus, promql, records, trace};
use trimtab::simulator::Random;
use trimtab::snapshot::{Edit, Snapshot, Upload};
use trimtab::sources::kernels::{Key, ascend, autotvm};
use trimtab::sources::profiler::samples::{self, Samples};
use trimtab::sources::telemetry::{Readings, dcgm, nvidia_smi};

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_PARSER").expect("FUZZ_PARSER"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = formats::text(bytes) {
        read(&text);
    }
});

fn read(text: &str) {
    let named = |name: &str| Some(name.to_owned());
    let key = Key { hardware: named("h"), ..Key::default() };
    let analyzer = Options { hardware: named("h"), ..Options::default() };
    let at = DateTime::UNIX_EPOCH;
    match PARSER.as_str() {
        "records" => {
            drop((records::hardware(text), records::models(text)));
            measurements(text, Format::Trimtab, Options::default());
        }
        "perf_analyzer" => {
            measurements(
                text,
                Format::PerfAnalyzer,
                Options { model: named("m"), batch: Some(4), ..analyzer },
            );
        }
        "model_analyzer" => measurements(text, Format::ModelAnalyzer, analyzer),
        "splitwise" => measurements(text, Format::Splitwise, Options::default()),
        "benchmarks" | "vllm" | "sglang" | "guidellm" | "aiperf" | "inference_perf" => {
            load_generator(text);
        }
        "trace" => {
            let all = trace::Options {
                series: Some("*"),
                wants_lengths: true,
                ..trace::Options::default()
            };
            let as_rates = trace::Options { rows_are: Some(trace::RowsAre::Rates), ..all };
            drop([trace::Options::default(), all, as_rates].map(|given| trace::read(text, given)));
        }
        "ascend" => drop(ascend::read(text, &key)),
        "autotvm" => drop(autotvm::read(text, &key)),
        "dcgm" => dcgm::read(text, at).into_iter().for_each(check_readings),
        "nvidia_smi" => {
            let origin =
                nvidia_smi::Origin { host: Some("h"), at, utc_offset: "-05:00".parse().ok() };
            nvidia_smi::read(text, origin).into_iter().for_each(check_readings);
        }
        "prometheus" => {
            drop(promql::with_checks(text, true));
            let value = prometheus::series(text.as_bytes())
                .and_then(|all| prometheus::single(&all, 1000.0));
            assert!(value.into_iter().all(|value| value.is_finite() && value >= 0.0));
        }
        "sample_request" => drop(samples::read(text).and_then(|all| {
            let all = Vec::from_iter(all.into_iter().map(|inputs| (String::new(), inputs)));
            Samples::new(&all[0].1, &all)?.draw(3, &mut Random::seed_from_u64(0))?.request(3)
        })),
        "backup" => {
            let mut reader = backup::Reader::default();
            drop(
                text.lines().try_for_each(|line| reader.take(line).map(drop)).and(reader.finish()),
            );
        }
        "manifest" => {
            let pipelines = Manifest::from_yaml(text).into_iter().flat_map(|file| file.pipelines);
            pipelines.for_each(|pipeline| drop(pipeline.validate()));
        }
        other => panic!("there is no parser `{other}`"),
    }
}

/// A form feed separates files. What is read goes on to be fitted.
fn measurements(text: &str, format: Format, options: Options) {
    let files = Vec::from_iter(text.split('\x0c').map(|file| ("", file)));
    let Ok(parsed) = import::measurements(&files, &Options { format: Some(format), ..options })
    else {
        return;
    };
    let Ok(upload) = Upload::new(parsed.records, Vec::new()) else {
        return assert_eq!(format, Format::Trimtab);
    };
    let mut edit = Edit::new(&Snapshot::default());
    edit.upload(&upload, false, &mut Vec::new()).expect("a valid upload is stored");
    for profile in
        edit.snapshot.catalog.series.values().filter_map(|series| series.profile.as_ref())
    {
        let knots = profile.curve.knots();
        assert!(knots.iter().all(|knot| knot.1.latency_ms.is_finite() && knot.1.latency_ms > 0.0));
        assert!(knots.is_sorted_by(|a, b| a.1.latency_ms <= b.1.latency_ms));
    }
}

/// The format is told from the text, so the parser's name only chooses the seeds.
fn load_generator(text: &str) {
    let files = Vec::from_iter(text.split('\x0c').map(|file| ("", file)));
    let (model, hardware) = (Some("m".to_owned()), Some("h".to_owned()));
    if PARSER.as_str() == "benchmarks" {
        return drop(benchmarks::read(&files, &benchmarks::Options::default()));
    }
    let options = benchmarks::Options { model, hardware, ..benchmarks::Options::default() };
    for run in benchmarks::read(&files, &options).into_iter().flat_map(|parsed| parsed.records) {
        run.validate().expect("what a reader accepts is valid");
    }
}

fn check_readings(readings: Readings) {
    for ((gpu, _), values) in &readings.samples {
        assert!(readings.labels.contains_key(gpu) && !gpu.contains('\0'));
        assert!(values.iter().all(|(field, value)| value.is_finite() && !field.contains('\0')));
    }
}
