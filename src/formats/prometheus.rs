//! Replies of Prometheus's query API. Whatever is not a fresh, whole number of series is an error,
//! so that nothing doubtful reads as zero.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::base::error::{Error, Result};

/// A value older than this says nothing of the present.
pub const STALE_S: f64 = 120.0;
/// The error for a NaN.
pub const NOT_A_NUMBER: &str = "its value is NaN";

#[derive(Debug, Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics' word for a store that did not answer.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar((f64, String)),
    Matrix(Vec<Series>),
    String(serde::de::IgnoredAny),
}

#[derive(Debug, Deserialize)]
pub struct Series {
    #[serde(default)]
    pub metric: BTreeMap<String, String>,
    /// Absent for a native histogram.
    value: Option<(f64, String)>,
    /// Of a range query.
    #[serde(default)]
    pub values: Vec<(f64, String)>,
}

impl Reply {
    fn whole(self) -> Result<Option<Data>> {
        if let Some(error) = self.error {
            return Err(Error::invalid(format!("Prometheus refused it: {error:.300}")));
        }
        // PromQL's own warnings are advice on style. Others mean that a store did not answer.
        let warning = self.warnings.iter().find(|warning| !warning.starts_with("PromQL"));
        match warning.map(String::as_str).or(self.is_partial.then_some("a store did not answer")) {
            Some(cause) => Err(Error::invalid(format!("the reply is partial: {cause:.300}"))),
            None => Ok(self.data),
        }
    }
}

/// The series of an instant query.
pub fn series(reply: &[u8]) -> Result<Vec<Series>> {
    let reply: Reply = serde_json::from_slice(reply)
        .map_err(|_| Error::invalid("the reply is not that of a Prometheus query"))?;
    match reply.whole()? {
        Some(Data::Vector(series)) => Ok(series),
        Some(Data::Scalar(value)) => {
            Ok(vec![Series { metric: BTreeMap::new(), value: Some(value), values: Vec::new() }])
        }
        _ => Err(Error::invalid("it gives neither an instant vector nor a scalar")),
    }
}

/// The series of a range query.
pub fn range(reply: &str) -> Result<Vec<Series>> {
    match super::json::parse::<Reply>(reply)?.whole()? {
        Some(Data::Matrix(series)) => Ok(series),
        _ => Err(Error::invalid("the JSON is not a reply of /api/v1/query_range")),
    }
}

/// The value of the only series.
pub fn single(series: &[Series], now: f64) -> Result<f64> {
    match series {
        [] => Err(Error::invalid("it gives no series")),
        [only] => only.value(now),
        _ => Err(Error::invalid(format!("it gives {} series; wrap it in sum()", series.len()))),
    }
}

impl Series {
    /// Empty if it has none, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    pub fn value(&self, now: f64) -> Result<f64> {
        let Some((at, text)) = &self.value else {
            return Err(Error::invalid("it gives a histogram, not a number"));
        };
        if now - at > STALE_S {
            return Err(Error::invalid(format!("its value is {:.0} s old", now - at)));
        }
        let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
        value.ok_or_else(|| Error::invalid(format!("its value is {text:.30}")))
    }
}
