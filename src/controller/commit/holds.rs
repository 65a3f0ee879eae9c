//! Replicas stay for a while after they were last needed.

use serde::{Deserialize, Serialize};

use crate::base::reason::SizeCause;
use crate::controller::moment;

/// Each has fewer replicas than the one before it, and ends no sooner.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holds(Vec<Hold>);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Hold {
    replicas: u32,
    until: f64,
    why: Why,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    Needed,
    Found,
    Backlog,
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, replicas: u32, until: f64, why: Why) {
        if self.0.iter().any(|hold| hold.replicas >= replicas && hold.until >= until) {
            return;
        }
        self.0.retain(|hold| hold.replicas > replicas || hold.until > until);
        let place = self.0.partition_point(|hold| hold.replicas > replicas);
        self.0.insert(place, Hold { replicas, until, why });
    }

    /// Ends those that are over. `paused_s` of the time that has passed does not count, but puts
    /// none off past `latest`.
    pub fn let_time_pass(&mut self, paused_s: f64, latest: f64, now: f64) {
        self.0
            .iter_mut()
            .for_each(|hold| hold.until = (hold.until + paused_s).min(latest.max(hold.until)));
        self.0.retain(|hold| hold.until > now);
    }

    pub fn cap(&mut self, most: u32) {
        for hold in std::mem::take(&mut self.0) {
            self.add(hold.replicas.min(most), hold.until, hold.why);
        }
    }

    pub fn replicas(&self) -> u32 {
        self.0.first().map_or(0, |hold| hold.replicas)
    }

    pub fn cause(&self) -> Option<SizeCause> {
        let hold = self.0.first()?;
        let until = moment(hold.until.ceil());
        Some(match hold.why {
            Why::Needed => SizeCause::NeededEarlier { until },
            Why::Found => SizeCause::FoundRunning { until },
            Why::Backlog => SizeCause::Backlog { until },
        })
    }
}
