//! Holding a query to the first entry that it was given.
//!
//! ClickHouse may ask the same question several times while it plans one query. A pin is a hard link to the entry,
//! named after the query, so it outlasts that entry's expiry and eviction. Pins lie in a folder for each period of
//! time, and a period's folder is removed when the next but one begins.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::{Cache, Entry, Key};

/// A pin lasts for at least this long, and at most twice as long.
const PERIOD: Duration = Duration::from_secs(10);

/// The names under which a query pins an entry.
pub(crate) struct PinNames<'a> {
    /// No other query has this name, but the views of one query may each have their own. Each use renews its pin.
    pub(crate) unique: &'a str,
    /// All views of the query have this name, but a later query may have it too. Its pin is never renewed.
    pub(crate) shared: Option<&'a str>,
}

impl Cache {
    /// The entry for `key` that the query has pinned.
    pub(crate) fn pinned(&self, names: &PinNames, key: &Key) -> Option<Entry> {
        let now = period();
        let paths = |name| [now.saturating_sub(1), now].map(|period| self.pin_path(period, name, key));
        let found = [names.unique].into_iter().chain(names.shared).flat_map(paths).find(|path| path.exists())?;
        let renewed = self.pin_path(now, names.unique, key);
        self.link(&found, &renewed, now);
        Entry::read(File::open(renewed).or_else(|_| File::open(found)).ok()?.into())
            .ok()
            .filter(|entry| entry.key() == key)
    }

    /// Pins the present entry for `key`, unless the query has pinned one already, and gives the pinned one.
    /// `None` if there is no entry, or the cache cannot be written.
    pub(crate) fn pin(&self, names: &PinNames, key: &Key) -> Option<Entry> {
        let (entry, now) = (self.entries_dir().join(key.file_name()), period());
        self.link(&entry, &self.pin_path(now, names.shared.unwrap_or(names.unique), key), now);
        self.pinned(names, key)
    }

    /// If this fails, the pin is not found afterwards.
    fn link(&self, entry: &Path, pin: &Path, now: u64) {
        if !std::fs::hard_link(entry, pin).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return;
        }
        for folder in std::fs::read_dir(self.root.join("pins")).into_iter().flatten().flatten() {
            let period = folder.file_name().to_str().and_then(|name| name.parse::<u64>().ok());
            if period.is_some_and(|period| period.abs_diff(now) > 1) {
                // One that stays is tried again in the next period.
                let _ = std::fs::remove_dir_all(folder.path());
            }
        }
        let folder = pin.parent().expect("a pin lies in the folder of its period");
        let _ = self.make_folder(folder).and_then(|()| std::fs::hard_link(entry, pin));
    }

    fn pin_path(&self, period: u64, name: &str, key: &Key) -> PathBuf {
        let name = twox_hash::XxHash3_128::oneshot((key.file_name() + name).as_bytes());
        self.root.join(format!("pins/{period}/{name:032x}"))
    }
}

fn period() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / PERIOD.as_secs()
}
