//! Notes of the bridges that have gone silent, so that a host's other processes do not wait for them too.
//!
//! A note that cannot be written or removed costs only time, so errors are ignored.

use std::path::PathBuf;

use super::Cache;

impl Cache {
    pub(crate) fn is_silent(&self, bridge: &str) -> bool {
        self.silence_note(bridge).exists()
    }

    pub(crate) fn note_silence(&self, bridge: &str) {
        let _ = self.open_or_create(&self.silence_note(bridge));
    }

    pub(crate) fn forget_silence(&self, bridge: &str) {
        let _ = std::fs::remove_file(self.silence_note(bridge));
    }

    fn silence_note(&self, bridge: &str) -> PathBuf {
        self.root.join(format!("silent-{:016x}", twox_hash::XxHash3_64::oneshot(bridge.as_bytes())))
    }
}
