//! Numbers and dates as people and spreadsheets write them.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Utc};

pub fn is_blank(cell: &str) -> bool {
    let spellings = ["", "-", "na", "n/a", "#n/a", "[n/a]", "null", "none"];
    cell.len() <= 5 && spellings.iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

/// The decimal mark that this cell proves, if it is a number that can be read only one way.
pub fn proven_decimal_mark(cell: &str) -> Option<char> {
    let last = cell.rfind(['.', ','])?;
    let mark = char::from(cell.as_bytes()[last]);
    let has_both = cell.contains('.') && cell.contains(',');
    let proves = has_both || !is_grouped(cell, mark);
    (proves && with_mark(cell, mark).is_some()).then_some(mark)
}

/// Reads a number. `file_mark` is asked only for a cell such as 1,234, which has two readings.
pub fn number(cell: &str, file_mark: impl FnOnce() -> Option<char>) -> Result<f64, &'static str> {
    let readings = match cell.contains(',') || is_grouped(cell, '.') {
        true => (with_mark(cell, '.'), with_mark(cell, ',')),
        false => (with_mark(cell, '.'), None),
    };
    match readings {
        (Some(point), Some(comma)) => match file_mark() {
            Some(',') => Ok(comma),
            Some(_) => Ok(point),
            None => Err("could have a decimal mark or a thousands separator; write it with no \
                         separator, or with a fourth decimal"),
        },
        (Some(value), None) | (None, Some(value)) => Ok(value),
        (None, None) => Err("is not a number"),
    }
}

fn with_mark(cell: &str, decimal_mark: char) -> Option<f64> {
    if decimal_mark == '.'
        && let Ok(value) = cell.parse::<f64>()
    {
        return value.is_finite().then_some(value);
    }
    let (whole, fraction) = cell.split_once(decimal_mark).unwrap_or((cell, "0"));
    let separators = [',', '.', ' ', '\'', '\u{a0}', '\u{202f}'];
    let digits = match separators.into_iter().find(|&separator| is_grouped(whole, separator)) {
        Some(separator) => whole.replace(separator, ""),
        None => whole.to_owned(),
    };
    format!("{digits}.{fraction}").parse().ok().filter(|value: &f64| value.is_finite())
}

/// Whether `text` is a whole number in groups of three, such as 12,345,678.
fn is_grouped(text: &str, separator: char) -> bool {
    let Some((first, rest)) = text.trim_start_matches('-').split_once(separator) else {
        return false;
    };
    let all_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let starts_well =
        (1..=3).contains(&first.len()) && all_digits(first) && !first.starts_with('0');
    starts_well && rest.split(separator).all(|group| group.len() == 3 && all_digits(group))
}

/// Reads a date, with or without a time. One with no zone is taken to be in `zone`.
pub fn moment(cell: &str, zone: FixedOffset) -> Result<DateTime<Utc>, &'static str> {
    if let Ok(zoned) =
        cell.parse::<DateTime<Utc>>().or(DateTime::parse_from_rfc2822(cell).map(|at| at.to_utc()))
    {
        return Ok(zoned);
    }
    if let Some(at) = cell.parse().ok().and_then(from_unix) {
        return Ok(at);
    }
    let formats = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d %B %Y",
        "%d-%B-%Y",
        "%B %d, %Y",
        "%d/%m/%Y",
        "%m/%d/%Y",
    ];
    let mut readings = formats.iter().filter_map(|format| with_format(cell, format));
    let first = readings.next().ok_or("is not a date; write it like 2026-03-01T14:30:00Z")?;
    match readings.all(|other| other == first) {
        true => first.checked_sub_offset(zone).map(|at| at.and_utc()).ok_or("is out of range"),
        false => Err("could have the day or the month first; write it like 2026-03-01"),
    }
}

/// Seconds or milliseconds since 1970. The two ranges do not overlap from 2001 to 2286.
fn from_unix(number: f64) -> Option<DateTime<Utc>> {
    let seconds =
        [number, number / 1e3].into_iter().find(|seconds| (1e9..1e10).contains(seconds))?;
    DateTime::from_timestamp_micros((seconds * 1e6).round() as i64)
}

fn with_format(cell: &str, format: &str) -> Option<NaiveDateTime> {
    let (date, rest) = NaiveDate::parse_and_remainder(cell, format).ok()?;
    // chrono would take 01/02/24 for the year 1 or the year 24.
    if chrono::Datelike::year(&date) < 1970 {
        return None;
    }
    let time = rest.trim_start_matches([' ', 'T', ',']);
    if time.is_empty() {
        return Some(date.into());
    }
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    formats
        .iter()
        .find_map(|format| NaiveTime::parse_from_str(time, format).ok())
        .map(|time| date.and_time(time))
}
