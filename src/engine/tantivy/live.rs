//! An index that is added to while it is searched.
//!
//! tantivy's files lie in a folder that is named after the columns and the version of the schema. The index file beside
//! it names that folder, and says how current it is. The file is replaced after each commit and never before, so it
//! promises no more than the folder holds. When the columns or the schema change, searches stay on the old folder until
//! the new one is complete.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tantivy::indexer::{LogMergePolicy, UserOperation};
use tantivy::query::Query;
use tantivy::schema::{Field, NumericOptions};
use tantivy::store::Compressor;
use tantivy::{Index, IndexSettings, IndexWriter, Searcher, TantivyDocument};
use twox_hash::XxHash3_64;

use super::column::Columns;
use super::directory::{self, Shared};
use super::file::{self, Contents, Live, Packed, SCHEMA};
use super::purge::Purge;
use super::queue::{Queue, Queued};
use super::vocabulary;
use crate::engine::watermark::Watermark;
use crate::engine::writer::{Fatal, Generation};
use crate::schema::Kind;

const FOLDER_PREFIX: &str = "clickwit.segments-";
const WRITER_MEMORY: usize = 200 << 20;
const MAX_THREADS: usize = 4;
/// Larger segments would cost the follower more, and a search could skip or remember less of a window of time.
const MAX_MERGED_DOCUMENTS: usize = 200_000;

/// What is committed together with the documents.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Payload {
    /// The time of the last commit that changed the documents, in nanoseconds.
    pub(super) build: u64,
    /// The follower's notes by shard, as JSON.
    note: String,
    /// The time of the earliest removal of a document whose values may still be on the disk.
    #[serde(default)]
    removed_since: Option<SystemTime>,
}

impl Payload {
    fn of(index: &Index) -> Result<Option<Self>> {
        Ok(index.load_metas()?.payload.map(|payload| serde_json::from_str(&payload)).transpose()?)
    }

    pub(super) fn notes(&self) -> Result<BTreeMap<u32, String>> {
        Ok(if self.note.is_empty() { BTreeMap::new() } else { serde_json::from_str(&self.note)? })
    }
}

/// The contents of the index file in `folder`, which must be that of a followed index if there is one.
pub(super) fn served_contents(folder: &Path) -> Result<Option<Arc<Contents>>> {
    if !super::has_index(folder) {
        return Ok(None);
    }
    let built = format!(
        "{} holds an index that `clickwit index` built: remove it, or give the source another `path`",
        folder.display()
    );
    let contents = Packed::open(folder)?.contents;
    ensure!(contents.live.is_some(), Fatal(built));
    Ok(Some(contents))
}

/// What was committed last to the index that searches use.
pub(super) fn served_payload(folder: &Path) -> Result<Payload> {
    let contents = served_contents(folder)?;
    let Some(live) = contents.as_ref().and_then(|contents| contents.live.as_ref()) else {
        return Ok(Payload::default());
    };
    Ok(Payload::of(&Index::open(Shared::open(&folder.join(&live.segments))?)?)?.unwrap_or_default())
}

/// Whoever opens the served index or its successor must hold the folder's lock.
pub(super) struct LiveIndex {
    folder: PathBuf,
    which: Generation,
    segments: String,
    version: u32,
    columns: Columns,
    /// It is `None` only during `drop`, which needs to own it.
    writer: Option<IndexWriter<Queued>>,
    queue: Queue,
    committed: Payload,
    has_changes: bool,
    removed_since: Option<SystemTime>,
    purge: Purge,
    /// It is set once searches use this index.
    watermark: Option<Watermark>,
}

