//! The index on disk: tantivy's files, packed into one that is written once.
//!
//!     "clickwit index 3\n" | tantivy's files | contents, as JSON | where the contents begin, as a u64
//!
//! So a rename replaces a whole index, a reader keeps the one that it mapped, and reading needs no lock and no right
//! to write. The file of an index that is added to holds none of tantivy's files, but names their folder.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tantivy::directory::error::{DeleteError, LockError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    Directory, DirectoryLock, FileHandle, Lock, MmapDirectory, OwnedBytes, WatchCallback, WatchHandle, WritePtr,
};

use super::column::Columns;
use crate::engine::watermark::{Fingerprint, Parity, Watermark};

pub(super) const NAME: &str = "clickwit.index";
const MAGIC: &str = "clickwit index ";
/// Goes up when an earlier release would misread a new index, because of its layout or of how its text is cut into words.
const FORMAT: u32 = 3;
/// The version of a followed index's schema, which is how tantivy is told to index each kind of column and the
/// follower's own fields. tantivy refuses to write to files of another schema, so any change to it raises this number,
/// and `clickwit follow` then builds a new index beside the old one. Searches must still read every earlier version.
///
/// Version 1 had postings for numbers, and held each row's hash as it is. Up to version 2, identical rows could share a
/// document.
pub(super) const SCHEMA: u32 = 3;
pub(super) const REBUILD: &str = "remove it, and build it again with `clickwit index` or `clickwit follow`";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Contents {
    /// A number that is different for each build, and for each commit that changes the documents.
    pub(super) build: u64,
    #[serde(flatten)]
    pub(super) columns: Columns,
    pub(super) files: BTreeMap<PathBuf, Range<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) live: Option<Live>,
}

/// The part of the contents that only an index of `clickwit follow` has.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Live {
    /// The name of the folder with tantivy's files.
    pub(super) segments: String,
    #[serde(default = "first_schema")]
    pub(super) schema: u32,
    pub(super) complete_until: SystemTime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) fingerprint: Option<Fingerprint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) parity: Option<Parity>,
}

impl Live {
    pub(super) fn watermark(&self) -> Watermark {
        let (fingerprint, parity) = (self.fingerprint.clone(), self.parity.clone());
        Watermark { until: self.complete_until, shards: 1, fingerprint, parity }
    }
}

/// A file that names no version of the schema has the first.
fn first_schema() -> u32 {
    1
}

/// The index file for `contents` that list no files.
pub(super) fn without_files(contents: &Contents) -> Result<Vec<u8>> {
    let head = format!("{MAGIC}{FORMAT}\n");
    Ok([head.as_bytes(), &serde_json::to_vec(contents)?, &(head.len() as u64).to_le_bytes()].concat())
}

/// Packs the tantivy index in the folder `segments` into the new file `path`, and waits until the disk has it.
pub(super) fn pack(segments: &Path, columns: Columns, path: &Path) -> Result<()> {
    let mut out = fs_err::File::create(path)?;
    writeln!(out, "{MAGIC}{FORMAT}")?;
    let mut files = BTreeMap::new();
    for entry in fs_err::read_dir(segments)? {
        let (entry, start) = (entry?, out.stream_position()? as usize);
        let len = io::copy(&mut fs_err::File::open(entry.path())?, &mut out)? as usize;
        files.insert(entry.file_name().into(), start..start + len);
    }
    let start = out.stream_position()?;
    let build = std::time::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
    out.write_all(&serde_json::to_vec(&Contents { build, columns, files, live: None })?)?;
    out.write_all(&start.to_le_bytes())?;
    Ok(out.sync_all()?)
}

/// A mapped index, which tantivy reads as if it were a folder.
#[derive(Clone, Debug)]
pub(super) struct Packed {
    bytes: OwnedBytes,
    pub(super) format: u32,
    pub(super) contents: Arc<Contents>,
}

impl Packed {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let remedy = "build it with `clickwit index`, or wait for the first copy of `clickwit follow`";
        ensure!(fs_err::exists(&path)?, "there is no index in {}: {remedy}", folder.display());
        let bytes = MmapDirectory::open(folder)?.open_read(Path::new(NAME))?.read_bytes()?;
        let damaged = || format!("{} is damaged: {REBUILD}", path.display());
        let format = format_of(&bytes).with_context(damaged)?;
        let (file, known) = (path.display(), 1..=FORMAT);
        ensure!(
            known.contains(&format),
            "{file} has format {format}, but this release reads up to {FORMAT}: {REBUILD}"
        );
        let contents = contents_of(&bytes).with_context(damaged)?;
        let schema = contents.live.as_ref().map_or(SCHEMA, |live| live.schema);
        ensure!(
            schema <= SCHEMA,
            "{file} has version {schema} of the schema, but this release reads up to {SCHEMA}: upgrade clickwit, or \
             {REBUILD}"
        );
        Ok(Self { bytes, format, contents: Arc::new(contents) })
    }

    fn file(&self, path: &Path) -> Result<OwnedBytes, OpenReadError> {
        let range = self.contents.files.get(path).ok_or_else(|| OpenReadError::FileDoesNotExist(path.to_owned()))?;
        Ok(self.bytes.slice(range.clone()))
    }
}

fn format_of(bytes: &[u8]) -> Option<u32> {
    let number = bytes.strip_prefix(MAGIC.as_bytes())?.split(|&byte| byte == b'\n').next()?;
    str::from_utf8(number).ok()?.parse().ok()
}

fn contents_of(bytes: &[u8]) -> Option<Contents> {
    let (rest, start) = bytes.split_last_chunk()?;
    let contents: Contents = serde_json::from_slice(rest.get(u64::from_le_bytes(*start) as usize..)?).ok()?;
    contents.files.values().all(|range| bytes.get(range.clone()).is_some()).then_some(contents)
}

fn read_only() -> io::Error {
    io::ErrorKind::ReadOnlyFilesystem.into()
}

impl Directory for Packed {
    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        Ok(Arc::new(self.file(path)?))
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        Ok(self.file(path)?.to_vec())
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        Ok(self.contents.files.contains_key(path))
    }

    fn acquire_lock(&self, _: &Lock) -> Result<DirectoryLock, LockError> {
        Ok(Box::new(()).into())
    }

    fn watch(&self, _: WatchCallback) -> tantivy::Result<WatchHandle> {
        Ok(WatchHandle::empty())
    }

    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        Err(OpenWriteError::wrap_io_error(read_only(), path.to_owned()))
    }

    fn atomic_write(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(read_only())
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        Err(DeleteError::IoError { io_error: Arc::new(read_only()), filepath: path.to_owned() })
    }

    fn sync_directory(&self) -> io::Result<()> {
        Err(read_only())
    }
}
