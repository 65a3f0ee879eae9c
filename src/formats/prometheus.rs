//! Replies of Prometheus's query API. Whatever is not a fresh, whole number of series is an error,
//! so that nothing doubtful reads as zero.

use std::collections::HashMap;

use serde::Deserialize;

use crate::error::{Error, Result};

/// A value older than this says nothing of the present.
pub const STALE_S: f64 = 120.0;

#[derive(Debug, Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar((f64, String)),
    Matrix(serde::de::IgnoredAny),
    String(serde::de::IgnoredAny),
}

#[derive(Debug, Deserialize)]
pub struct Series {
    #[serde(default)]
    pub metric: HashMap<String, String>,
    /// Absent for a native histogram.
    value: Option<(f64, String)>,
}

pub fn series(reply: &[u8]) -> Result<Vec<Series>> {
    let reply: Reply = serde_json::from_slice(reply)
        .map_err(|_| Error::invalid("the reply is not that of a Prometheus query"))?;
    if let Some(error) = reply.error {
        return Err(Error::invalid(format!("Prometheus refused it: {error:.300}")));
    }
    // PromQL's own warnings are advice on style. Others mean that a store did not answer.
    if let Some(warning) = reply.warnings.iter().find(|warning| !warning.starts_with("PromQL")) {
        return Err(Error::invalid(format!("the reply is partial: {warning:.300}")));
    }
    match reply.data {
        Some(Data::Vector(series)) => Ok(series),
        Some(Data::Scalar(value)) => {
            Ok(vec![Series { metric: HashMap::new(), value: Some(value) }])
        }
        _ => Err(Error::invalid("it gives neither an instant vector nor a scalar")),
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
