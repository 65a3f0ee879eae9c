//! The items of one request, as one queue sees them.

#[derive(Debug, Clone, Copy)]
pub struct Group {
    /// How many of its request's items stand in the same queue as a random item, itself included.
    pub together: f64,
    /// About how many queues a request's items reach. It is as slow as the slowest.
    pub queues_reached: f64,
    most: f64,
    /// The chance that two items of a request go to different queues.
    pub scatter: f64,
}

impl Group {
    pub fn new(mean_items: f64, queues: f64) -> Self {
        // An item is more likely to belong to a large request than to a small one.
        let fraction = mean_items.fract();
        let seen = mean_items + fraction * (1.0 - fraction) / mean_items;
        let together = 1.0 + (seen - 1.0) / queues;
        Self {
            together,
            queues_reached: seen / together,
            most: mean_items.ceil(),
            scatter: 1.0 - 1.0 / queues,
        }
    }

    /// The most items of one request in any one queue, exceeded with probability e^-rarity.
    pub fn largest_share(&self, rarity: f64) -> f64 {
        if self.most == 1.0 || self.scatter == 0.0 {
            return self.most;
        }
        let others = self.together - 1.0;
        let luck = (rarity + self.queues_reached.ln()) * self.scatter;
        let excess = 0.4 * (luck * others).sqrt() + 0.15 * luck * (4.0 * others).min(1.0);
        (self.together + excess).min(self.most)
    }
}
