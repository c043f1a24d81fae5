//! Runs independent operations in parallel on all CPU cores. Results keep the input order.

use std::cell::Cell;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

thread_local! {
    /// Whether this thread is a worker of a parallel map. All cores are then busy, so a nested map
    /// runs sequentially.
    static IS_MAP_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Returns the number of available CPU cores. It is cached because the query reads several files.
pub fn get_core_count() -> usize {
    static CORE_COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    *CORE_COUNT
}

/// Spawns a scoped thread for `operation` and blocks until that thread has started.
///
/// Linux often queues a new thread behind its parent for a whole scheduler tick while another core
/// is idle. Blocking lets the new thread run, and the parent is then woken on the idle core.
pub fn spawn_on_idle_core<'scope, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    operation: impl FnOnce() -> R + Send + 'scope,
) -> ScopedJoinHandle<'scope, R> {
    let (start_sender, start_receiver) = mpsc::channel::<()>();
    let thread = scope.spawn(move || {
        drop(start_sender);
        operation()
    });
    let _ = start_receiver.recv();
    thread
}

/// Joins `thread` and returns its result. A panic is propagated to the caller.
pub fn join<R>(thread: ScopedJoinHandle<'_, R>) -> R {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Applies `operation` to each of `items` in parallel and returns the results in input order. Each
/// additional thread gets a clone of `state`.
pub fn map<'a, T: Sync, S: Clone + Send, R: Send>(
    items: &'a [T],
    state: &S,
    operation: impl Fn(&S, &'a T) -> R + Sync,
) -> Vec<R> {
    map_in_parallel(items, 1, state, operation)
}

/// Maps like [`map`], but uses at most one thread per four items to amortize thread startup.
pub fn map_cheap_items<'a, T: Sync, S: Clone + Send, R: Send>(
    items: &'a [T],
    state: &S,
    operation: impl Fn(&S, &'a T) -> R + Sync,
) -> Vec<R> {
    map_in_parallel(items, 4, state, operation)
}

fn map_in_parallel<'a, T: Sync, S: Clone + Send, R: Send>(
    items: &'a [T],
    min_items_per_thread: usize,
    state: &S,
    operation: impl Fn(&S, &'a T) -> R + Sync,
) -> Vec<R> {
    let max_thread_count = items.len() / min_items_per_thread;
    if max_thread_count < 2 || IS_MAP_WORKER.get() {
        return items.iter().map(|item| operation(state, item)).collect();
    }
    let thread_count = get_core_count().min(max_thread_count);
    let next_index = AtomicUsize::new(0);
    let run_worker = |state: &S| {
        IS_MAP_WORKER.set(true);
        let indices = std::iter::repeat_with(|| next_index.fetch_add(1, Ordering::Relaxed));
        let results = indices.map_while(|index| Some((index, operation(state, items.get(index)?))));
        let results = Vec::from_iter(results);
        IS_MAP_WORKER.set(false);
        results
    };
    let mut results = thread::scope(|scope| {
        let spawn_worker = |state: S| spawn_on_idle_core(scope, move || run_worker(&state));
        let workers: Vec<_> = (1..thread_count).map(|_| spawn_worker(state.clone())).collect();
        let mut results = run_worker(state);
        for worker in workers {
            results.extend(join(worker));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_map_spawns_no_thread() {
        let items = [(); 64];
        let get_thread_id = || thread::current().id();
        let yield_and_get_id = |_: &(), _: &()| {
            thread::yield_now();
            get_thread_id()
        };
        let ran_on_same_thread =
            map(&items, &(), |_, _| map(&items, &(), yield_and_get_id) == [get_thread_id(); 64]);
        assert_eq!(ran_on_same_thread, [true; 64]);
    }
}
