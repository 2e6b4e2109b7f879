//! The embedded engine: a local tantivy index that `clickwit index` builds or `clickwit follow` keeps current.

mod analysis;
mod best;
mod build;
mod column;
mod counts;
mod cover;
mod directory;
mod expanded;
mod expansion;
mod file;
mod groups;
mod guess;
mod highlight;
mod kept;
mod listed;
mod live;
mod lock;
mod matches;
mod memory;
mod numbers;
mod operators;
mod phrase;
mod portable;
mod positions;
mod purge;
mod query;
mod queue;
mod rank;
mod segment;
mod snippet;
mod sought;
mod steady;
mod suggest;
#[cfg(test)]
mod tests;
mod tokenizer;
mod vocabulary;
mod writer;

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use tantivy::Searcher;
use tantivy::columnar::MonotonicallyMappableToU64;
use twox_hash::XxHash3_64;

pub(crate) use self::build::Builder;
use self::column::{Column, MICROS};
use self::cover::Covering;
use self::file::{Packed, REBUILD};
pub(crate) use self::highlight::Highlighter;
pub(crate) use self::lock::try_lock;
use self::matches::Share;
pub(crate) use self::memory::MemoryIndex;
use self::segment::{Segment, Words};
pub(super) use self::writer::{TantivyWriter, served};
use super::{
    Batch, Collect, Collected, Cover, CoverRequest, Description, Engine, Field, Followed, Notes, Search, Settings,
    Sink, unsupported,
};
use crate::deadline::Deadline;
use crate::id::IdType;
use crate::query::Explanation;
use crate::schema::Kind;
use crate::window::Window;

/// Ids are sent in batches of this many.
const CHUNK: usize = 1 << 15;
/// This goes into an index's version. Raise it when a release answers a query differently from the one before, so that
/// cached answers of that release are fetched again once they expire, and not renewed.
const QUERY_REVISION: u64 = 3;

pub(super) struct Tantivy<'a> {
    settings: &'a Settings,
    deadline: Deadline,
    /// Set once the engine has been told to [hold](Engine::hold) the index.
    held: Mutex<Option<OpenIndex<'a>>>,
}

fn folder(settings: &Settings) -> Result<&Path> {
    settings.path().context("the source has no `path`")
}

fn version(build: u64) -> u64 {
    XxHash3_64::oneshot_with_seed(QUERY_REVISION, &build.to_le_bytes())
}

pub(crate) fn has_index(folder: &Path) -> bool {
    folder.join(file::NAME).exists()
}

/// The index as it is now. A build or a commit that ends later does not change it.
#[derive(Clone)]
struct OpenIndex<'a> {
    settings: &'a Settings,
    packed: Packed,
    searcher: Searcher,
}

impl<'a> OpenIndex<'a> {
    fn open(settings: &'a Settings) -> Result<Self> {
        let folder = folder(settings)?;
        directory::patiently(|| {
            let packed = Packed::open(folder)?;
            let searcher = match &packed.contents.live {
                Some(live) => kept::searcher(&folder.join(&live.segments)),
                None => directory::searcher(packed.clone()),
            };
            let searcher =
                searcher.with_context(|| format!("cannot read the index in {}: {REBUILD}", folder.display()))?;
            Ok(Self { settings, packed, searcher })
        })
    }

    /// The columns of an id or a sharding field.
    fn identifying(&self, field: &'a Field) -> Result<Vec<Column<'_>>> {
        let find = |(name, id_type): (_, IdType)| {
            let column = self.packed.contents.columns.get(name)?;
            let kind = column.kind;
            let fits = !kind.id_types().is_empty() || kind == Kind::Time && id_type.is_time();
            ensure!(fits, "the index holds `{name}` as {kind}, and not as an id or key: {REBUILD}");
            Ok(column)
        };
        field.columns().map(find).collect()
    }

    fn sharding_field(&self) -> Result<Option<Vec<Column<'_>>>> {
        self.settings.sharding_field.as_ref().map(|field| self.identifying(field)).transpose()
    }
}

impl<'a> Tantivy<'a> {
    pub(super) fn new(settings: &'a Settings, deadline: Deadline) -> Self {
        Self { settings, deadline, held: Mutex::default() }
    }

