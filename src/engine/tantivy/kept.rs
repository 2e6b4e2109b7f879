//! The followed indexes that this process searched last, which stay mapped for its next search.
//!
//! Mapping the files of a large index, and the page faults after that, cost far more than a search for a rare word.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use anyhow::Result;
use tantivy::Searcher;

use super::directory::Shared;

/// An index that is not searched for this long is closed, since a mapped file keeps its disk space after it is removed.
const IDLE: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Kept {
    files: Shared,
    /// The content of tantivy's `meta.json`, which lists the segments of a commit.
    commit: Vec<u8>,
    searcher: Searcher,
    used: Instant,
}

static KEPT: Mutex<BTreeMap<PathBuf, Kept>> = Mutex::new(BTreeMap::new());

/// The last commit of the index whose segments lie in `path`.
pub(super) fn searcher(path: &Path) -> Result<Searcher> {
    // It is read first, so the searcher is of this commit or of a later one.
    let commit = fs_err::read(path.join("meta.json"))?;
    let earlier = KEPT.lock().unwrap().get(path).cloned();
    let (files, searcher) = match earlier {
        Some(kept) if kept.commit == commit => (kept.files, kept.searcher),
        // While the earlier searcher lives, the new one shares the mappings of the segments that both have.
        Some(kept) => kept.files.searcher().map(|searcher| (kept.files, searcher))?,
        None => Shared::open(path).and_then(|files| Ok((files.clone(), files.searcher()?)))?,
    };
    let kept = Kept { files, commit, searcher: searcher.clone(), used: Instant::now() };
    KEPT.lock().unwrap().insert(path.to_owned(), kept);
    static CLOSER: Once = Once::new();
    CLOSER.call_once(|| drop(std::thread::spawn(close_idle)));
    Ok(searcher)
}

fn close_idle() {
    loop {
        std::thread::sleep(IDLE);
        KEPT.lock().unwrap().retain(|_, kept| kept.used.elapsed() < IDLE);
    }
}