impl LiveIndex {
    /// Opens or creates an index for writing. `own` are further fields of unsigned integers, which no query can name.
    pub(super) fn open(
        folder: &Path,
        columns: Columns,
        own: &[(&str, NumericOptions)],
        which: Generation,
    ) -> Result<Self> {
        let served = served_contents(folder)?.filter(|_| which == Generation::Served);
        let live = served.as_ref().and_then(|contents| contents.live.as_ref());
        let (mut watermark, version) = (live.map(Live::watermark), live.map_or(SCHEMA, |live| live.schema));
        let segments = folder_name(version, &columns)?;
        ensure!(live.is_none_or(|live| live.segments == segments), "the index was made for other columns");

        let path = folder.join(&segments);
        fs_err::create_dir_all(&path)?;
        let mut schema = columns.schema();
        for (name, options) in own {
            schema.add_u64_field(name, options.clone());
        }
        // An index of an earlier version keeps its own schema.
        let files = Shared::open(&path)?;
        let index = if Index::exists(&files)? {
            Index::open(files)?
        } else {
            Index::create(files, schema.build(), settings())?
        };
        columns.register_analyzers(index.tokenizers());
        let committed = match Payload::of(&index)? {
            Some(payload) => payload,
            None => {
                // Someone removed the segments, so the index file must no longer say that the index is complete.
                if watermark.take().is_some() {
                    fs_err::remove_file(folder.join(file::NAME))?;
                    fs_err::remove_dir_all(&path)?;
                    return Self::open(folder, columns, own, which);
                }
                Payload::default()
            }
        };
        // An earlier release did not record its removals.
        let has_removals = index.searchable_segment_metas()?.iter().any(|segment| segment.has_deletes());
        let removed_since = committed.removed_since.or(has_removals.then(SystemTime::now));
        let threads = crate::parallel::cores().min(MAX_THREADS);
        let writer = index.writer_with_num_threads(threads, WRITER_MEMORY)?;
        writer.set_merge_policy(Box::new(merge_policy()));
        // This frees the space that a writer took before it failed.
        writer.garbage_collect_files().wait()?;
        let (folder, writer) = (folder.to_owned(), Some(writer));
        // A commit that failed may have left changes under the old build number, so the first one takes a new number.
        Ok(Self {
            folder,
            which,
            segments,
            version,
            columns,
            writer,
            queue: Queue::default(),
            committed,
            has_changes: true,
            removed_since,
            purge: Purge::default(),
            watermark,
        })
    }

    fn writer(&self) -> &IndexWriter<Queued> {
        self.writer.as_ref().expect("the index is not dropped")
    }

    /// One of the fields that were given as `own`.
    pub(super) fn field(&self, name: &str) -> Result<Field> {
        Ok(self.writer().index().schema().get_field(name)?)
    }

    /// The version of the schema.
    pub(super) fn version(&self) -> u32 {
        self.version
    }

    /// The notes of the last commit.
    pub(super) fn notes(&self) -> Result<BTreeMap<u32, String>> {
        self.committed.notes()
    }

    /// What has been committed.
    pub(super) fn searcher(&self) -> Result<Searcher> {
        directory::patiently(|| Shared::open(&self.folder.join(&self.segments))?.searcher())
    }

