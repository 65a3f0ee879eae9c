//! How much work a solve may do.

/// Work left, in nodes of the search tree, so that an answer never depends on the machine.
#[derive(Debug, Clone)]
pub struct SearchBudget {
    nodes: u64,
    /// A search stopped early, so its answer is the best found and no more.
    pub exhausted: bool,
    /// Whether a search that has found nothing when the budget ends still takes a rough look.
    pub(super) needs_an_answer: bool,
}

impl SearchBudget {
    /// About a millisecond: enough for everyday pipelines.
    pub fn quick() -> Self {
        Self { nodes: 40_000, exhausted: false, needs_an_answer: false }
    }

    /// Some tens of milliseconds, for decisions that cannot wait.
    pub fn live() -> Self {
        Self { nodes: 1_000_000, ..Self::full() }
    }

    /// That of `live`, down to a tenth of it for one of very many solves.
    pub fn one_of(solves: usize) -> Self {
        let live = Self::live();
        Self { nodes: (20 * live.nodes / solves as u64).clamp(live.nodes / 10, live.nodes), ..live }
    }

    /// About a second.
    pub fn full() -> Self {
        Self { nodes: 30_000_000, exhausted: false, needs_an_answer: true }
    }

    /// A prediction takes about as long as this many nodes.
    pub(super) const NODES_PER_PREDICTION: u64 = 15;

    /// One more than this exhausts it.
    pub(super) fn predictions_left(&self) -> u64 {
        self.nodes / Self::NODES_PER_PREDICTION
    }

    pub(super) fn is_spent(&self) -> bool {
        self.exhausted && self.nodes == 0
    }

    pub fn spend(&mut self, nodes: u64) {
        self.exhausted |= nodes > self.nodes;
        self.nodes = self.nodes.saturating_sub(nodes);
    }
}
