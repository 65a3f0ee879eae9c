//! Loads over time, in the files that people have.

use trimtab::formats::trace::{self, Options, RowsAre};

fn counts_with(csv: &str, options: Options) -> Result<Vec<u32>, String> {
    trace::read(csv, options).map(|read| read.0.counts).map_err(|error| error.message)
}

fn counts(csv: &str) -> Result<Vec<u32>, String> {
    counts_with(csv, Options::default())
}

#[track_caller]
fn refused(csv: &str, cause: &str) {
    let message = counts(csv).unwrap_err();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_trace_reads_the_same_as_counts_or_as_timestamps() {
    for csv in [
        "requests\n2\n0\n1\n",
        "Load\n\nT_S;Count\n12;1\n10;2\n11;0\nTotal;3\n",
        "timestamp\n2026-03-01 10:00:02.5\n2026-03-01 10:00:00.1\n2026-03-01T10:00:00.9Z\n",
        "time,path,status\n1772359200100,/a,200\n1772359200900,/b,200\n1772359202000,/a,500\n",
    ] {
        assert_eq!(counts(csv), Ok(vec![2, 0, 1]), "{csv}");
    }
    assert_eq!(counts("t_s,requests\n0,4\n2,6\n"), Ok(vec![2, 2, 3, 3]));
}

#[test]
fn what_has_two_readings_is_refused_with_its_cause() {
    refused("t_s,requests\n0,1\n1,1\n2,1\n9,1\n", "line 5");
    refused("timestamp\n46095.4166\n46095.4167\n", "day numbers");
    refused("t_s,value\n0,5\n", "`value`");
    refused("t_s,a,b\n0,5,6\n15,5,6\n30,5,6\n", "`a`, `b`");
    refused("t_s,requests,qps\n0,6000,5\n60,6000,5\n", "`qps`");
    refused("minute,rps\n0,5\n1,5\n", "`minute`");
}

#[test]
fn series_add_up_alike_from_columns_and_from_rows() {
    let all = Options { series: Some("*"), rows_are: Some(RowsAre::Counts), ..Options::default() };
    let wide = "t_s,a,b\n0,1,10\n1,2,20\n";
    let long = "t_s,pod,requests\n0,a,1\n1,a,2\n1,b,20\n0,b,10\n";
    for csv in [wide, long] {
        assert_eq!(counts_with(csv, all), Ok(vec![11, 22]), "{csv}");
        assert_eq!(counts_with(csv, Options { series: Some("b"), ..all }), Ok(vec![10, 20]));
    }
}

#[test]
fn a_missing_rate_is_bridged_whether_its_cell_or_its_row_is_missing() {
    let whole = counts("t_s,rps\n0,100\n10,200\n20,300\n30,400\n40,400\n");
    assert!(whole.is_ok());
    for middle in ["", "20,\n", "20,NaN\n"] {
        assert_eq!(counts(&format!("t_s,rps\n0,100\n10,200\n{middle}30,400\n40,400\n")), whole);
    }
}

fn rows(header: &str, count: u32, row: impl Fn(u32) -> String) -> String {
    (0..count).fold(header.to_owned(), |csv, number| format!("{csv}\n{}", row(number)))
}

#[test]
fn gaps_that_are_each_a_little_off_do_not_move_the_later_rows() {
    let as_history = Options { keeps_gaps: true, ..Options::default() };
    let read = |at_s: fn(u32) -> u32| {
        trace::read_load(&rows("t_s,rps", 1441, |row| format!("{},5", at_s(row))), as_history)
    };
    assert_eq!(read(|row| 60 * row + row % 3).unwrap().0.step_s, 60.0);
    let slower_later = read(|row| 60 * row + 2 * row.saturating_sub(720));
    assert!(slower_later.err().unwrap().message.contains("not evenly spaced"));
}

#[test]
fn grafanas_thousandths_are_read() {
    assert_eq!(counts("t_s,rps\n0,5000 mreq/s\n9,1\n"), counts("t_s,rps\n0,5\n9,1\n"));
}

#[test]
fn series_that_were_sampled_at_different_moments_are_not_taken_for_one() {
    let in_turn = |name, apart_s| {
        rows(&format!("t_s,service,{name}"), 20, |row| {
            format!("{},{},10", row / 2 * 60 + row % 2 * apart_s, ["a", "b"][row as usize % 2])
        })
    };
    refused(&in_turn("value", 7), "`value`");
    refused(&in_turn("qps", 30), "`service` has 2 series");
    refused(&rows("t_s,api,web", 20, |row| format!("{},10,30", 15 * row + row % 3)), "`api`");
    let phases = rows("t_s,phase,requests", 8, |row| format!("{row},phase-{},5", row / 4));
    assert_eq!(counts(&phases), Ok(vec![5; 8]));
}

#[test]
fn a_cells_unit_counts() {
    let rates = Options { rows_are: Some(RowsAre::Rates), ..Options::default() };
    let plain = counts("t_s,rps\n0,1200\n1,10\n2,10\n");
    assert_eq!(counts_with("Time,{}\n0,1.20K req/s\n1,600 req/m\n2,10\n", rates), plain);
    refused("Time,Requests\n0,20 req/s\n", "is a rate");
    assert!(counts_with("t_s,Requests per minute\n0,600\n", rates).unwrap_err().contains("minute"));
}

#[test]
fn a_total_is_not_added_to_its_parts() {
    let all = Options { series: Some("*"), rows_are: Some(RowsAre::Counts), ..Options::default() };
    for csv in ["t_s,a,b,Total\n0,1,2,3\n", "t_s,pod,value\n0,a,1\n0,b,2\n0,Total,3\n"] {
        assert!(counts_with(csv, all).unwrap_err().contains("sum up"), "{csv}");
    }
    assert_eq!(counts_with("t_s,/,/predict\n0,1,2\n", all), Ok(vec![3]));
    assert_eq!(counts_with("Series;Time;Value\na;0;1\nb;0;2\n", all), Ok(vec![3]));
}

#[test]
fn a_log_counts_each_chosen_request_once() {
    let k6 = "metric_name,timestamp,metric_value\nhttp_reqs,5,1\nhttp_req_duration,5,80\nvus,6,3\n";
    assert_eq!(counts(k6), Ok(vec![1]));
    let log = Options { rows_are: Some(RowsAre::Requests), ..Options::default() };
    let only =
        |name| counts_with("t_s,label\n0.1,a\n0.2,b\n", Options { series: Some(name), ..log });
    assert_eq!(only("b"), Ok(vec![1]));
    assert!(only("c").unwrap_err().contains("`c`"));
    let in_minutes = rows("timestamp", 240, |row| format!("2026-03-01 10:0{}", row / 120));
    assert_eq!(counts(&in_minutes), Ok(vec![2; 120]));
}