    /// `bytes` is about the size of `documents`.
    pub(super) fn add(&mut self, documents: Vec<TantivyDocument>, bytes: usize) -> Result<()> {
        let Some(last) = documents.len().checked_sub(1) else { return Ok(()) };
        self.has_changes = true;
        let share = self.queue.admit(bytes);
        let queued = documents.into_iter().enumerate().map(|(place, document)| {
            UserOperation::Add(Queued { document, _share: (place == last).then(|| share.clone()) })
        });
        if let Err(error) = self.writer().run(queued) {
            // This error says only that an indexing thread has ended. Joining the thread gives the cause.
            let failure = self.cannot_write();
            self.writer.as_mut().expect("the index is not dropped").prepare_commit().context(failure)?;
            return Err(error.into());
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, query: Box<dyn Query>) -> Result<()> {
        self.has_changes = true;
        self.removed_since.get_or_insert_with(SystemTime::now);
        self.writer().delete_query(query)?;
        Ok(())
    }

    /// See [`Writer::purge`](crate::engine::writer::Writer::purge). The next commit records how far it has got.
    pub(super) fn purge(&mut self, age: Duration, to_the_end: bool) -> Result<()> {
        let writer = self.writer.as_mut().expect("the index is not dropped");
        while self.purge.step(writer, &mut self.removed_since, age, to_the_end)? && to_the_end {}
        Ok(())
    }

    /// Makes the changes and `notes` last, all or none. With a `watermark`, searches learn of it.
    pub(super) fn commit(&mut self, notes: &BTreeMap<u32, String>, watermark: Option<Watermark>) -> Result<()> {
        let build = if self.has_changes { UNIX_EPOCH.elapsed()?.as_nanos() as u64 } else { self.committed.build };
        let payload = Payload { build, note: serde_json::to_string(notes)?, removed_since: self.removed_since };
        if payload != self.committed {
            let failure = self.cannot_write();
            let writer = self.writer.as_mut().expect("the index is not dropped");
            let mut commit = writer.prepare_commit().context(failure.clone())?;
            commit.set_payload(&serde_json::to_string(&payload)?);
            commit.commit().context(failure)?;
            // Otherwise a loss of power could keep the new index file, and undo the commit.
            fs_err::File::open(self.folder.join(&self.segments))?.sync_all()?;
            self.watermark.iter_mut().filter(|_| self.has_changes).for_each(Watermark::outdate);
            (self.committed, self.has_changes) = (payload, false);
            let texts = Vec::from_iter(self.columns.iter().filter(|own| own.kind == Kind::Text).map(|own| own.field));
            vocabulary::update(self.writer().index(), &self.folder.join(&self.segments), &texts)?;
        }
        let is_first = self.watermark.is_none();
        self.watermark = Watermark::next(self.watermark.take(), watermark).filter(|_| self.which != Generation::Next);
        self.publish()?;
        if is_first && self.watermark.is_some() { self.remove_older_segments() } else { Ok(()) }
    }

    /// See [`Writer::break_parity`](crate::engine::writer::Writer::break_parity).
    pub(super) fn break_parity(&mut self) -> Result<()> {
        if self.watermark.as_mut().is_some_and(Watermark::break_parity) { self.publish() } else { Ok(()) }
    }

    /// Replaces the index file, once there is a watermark to put into it.
    fn publish(&self) -> Result<()> {
        let Some(Watermark { until, fingerprint, parity, .. }) = self.watermark.clone() else { return Ok(()) };
        let (segments, build, columns) = (self.segments.clone(), self.committed.build, self.columns.clone());
        let live = Live { segments, schema: self.version, complete_until: until, fingerprint, parity };
        let contents = Contents { build, columns, files: Default::default(), live: Some(live) };
        Ok(directory::replace(&self.folder.join(file::NAME), &file::without_files(&contents)?)?)
    }

    fn remove_older_segments(&self) -> Result<()> {
        for entry in fs_err::read_dir(&self.folder)? {
            let name = entry?.file_name();
            if name.to_string_lossy().starts_with(FOLDER_PREFIX) && name != *self.segments {
                fs_err::remove_dir_all(self.folder.join(name))?;
            }
        }
        Ok(())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write the index in {}", self.folder.display())
    }
}

impl Drop for LiveIndex {
    fn drop(&mut self) {
        // No merge may outlast the lock. One that fails loses nothing.
        let _ = self.writer.take().map(IndexWriter::wait_merging_threads);
    }
}

/// The name of the folder for tantivy's files. The first version of the schema has no number in it.
pub(super) fn folder_name(schema: u32, columns: &Columns) -> Result<String> {
    let version = if schema == 1 { String::new() } else { format!("v{schema}-") };
    Ok(format!("{FOLDER_PREFIX}{version}{:016x}", XxHash3_64::oneshot(&serde_json::to_vec(columns)?)))
}

/// tantivy keeps 4 bytes for each document in its store, though nothing is stored. These settings shrink them the most.
fn settings() -> IndexSettings {
    IndexSettings {
        docstore_compression: Compressor::Zstd(Default::default()),
        docstore_blocksize: 2300,
        ..Default::default()
    }
}

/// Each search opens every segment, so small ones are merged early.
fn merge_policy() -> LogMergePolicy {
    let mut policy = LogMergePolicy::default();
    policy.set_min_num_segments(4);
    policy.set_max_docs_before_merge(MAX_MERGED_DOCUMENTS);
    policy.set_level_log_size(2.0);
    policy.set_del_docs_ratio_before_merge(0.2);
    policy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_of_the_schema_has_a_folder_of_its_own() {
        let columns = Columns::new([("id".to_owned(), Kind::Unsigned, None)]);
        let [first, second, third] = [1, 2, 3].map(|schema| folder_name(schema, &columns).unwrap());
        assert!(first != second && second != third && second.starts_with("clickwit.segments-v2-"));
    }
}
