//! Holding a query to the first entry that it was given.
//!
//! ClickHouse may ask the same question several times while it plans one query. A pin is a hard link to the entry,
//! named after the query, so it outlasts that entry's expiry and eviction. Pins lie in a folder for each period of
//! time, and a period's folder is removed when the next but one begins.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use super::{Cache, Entry, Key};

/// A pin lasts for at least this long, and at most twice as long while queries go on.
const PERIOD: Duration = Duration::from_secs(120);

impl Cache {
    /// The entry for `key` that the query called `query_id` has pinned.
    pub(crate) fn pinned(&self, query_id: &str, key: &Key) -> Option<Entry> {
        let now = period();
        let file =
            [now.saturating_sub(1), now].into_iter().find_map(|at| File::open(self.pin_path(at, query_id, key)).ok());
        Entry::read(file?.into()).ok().filter(|entry| entry.key() == key)
    }

    /// Pins the present entry for `key`, unless the query has pinned one already, and gives the pinned one.
    /// `None` if there is no entry, or the cache cannot be written.
    pub(crate) fn pin(&self, query_id: &str, key: &Key) -> Option<Entry> {
        let now = period();
        let (entry, pin) = (self.entries_dir().join(key.file_name()), self.pin_path(now, query_id, key));
        if std::fs::hard_link(&entry, &pin).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.remove_pins(|period| period + 1 < now || period > now + 1);
            // If either fails, no pin is found below.
            let _ = self.make_folder(pin.parent()?).and_then(|()| std::fs::hard_link(&entry, &pin));
        }
        self.pinned(query_id, key)
    }

    /// Pins are small, and one that stays is tried again in the next period.
    fn remove_pins(&self, is_over: impl Fn(u64) -> bool) {
        for folder in std::fs::read_dir(self.root.join("pins")).into_iter().flatten().flatten() {
            if folder.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(&is_over) {
                let _ = std::fs::remove_dir_all(folder.path());
            }
        }
    }

    fn pin_path(&self, period: u64, query_id: &str, key: &Key) -> PathBuf {
        let name = twox_hash::XxHash3_128::oneshot((key.file_name() + query_id).as_bytes());
        self.root.join(format!("pins/{period}/{name:032x}"))
    }
}

fn period() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / PERIOD.as_secs()
}
