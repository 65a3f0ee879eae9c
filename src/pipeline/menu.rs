//! The configurations that a stage may choose from.

use std::ops::Deref;
use std::sync::Arc;

use super::Config;

/// Never empty. The search relies on those of one offer being in rising order of batch size.
#[derive(Debug, Clone)]
pub struct Menu(Arc<[Config]>);

impl Menu {
    /// None if there are no configurations.
    pub fn new(configs: impl IntoIterator<Item = Config>) -> Option<Self> {
        let configs: Arc<[Config]> = configs.into_iter().collect();
        (!configs.is_empty()).then_some(Self(configs))
    }

    pub fn only(config: Config) -> Self {
        Self(Arc::new([config]))
    }

    pub fn ending_with(others: impl Iterator<Item = Config>, last: Config) -> Self {
        Self(others.chain([last]).collect())
    }

    /// None if none is wanted.
    pub fn filtered(&self, wanted: impl Fn(&Config) -> bool) -> Option<Self> {
        Self::new(self.iter().filter(|config| wanted(config)).cloned())
    }

    pub fn map(&self, change: impl Fn(&Config) -> Config) -> Self {
        Self(self.iter().map(change).collect())
    }

    /// The batch sizes of each variant on each hardware.
    pub fn by_offer(&self) -> impl Iterator<Item = &[Config]> {
        self.chunk_by(|a, b| Arc::ptr_eq(&a.offer, &b.offer))
    }

    pub fn top_score(&self) -> f64 {
        self.iter().map(|config| config.offer.score).fold(f64::MIN, f64::max)
    }

    pub fn of(&self, model: &str, hardware: &str) -> impl Iterator<Item = &Config> {
        self.iter().filter(move |config| config.model() == model && config.hardware() == hardware)
    }
}

impl Deref for Menu {
    type Target = [Config];

    fn deref(&self) -> &[Config] {
        &self.0
    }
}