    fn index(&self) -> Result<OpenIndex<'a>> {
        self.held.lock().unwrap().clone().map_or_else(|| OpenIndex::open(self.settings), Ok)
    }

    /// Goes through the matches once. It gives their ids to `sink` and finds the cover of `request`, as far as each is
    /// asked for.
    fn scan(&self, search: &Search, sink: Option<&Sink>, request: Option<&CoverRequest>) -> Result<Option<Cover>> {
        let index = self.index()?;
        let time = query::time(self.settings, search.window, &index.packed.contents.columns)?;
        let time = time.filter(|_| sink.is_some_and(|sink| sink.step.is_some()));
        let covering = request.map(|request| Covering::new(&index, request));
        let (id, key) = (index.identifying(&self.settings.id)?, index.sharding_field()?);
        let scan_segment = |share: &Share| {
            // Most segments have no match of a rare word, and their columns are not opened.
            let open = || {
                let times = time.map(|column| Words::open(share.reader, column)).transpose()?;
                let buckets = covering.as_ref().map(|covering| covering.buckets(share.reader)).transpose()?.flatten();
                anyhow::Ok((Segment::open(share.reader, &id, key.as_deref())?, times, buckets))
            };
            let (mut opened, mut batch, mut matches) = (None, Batch::new(self.settings), Vec::new());
            let mut send = |segment: &Segment, matches: &mut Vec<_>| {
                segment.drain(matches, |id, key, time| batch.push(id, key, time))?;
                sink.map_or(Ok(()), |sink| batch.flush(sink))
            };
            share.for_each_block(|documents| {
                let (segment, times, buckets) =
                    if let Some(opened) = &mut opened { opened } else { opened.insert(open()?) };
                let is_covering = buckets.as_mut().is_some_and(|buckets| buckets.extend(documents));
                for &document in documents.iter().filter(|_| sink.is_some()) {
                    let Some(times) = &times else {
                        segment.gather(document, None, &mut matches);
                        continue;
                    };
                    let seconds = times.of(document).map(|word| i64::from_u64(word).div_euclid(MICROS));
                    for second in seconds.filter(|&second| search.window.contains(second)) {
                        segment.gather(document, Some(second), &mut matches);
                    }
                }
                if matches.len() >= CHUNK {
                    send(segment, &mut matches)?;
                }
                Ok(is_covering || sink.is_some())
            })?;
            let Some((segment, _, buckets)) = opened else { return Ok(None) };
            send(&segment, &mut matches).map(|()| buckets)
        };
        let matches = index.matches(search, false, self.deadline)?;
        let segments =
            matches.map(|matches| matches.each(index.searcher.segment_readers(), scan_segment)).transpose()?;
        covering.as_ref().map(|covering| covering.finish(segments.iter().flatten().flatten())).transpose()
    }
}

impl Engine for Tantivy<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        match collect {
            Collect::Ids => self.scan(search, Some(sink), sink.cover).map(Collected::Ids),
            Collect::Scores | Collect::Top(_) | Collect::Page(..) => {
                self.index()?.rank(search, collect, sink.cover, self.deadline)
            }
            Collect::Counts(grouping) => {
                self.index()?.count(search, grouping, sink, self.deadline).map(Collected::Counts)
            }
            Collect::Cover(request) => {
                Collected::table(&self.scan(search, None, Some(request))?.expect("a cover was asked for"))
            }
            Collect::Suggestions => Collected::table(&self.index()?.suggest(search, self.deadline)?),
            Collect::Summary { .. } => Err(unsupported(collect)),
        }
    }

    fn hold(&self) -> Result<bool> {
        *self.held.lock().unwrap() = Some(OpenIndex::open(self.settings)?);
        Ok(true)
    }

    fn versions(&self, windows: &[Window]) -> Result<Option<Vec<u64>>> {
        let build = Packed::open(folder(self.settings)?)?.contents.build;
        Ok(Some(vec![version(build); windows.len()]))
    }

    fn can_collect(&self, collect: &Collect) -> Result<()> {
        let Collect::Cover(request) = collect else { return Ok(()) };
        OpenIndex::open(self.settings)?.cover_columns(request).map(drop)
    }

    fn followed(&self) -> Result<Option<Followed>> {
        let folder = folder(self.settings)?;
        if !has_index(folder) {
            return Ok(None);
        }
        let contents = Packed::open(folder)?.contents;
        let watermarks = contents.live.as_ref().map(|live| vec![live.watermark()]);
        Ok(watermarks.map(|watermarks| Followed { watermarks, version: version(contents.build), is_abandoned: false }))
    }

    fn notes(&self) -> Result<Notes> {
        let payload = directory::patiently(|| live::served_payload(folder(self.settings)?))?;
        Ok((payload.notes()?, version(payload.build)))
    }

    fn explain(&self, search: &Search) -> Result<Explanation> {
        query::explain(self.settings, search, &Packed::open(folder(self.settings)?)?.contents.columns)
    }

    fn describe(&self) -> Result<Description> {
        let damaged = format!("the index in {} is damaged: {REBUILD}", folder(self.settings)?.display());
        let (index, is_whole) = directory::patiently(|| {
            let index = OpenIndex::open(self.settings)?;
            let is_whole = index.searcher.index().validate_checksum().context(damaged.clone())?.is_empty();
            Ok((index, is_whole))
        })?;
        ensure!(is_whole, damaged);
        let (kind, format) = (index.identifying(&self.settings.id)?[0].kind, index.packed.format);
        Ok(Description {
            version: format!("an embedded index of format {format} with {} documents", index.searcher.num_docs()),
            id_mapping: kind.to_string(),
            id_types: kind.id_types(),
        })
    }
}
