//! Which rows count after files are edited and sent again.

use trimtab::catalog::Measurement;
use trimtab::snapshot::{Edit, Snapshot, Upload};

use crate::world::run;

/// Uploads like `f: 1 4=21`, of a file's name and batch sizes, whose latency is 20 unless it is
/// given. Returns what counts at the end, and whether the last upload was told of doubtful rows.
fn after(uploads: &[&str]) -> (String, bool) {
    let (mut snapshot, mut was_told) = (Snapshot::default(), false);
    for upload in uploads {
        let (name, rows) = upload.split_once(':').map_or((None, *upload), |(n, r)| (Some(n), r));
        let row = |row: &str| {
            let (batch, ms) = row.split_once('=').unwrap_or((row, "20"));
            let run = run("m", "h", batch.parse().unwrap(), ms.parse().unwrap());
            Measurement { file: name.map(Into::into), ..run }
        };
        let mut runs = Upload::new(rows.split_whitespace().map(row).collect(), Vec::new()).unwrap();
        runs.files = Some(Vec::from_iter(name.map(str::to_owned)));
        let mut edit = Edit::new(&snapshot);
        edit.upload(&runs, false, &mut Vec::new()).unwrap();
        was_told = edit.notes.iter().any(|note| note.contains("still count"));
        snapshot = edit.finish().0;
    }
    let show = |run: &Measurement| match run.latency_ms.unwrap() {
        20.0 => run.batch.to_string(),
        ms => format!("{}={ms}", run.batch),
    };
    let current = snapshot.catalog.series.values().flat_map(|series| series.current());
    (Vec::from_iter(current.map(show)).join(" "), was_told)
}

#[test]
fn a_files_present_content_is_what_counts() {
    let cases: [(&[&str], &str); 7] = [
        (&["f: 1 4 8", "f: 1 4"], "1 4"),
        (&["f: 1 4", "f: 1=21 2"], "1=21 2"),
        (&["f: 1 4", "g: 2 4=22", "g: 2"], "1 2 4"),
        (&["f: 1 4=99", "g: 2 4", "f: 1", "g: 2"], "1 2"),
        (&["1 4 8", "f: 1 4 8", "f: 1 4"], "1 4"),
        (&["f: 1 4", "1 4 2", "f: 1"], "1 2"),
        (&["1", "1 8", "1"], "1"),
    ];
    for (uploads, expected) in cases {
        assert_eq!(after(uploads), (expected.to_owned(), false), "{uploads:?}");
    }
}

#[test]
fn rows_that_may_be_wanted_stay_and_the_user_is_told() {
    let cases: [(&[&str], &str); 8] = [
        (&["f: 1", "f: 2"], "1 2"),
        (&["f: 1", "f:"], "1"),
        (&["f: 1 4", "renamed: 1"], "1 4"),
        (&["f: 1 4", "g: 2 4", "g: 2"], "1 2 4"),
        (&["1 4", "1"], "1 4"),
        (&["1", "4", "1 4 8", "1"], "1 4 8"),
        (&["1 4", "1 4=21", "1"], "1 4=21"),
        (&["16=50", "1", "1 16=22", "1"], "1 16=22"),
    ];
    for (uploads, expected) in cases {
        assert_eq!(after(uploads), (expected.to_owned(), true), "{uploads:?}");
    }
}
