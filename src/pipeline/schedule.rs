//! Peaks that the user announces.

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{RATE_RPS, check_name, check_range};
use crate::base::error::{Error, Result};

const MAX_PEAKS: usize = 100;
const LONGEST_PEAK_S: f64 = 31.0 * 86_400.0;

/// A load to be ready for: at each time of a `cron`, or once `at` a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "cron": "0 9 * * 1-5", "timezone": "Europe/Paris", "duration_s": 600, "rate_rps": 900
}))]
pub struct ScheduledPeak {
    /// Minute, hour, day of the month, month and day of the week.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The IANA name of the zone that `cron` is in: by default UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<DateTime<Utc>>,
    pub duration_s: f64,
    /// The whole load at the entry, and not what the peak adds to it.
    pub rate_rps: f64,
}

#[derive(Debug)]
enum Starts {
    Once(DateTime<Utc>),
    Recurring(Box<Cron>, Tz),
}

#[derive(Debug)]
struct Peak {
    starts: Starts,
    duration: TimeDelta,
    rate_rps: f64,
}

#[derive(Debug, Default)]
pub struct Schedule(Vec<Peak>);

impl Schedule {
    pub fn new(peaks: &[ScheduledPeak]) -> Result<Self> {
        if peaks.len() > MAX_PEAKS {
            return Err(Error::field("schedule", format!("must list at most {MAX_PEAKS} peaks")));
        }
        let parse = |(index, peak): (usize, &ScheduledPeak)| {
            peak.parse().map_err(|error| error.within(format!("peak {} of `schedule`", index + 1)))
        };
        peaks.iter().enumerate().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The rate and the end of the highest peak that overlaps the time from `from` to `to`.
    pub fn highest(&self, from: DateTime<Utc>, to: DateTime<Utc>) -> Option<(f64, DateTime<Utc>)> {
        let overlapping = |peak: &Peak| {
            let start = peak.first_start_after(from - peak.duration)?;
            (start <= to).then_some((peak.rate_rps, start + peak.duration))
        };
        self.0.iter().filter_map(overlapping).max_by(|a, b| a.0.total_cmp(&b.0))
    }
}

impl Peak {
    fn first_start_after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match &self.starts {
            Starts::Once(at) => (*at > time).then_some(*at),
            Starts::Recurring(cron, zone) => {
                let next = cron.find_next_occurrence(&time.with_timezone(zone), false);
                next.ok().map(|start| start.to_utc())
            }
        }
    }
}

impl ScheduledPeak {
    fn parse(&self) -> Result<Peak> {
        check_range("duration_s", self.duration_s, 1.0..=LONGEST_PEAK_S)?;
        check_range("rate_rps", self.rate_rps, RATE_RPS)?;
        let starts = match (&self.cron, self.at, &self.timezone) {
            (Some(cron), None, zone) => {
                Starts::Recurring(Box::new(parse_cron(cron)?), parse_zone(zone.as_deref())?)
            }
            (None, Some(at), None) => Starts::Once(at),
            (None, Some(_), Some(_)) => {
                return Err(Error::field("timezone", "goes with `cron`; `at` has its own offset"));
            }
            _ => return Err(Error::field("cron", "or else `at` is required, and not both")),
        };
        let duration = TimeDelta::milliseconds((1000.0 * self.duration_s) as i64);
        Ok(Peak { starts, duration, rate_rps: self.rate_rps })
    }
}

fn parse_cron(text: &str) -> Result<Cron> {
    check_name("cron", text)?;
    // Tools disagree on whether a sixth field is seconds or years.
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    let cron = parser.sloppy_ranges(true).build().parse(text).map_err(|error| {
        Error::field("cron", format!("must be five fields, like `0 9 * * 1-5`: {error}"))
    })?;
    match cron.find_next_occurrence(&DateTime::UNIX_EPOCH, false) {
        Ok(_) => Ok(cron),
        Err(_) => Err(Error::field("cron", "names a date that never comes")),
    }
}

fn parse_zone(name: Option<&str>) -> Result<Tz> {
    let name = name.unwrap_or("UTC");
    name.parse().map_err(|_| {
        Error::field("timezone", format!("is `{name:.60}`, not an IANA name like `Europe/Paris`"))
    })
}
