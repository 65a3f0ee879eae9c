//! The sequences that are decoding. Both the one that ends first and the newest are quick to find.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::sequence::Sequence;

#[derive(Debug, Clone, Default)]
pub(super) struct Decoding {
    /// In order of admission, each with the step at which it ends. Neither end is a gap.
    places: VecDeque<Option<(u64, Sequence)>>,
    /// The number of the first place.
    first: u64,
    /// Last steps with their places. That of a preempted sequence stays until it reaches the top.
    ends: BinaryHeap<Reverse<(u64, u64)>>,
    count: usize,
}

impl Decoding {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn push(&mut self, last_step: u64, sequence: Sequence) {
        self.ends.push(Reverse((last_step, self.first + self.places.len() as u64)));
        self.places.push_back(Some((last_step, sequence)));
        self.count += 1;
    }

    /// The earliest of the last steps.
    pub fn next_end(&self) -> Option<u64> {
        self.ends.peek().map(|Reverse((last_step, _))| *last_step)
    }

    /// Takes one that has ended after so many `steps`.
    pub fn pop_ended(&mut self, steps: u64) -> Option<Sequence> {
        self.next_end().filter(|&last_step| last_step <= steps)?;
        let Reverse((_, place)) = self.ends.pop()?;
        self.take((place - self.first) as usize).map(|(_, sequence)| sequence)
    }

    pub fn pop_newest(&mut self) -> Option<(u64, Sequence)> {
        self.take(self.places.len().checked_sub(1)?)
    }

    fn take(&mut self, index: usize) -> Option<(u64, Sequence)> {
        let taken = self.places[index].take();
        self.count -= 1;
        while self.places.pop_back_if(|place| place.is_none()).is_some() {}
        while self.places.pop_front_if(|place| place.is_none()).is_some() {
            self.first += 1;
        }
        while self.ends.peek().is_some_and(|&Reverse(end)| !self.is_current(end)) {
            self.ends.pop();
        }
        taken
    }

    fn is_current(&self, (last_step, place): (u64, u64)) -> bool {
        let held = place.checked_sub(self.first).and_then(|index| self.places.get(index as usize));
        matches!(held, Some(Some((own, _))) if *own == last_step)
    }
}
