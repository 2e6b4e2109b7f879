//! The file that holds an answer.
//!
//! ```text
//! sections   rows in RowBinary, each section at an odd offset
//! footer     JSON: the key, facts about the answer, and each section's position and checksum; or why the fill failed
//! tail       the footer's length and checksum, the stamp and its checksum, the magic: 6 x 8 bytes
//! ```
//!
//! Only the stamp is ever rewritten. Nothing is synced, so every byte that is used is under a checksum.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::Key;
use crate::rows::Rows;

const MAGIC: [u8; 8] = *b"clickwit";
/// A checksum is the sum of its blocks' hashes, so that it can be made as they arrive.
pub(super) const BLOCK: usize = 1 << 20;

/// When an answer was last known to be right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// What `ttl` counts from. It leaves out settled slices.
    pub(crate) checked: SystemTime,
    /// The same for the oldest of the searches that it is made of.
    pub(crate) oldest: SystemTime,
}

impl Stamp {
    pub(crate) fn now() -> Self {
        Self::at(SystemTime::now())
    }

    pub(crate) fn at(time: SystemTime) -> Self {
        Self { checked: time, oldest: time }
    }

    fn encode(self) -> [u64; 3] {
        let nanos = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let times = [nanos(self.checked), nanos(self.oldest)];
        [times[0], times[1], XxHash3_64::oneshot(bytemuck::bytes_of(&times))]
    }

    /// A stamp that is damaged, or caught while it is rewritten, reads as long expired.
    fn decode(words: [u64; 3]) -> Self {
        let [checked, oldest, _] = words.map(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos));
        let stamp = Self { checked, oldest };
        if stamp.encode() == words { stamp } else { Self { checked: UNIX_EPOCH, oldest: UNIX_EPOCH } }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub(crate) ids: u64,
    pub(crate) bytes: u64,
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { ids: self.ids + other.ids, bytes: self.bytes + other.bytes }
    }
}

/// What is known of an answer without reading it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// A hash of the answer for all shards. Two answers to one search with the same digest are the same.
    pub(crate) digest: u64,
    /// The answer for all shards, of which the entry may hold only one's.
    pub(crate) whole: Size,
    /// The engine's version of the searched range, if it held still during the search.
    pub(crate) version: Option<u64>,
    /// A slice that was searched so long after its end that no more documents are expected.
    pub(crate) settled: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Section {
    pub(super) offset: u64,
    pub(super) size: Size,
    pub(super) checksum: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Footer {
    Whole(Box<Contents>),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) key: Key,
    pub(super) meta: Meta,
    pub(super) sections: Vec<Section>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tail {
    footer_len: u64,
    footer_checksum: u64,
    stamp: [u64; 3],
    magic: [u8; 8],
}

impl Footer {
    /// The bytes that end a file.
    pub(super) fn encode(&self, stamp: Stamp) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("a footer is plain data");
        let (footer_len, footer_checksum) = (bytes.len() as u64, checksum(&bytes));
        let tail = Tail { footer_len, footer_checksum, stamp: stamp.encode(), magic: MAGIC };
        bytes.extend_from_slice(bytemuck::bytes_of(&tail));
        bytes
    }

    fn decode(file: &[u8]) -> Result<(Self, Stamp)> {
        let (body, tail) = file.split_last_chunk::<{ size_of::<Tail>() }>().context("it is cut short")?;
        let tail: Tail = bytemuck::pod_read_unaligned(tail);
        ensure!(tail.magic == MAGIC, "it is cut short");
        let start = (body.len() as u64).checked_sub(tail.footer_len).context("its footer is cut short")?;
        let footer = &body[start as usize..];
        ensure!(checksum(footer) == tail.footer_checksum, "its footer's checksum is wrong");
        Ok((serde_json::from_slice(footer)?, Stamp::decode(tail.stamp)))
    }
}

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    checksum_from(0, bytes)
}

/// The part of a checksum for `bytes`, which begin at the block `first`.
pub(super) fn checksum_from(first: usize, bytes: &[u8]) -> u64 {
    let hash = |(index, block)| XxHash3_64::oneshot_with_seed((first + index) as u64, block);
    bytes.chunks(BLOCK).enumerate().map(hash).fold(0, u64::wrapping_add)
}

