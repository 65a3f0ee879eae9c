//! A load generator against one engine.

use std::collections::VecDeque;

use super::{Engine, Served, Setup, Tokens, Usage};

#[derive(Debug, Clone)]
pub struct Clients {
    /// Each request's lengths, and when it is due. In a closed loop, all are due at the start.
    pub requests: Vec<(f64, Tokens)>,
    /// A request that is due waits in the client while so many are in flight.
    pub most_in_flight: usize,
}

#[derive(Debug, Clone)]
pub struct Run {
    /// In the order in which they ended. An id is a position in `requests`.
    pub served: Vec<Served>,
    pub usage: Usage,
}

impl Clients {
    /// A client `in_process` sends its next request in time for the next step. One across a
    /// network does so once the answer has reached it.
    pub fn run(&self, setup: Setup, in_process: bool) -> Run {
        let mut engine = Engine::new(setup);
        engine.served.reserve(self.requests.len());
        let mut free_since =
            VecDeque::from(vec![0.0; self.most_in_flight.min(self.requests.len())]);
        let mut seen = 0;
        for (id, &(due, tokens)) in (0..).zip(&self.requests) {
            loop {
                let send_at = free_since.front().map_or(f64::INFINITY, |free| due.max(*free));
                if !engine.run_next(send_at) {
                    break;
                }
                for served in &engine.served[seen..] {
                    let free = if in_process { engine.free_at() } else { served.done };
                    free_since.push_back(free.max(free_since.back().copied().unwrap_or(0.0)));
                }
                seen = engine.served.len();
            }
            let free = free_since.pop_front().unwrap_or(due);
            engine.submit(id, due.max(free), tokens);
        }
        engine.advance(f64::INFINITY);
        Run { served: engine.served, usage: engine.usage }
    }
}
