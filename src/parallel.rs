//! Running jobs on a bounded number of threads.

use std::sync::{LazyLock, Mutex};

use anyhow::Result;

/// How many threads can run at once. Finding that out takes several files, so it is done once.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs `job` on each item, on up to `threads` threads, and gives the results in the items' order.
/// After an error no further job starts, and that first error is returned.
pub(crate) fn map<T: Send, R: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    job: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let items: Vec<T> = items.into_iter().collect();
    let threads = threads.min(items.len());
    let queue = Mutex::new(items.into_iter().enumerate());
    let done = Mutex::new(Ok(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some((place, item)) = next() {
            let result = job(item);
            let mut done = done.lock().unwrap();
            match (&mut *done, result) {
                (Ok(results), Ok(result)) => results.push((place, result)),
                (Ok(_), Err(error)) => *done = Err(error),
                (Err(_), _) => {}
            }
            if done.is_err() {
                queue.lock().unwrap().by_ref().for_each(drop);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(work);
        }
        work();
    });
    let mut results = done.into_inner().unwrap()?;
    results.sort_unstable_by_key(|(place, _)| *place);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
