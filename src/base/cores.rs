//! Spreads work over the machine's cores.

use std::sync::{Mutex, PoisonError};
use std::thread::{available_parallelism, scope};

/// Maps `items`, keeping their order.
pub fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let cores = available_parallelism().map_or(1, usize::from);
    let shares = items.chunks(items.len().div_ceil(cores).max(1));
    let work_on = |share: &[T]| Vec::from_iter(share.iter().map(&work));
    scope(|scope| {
        let threads = Vec::from_iter(shares.map(|share| scope.spawn(|| work_on(share))));
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .flat_map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Each core takes the next item when it is free, which suits items of very unequal cost.
pub fn for_each_on_all_cores<T: Send>(items: Vec<T>, work: impl Fn(T) + Sync) {
    let cores = vec![(); available_parallelism().map_or(1, usize::from).min(items.len())];
    let items = Mutex::new(items.into_iter());
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    on_all_cores(&cores, |()| std::iter::from_fn(next).for_each(&work));
}
