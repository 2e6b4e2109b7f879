//! An index that is added to while it is searched.
//!
//! tantivy's files lie in a folder that is named after the columns and the version of the schema. The index file beside
//! it names that folder, and says how current it is. The file is replaced after each commit and never before, so it
//! promises no more than the folder holds. When the columns or the schema change, searches stay on the old folder until
//! the new one is complete.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tantivy::indexer::{LogMergePolicy, UserOperation};
use tantivy::query::Query;
use tantivy::schema::{Field, NumericOptions};
use tantivy::{Index, IndexWriter, Searcher, TantivyDocument};
use twox_hash::XxHash3_64;

use super::column::Columns;
use super::directory::{self, Shared};
use super::file::{self, Contents, Live, Packed, SCHEMA};
use super::queue::{Queue, Queued};
use crate::engine::Settings;
use crate::engine::writer::Fatal;
use crate::query::Analysis;
use crate::schema::Kind;

const FOLDER_PREFIX: &str = "clickwit.segments-";
const WRITER_MEMORY: usize = 200 << 20;
const MAX_THREADS: usize = 4;
/// A search reads all its matches anyway, so merging segments above this size would cost more than it saves.
const MAX_MERGED_DOCUMENTS: usize = 200_000;

/// What is committed together with the documents.
#[derive(Default, Serialize, Deserialize)]
struct Payload {
    /// The time of the last commit that changed the documents, in nanoseconds.
    build: u64,
    note: String,
}

pub(super) struct LiveIndex {
    folder: PathBuf,
    segments: String,
    columns: Columns,
    /// It is `None` only during `drop`, which needs to own it.
    writer: Option<IndexWriter<Queued>>,
    queue: Queue,
    committed: Payload,
    has_changes: bool,
    complete_until: Option<SystemTime>,
    _lock: fs_err::File,
}

impl LiveIndex {
    /// Opens or creates the index for writing. `own` are further fields of unsigned integers, which no query can name.
    pub(super) fn open(
        settings: &Settings,
        columns: impl Iterator<Item = (String, Kind, Analysis)>,
        own: &[(&str, NumericOptions)],
    ) -> Result<Self> {
        let folder = super::folder(settings)?;
        let lock = lock(folder)?;
        let columns = Columns::new(columns.map(|(name, kind, analysis)| (name, kind, Some(analysis))));
        let segments = folder_name(SCHEMA, &columns)?;
        let mut complete_until = None;
        if super::has_index(folder) {
            let built = format!(
                "{} holds an index that `clickwit index` built: remove it, or give the source another `path`",
                folder.display()
            );
            let contents = Packed::open(folder)?.contents;
            let live = contents.live.as_ref().ok_or(Fatal(built))?;
            complete_until = (live.segments == segments).then_some(live.complete_until);
        }

        let path = folder.join(&segments);
        fs_err::create_dir_all(&path)?;
        let mut schema = columns.schema();
        for (name, options) in own {
            schema.add_u64_field(name, options.clone());
        }
        let index = Index::open_or_create(Shared::open(&path)?, schema.build())?;
        columns.register_analyzers(index.tokenizers());
        let committed = match index.load_metas()?.payload {
            Some(payload) => serde_json::from_str(&payload)?,
            None => {
                // Someone removed the segments, so the index file must no longer say that the index is complete.
                if complete_until.take().is_some() {
                    fs_err::remove_file(folder.join(file::NAME))?;
                }
                Payload::default()
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let writer = index.writer_with_num_threads(threads, WRITER_MEMORY)?;
        writer.set_merge_policy(Box::new(merge_policy()));
        // This frees the space that a writer took before it failed.
        writer.garbage_collect_files().wait()?;
        let (folder, writer) = (folder.to_owned(), Some(writer));
        // A commit that failed may have left changes under the old build number, so the first one takes a new number.
        Ok(Self {
            folder,
            segments,
            columns,
            writer,
            queue: Queue::default(),
            committed,
            has_changes: true,
            complete_until,
            _lock: lock,
        })
    }

    fn writer(&self) -> &IndexWriter<Queued> {
        self.writer.as_ref().expect("the index is not dropped")
    }

    /// The field of a column, or one of those that were given as `own`.
    pub(super) fn field(&self, name: &str) -> Result<Field> {
        match self.columns.iter().find(|column| column.name == name) {
            Some(column) => Ok(column.field),
            None => Ok(self.writer().index().schema().get_field(name)?),
        }
    }

    /// The note of the last commit. It is empty in a new index.
    pub(super) fn note(&self) -> &str {
        &self.committed.note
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
        self.writer().delete_query(query)?;
        Ok(())
    }

    /// Makes the changes and `note` last, all or none. With `complete_until`, searches learn that time.
    pub(super) fn commit(&mut self, note: String, complete_until: Option<SystemTime>) -> Result<()> {
        if self.has_changes || note != self.committed.note {
            let build = if self.has_changes { UNIX_EPOCH.elapsed()?.as_nanos() as u64 } else { self.committed.build };
            let (payload, failure) = (Payload { build, note }, self.cannot_write());
            let writer = self.writer.as_mut().expect("the index is not dropped");
            let mut commit = writer.prepare_commit().context(failure.clone())?;
            commit.set_payload(&serde_json::to_string(&payload)?);
            commit.commit().context(failure)?;
            // Otherwise a loss of power could keep the new index file, and undo the commit.
            fs_err::File::open(self.folder.join(&self.segments))?.sync_all()?;
            (self.committed, self.has_changes) = (payload, false);
        }
        let is_first = self.complete_until.is_none();
        self.complete_until = complete_until.or(self.complete_until);
        let Some(complete_until) = self.complete_until else { return Ok(()) };
        let contents = Contents {
            build: self.committed.build,
            columns: self.columns.clone(),
            files: Default::default(),
            live: Some(Live { segments: self.segments.clone(), schema: SCHEMA, complete_until }),
        };
        directory::replace(&self.folder.join(file::NAME), &file::without_files(&contents)?)?;
        if is_first { self.remove_older_segments() } else { Ok(()) }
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
fn folder_name(schema: u32, columns: &Columns) -> Result<String> {
    let version = if schema == 1 { String::new() } else { format!("v{schema}-") };
    Ok(format!("{FOLDER_PREFIX}{version}{:016x}", XxHash3_64::oneshot(&serde_json::to_vec(columns)?)))
}

/// Creates the folder if need be, and keeps every other writer out of it for as long as the result lives.
pub(super) fn lock(folder: &Path) -> Result<fs_err::File> {
    fs_err::create_dir_all(folder)?;
    let lock = fs_err::File::open(folder)?;
    let busy = format!("another `clickwit index` or `clickwit follow` is at work in {}", folder.display());
    ensure!(lock.file().try_lock().is_ok(), Fatal(busy));
    Ok(lock)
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