/// Why a file is no entry.
#[derive(Debug)]
pub(crate) enum NoEntry {
    /// The system would not open or map it, which says nothing about its contents.
    Unreadable(std::io::Error),
    Damaged(anyhow::Error),
    /// It holds the message of a fill that failed.
    Failed(String),
}

/// A complete file, and its bytes.
#[derive(Clone)]
pub(super) struct Mapped {
    pub(super) file: Arc<File>,
    pub(super) map: Bytes,
}

impl Mapped {
    pub(super) fn new(file: Arc<File>) -> Result<Self, NoEntry> {
        // SAFETY: the file is complete and clickwit never shortens one or rewrites anything but the stamp, which is
        // copied out once. If something else cuts it meanwhile, SIGBUS ends this process, and so fails its query.
        let map = unsafe { memmap2::Mmap::map(&*file) }.map_err(NoEntry::Unreadable)?;
        Ok(Self { file, map: Bytes::from_owner(map) })
    }

    /// Reads the footer, and touches no section.
    pub(super) fn entry(self) -> Result<Entry, NoEntry> {
        match Footer::decode(&self.map).map_err(NoEntry::Damaged)? {
            (Footer::Whole(contents), stamp) => {
                Ok(Entry { file: self.file, map: self.map, contents: *contents, stamp })
            }
            (Footer::Failed(message), _) => Err(NoEntry::Failed(message)),
        }
    }
}

impl From<NoEntry> for anyhow::Error {
    fn from(cause: NoEntry) -> Self {
        match cause {
            NoEntry::Unreadable(error) => Self::new(error).context("it cannot be read"),
            NoEntry::Damaged(error) => error,
            NoEntry::Failed(message) => Self::msg(message),
        }
    }
}

pub(crate) struct Entry {
    file: Arc<File>,
    map: Bytes,
    contents: Contents,
    stamp: Stamp,
}

impl Entry {
    pub(super) fn read(file: Arc<File>) -> Result<Self, NoEntry> {
        Mapped::new(file)?.entry()
    }

    pub(crate) fn key(&self) -> &Key {
        &self.contents.key
    }

    pub(crate) fn meta(&self) -> Meta {
        self.contents.meta
    }

    pub(crate) fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// The ids in all of its sections.
    pub(crate) fn ids(&self) -> u64 {
        self.contents.sections.iter().map(|section| section.size.ids).sum()
    }

    /// The rows of `sections`, checked against their checksums.
    pub(crate) fn rows(&self, sections: Range<usize>) -> Result<Vec<Rows>> {
        let rows = |&Section { offset, size, checksum: expected }| {
            let range = offset as usize..offset.saturating_add(size.bytes) as usize;
            let bytes = self.map.get(range).context("a section is cut short")?;
            ensure!(checksum(bytes) == expected, "a section's checksum is wrong");
            Ok(Rows { bytes: self.map.slice_ref(bytes), count: size.ids, file: Some((self.file.clone(), offset)) })
        };
        self.contents.sections.get(sections).context("a section is missing")?.iter().map(rows).collect()
    }

    /// Marks the entry as just used.
    pub(crate) fn touch(&self) {
        touch(&self.file);
    }

    /// Rewrites the stamp, if `path` still names this entry. It does not count as a use.
    pub(super) fn restamp(&mut self, path: &Path, stamp: Stamp) -> Result<()> {
        self.stamp = stamp;
        let file = fs_err::OpenOptions::new().write(true).open(path)?.into_file();
        let (found, own) = (file.metadata()?, self.file.metadata()?);
        if found.ino() == own.ino() {
            let offset = self.map.len() - size_of::<Tail>() + std::mem::offset_of!(Tail, stamp);
            file.write_all_at(bytemuck::bytes_of(&stamp.encode()), offset as u64)?;
            // Only the owner may set a time; for others the entry just looks newer.
            let _ = file.set_modified(own.modified()?);
        }
        Ok(())
    }
}

pub(super) fn size_on_disk(file: &std::fs::Metadata) -> u64 {
    file.len().next_multiple_of(4096)
}

/// Sets the mtime to now, which write permission allows where setting a time of one's choice would not be.
pub(super) fn touch(file: &File) {
    use nix::sys::time::TimeSpec;
    // On a read-only cache nothing is evicted either.
    let _ = nix::sys::stat::futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW);
}
