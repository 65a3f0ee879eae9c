//! Lets whoever waits for long work tell it to stop.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::error::{Error, Kind, Result};

#[derive(Debug, Default)]
pub struct Cancel(AtomicBool);

impl Cancel {
    /// For work that always runs to its end.
    pub fn never() -> &'static Self {
        static NEVER: Cancel = Cancel(AtomicBool::new(false));
        &NEVER
    }

    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Long work calls this between its steps.
    pub fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Error::new(Kind::Unavailable, "the work was cancelled")),
            false => Ok(()),
        }
    }
}
