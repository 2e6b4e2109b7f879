//! Erasing the values of removed documents. tantivy only marks such a document, until a merge rewrites its segment.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tantivy::index::SegmentId;
use tantivy::{FutureResult, IndexWriter, SegmentMeta};

use super::queue::Queued;

/// Rewrites the segments that have removed documents, one at a time.
#[derive(Default)]
pub(super) struct Purge {
    /// When this purge began, and the segments that it has yet to rewrite.
    left: Option<(SystemTime, Vec<SegmentId>)>,
    merge: Option<FutureResult<Option<SegmentMeta>>>,
}

impl Purge {
    /// Takes one step if a document was removed more than `age` ago, and says whether more are needed. `since` is the
    /// time of the earliest removal that may not be erased, and moves on when a purge ends.
    pub(super) fn step(
        &mut self,
        writer: &mut IndexWriter<Queued>,
        since: &mut Option<SystemTime>,
        age: Duration,
        waits: bool,
    ) -> Result<bool> {
        if since.is_none_or(|since| since.elapsed().is_ok_and(|elapsed| elapsed < age)) {
            return Ok(false);
        }
        let ended = match &mut self.merge {
            Some(merge) if !waits => {
                let Some(ended) = merge.now_or_never() else { return Ok(true) };
                ended
            }
            merge => merge.take().map_or(Ok(None), FutureResult::wait),
        };
        self.merge = None;
        let segments = writer.index().searchable_segment_metas()?;
        let marked = Vec::from_iter(segments.iter().filter(|segment| segment.has_deletes()).map(SegmentMeta::id));
        let (began, left) = self.left.get_or_insert_with(|| (SystemTime::now(), marked.clone()));
        // A merge also fails if an ordinary one has taken its segment, which does the job just as well.
        if left.first().is_some_and(|segment| marked.contains(segment)) {
            ended.context("cannot erase removed documents from the index")?;
        }
        left.retain(|segment| marked.contains(segment));
        match left.first() {
            Some(&segment) => self.merge = Some(writer.merge(&[segment])),
            None => (*since, self.left) = ((!marked.is_empty()).then_some(*began), None),
        }
        Ok(self.left.is_some())
    }
}
