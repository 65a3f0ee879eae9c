//! The reply of Prometheus's `query_range`. Its values are rates unless the user says otherwise.

use super::series::{MAX_SERIES, Point, Series, add_up, choose};
use super::{Load, Options, RowsAre, TraceReading};
use crate::base::error::{Error, Result};
use crate::formats::{prometheus, promql};

/// Tells it from a replay's own JSON, which has no such field.
pub fn is_range_reply(text: &str) -> bool {
    text.contains(r#""status""#) || text.contains(r#""resultType""#)
}

pub fn read(text: &str, options: Options) -> Result<(Load, TraceReading)> {
    let rows_are = options.rows_are.unwrap_or(RowsAre::Rates);
    if rows_are == RowsAre::Requests {
        return Err(Error::field("rows_are", "must be `rates` or `counts` for a range query"));
    }
    let given = prometheus::range(text)?;
    if !(1..=MAX_SERIES).contains(&given.len()) {
        let count = given.len();
        return Err(Error::invalid(format!("the reply has {count} series, not 1 to {MAX_SERIES}")));
    }
    let all = given.iter().map(series_of).collect::<Result<_>>()?;
    let (load, reading) = add_up(choose(all, options.series, "the reply")?, rows_are, options)?;
    // Each value is of the time up to its timestamp.
    let load = Load { start_s: load.start_s - load.step_s, ..load };
    Ok((load, TraceReading { format: "prometheus", ..reading }))
}

fn series_of(given: &prometheus::Series) -> Result<Series> {
    // `rate` and `increase` drop the name, so one that is left is that of the counter itself.
    if let Some(name) = given.metric.get("__name__").filter(|name| promql::is_a_counter(name)) {
        return Err(Error::invalid(format!(
            "`{name}` is a running total; ask Prometheus for sum(rate({name}[2m]))"
        )));
    }
    let labels = Vec::from_iter(given.metric.values().map(String::as_str));
    let name = if labels.is_empty() { "value".to_owned() } else { labels.join(" ") };
    let point = |(at_s, text): &(f64, String)| {
        let value = text.parse().ok().filter(|value: &f64| value.is_finite())?;
        Some(Point { at_s: *at_s, value, line: None })
    };
    Ok(Series { name, points: given.values.iter().filter_map(point).collect() })
}
