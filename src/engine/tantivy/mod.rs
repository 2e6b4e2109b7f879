//! The embedded engine: a local tantivy index that `clickwit index` builds or `clickwit follow` keeps current.

mod analysis;
mod best;
mod build;
mod column;
mod cover;
mod directory;
mod expansion;
mod file;
mod kept;
mod listed;
mod live;
mod lock;
mod memory;
mod numbers;
mod operators;
mod phrase;
mod portable;
mod positions;
mod purge;
mod query;
mod queue;
mod segment;
mod steady;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tantivy::columnar::MonotonicallyMappableToU64;
use tantivy::query::{BooleanQuery, EnableScoring, Query, Scorer};
use tantivy::{COLLECT_BLOCK_BUFFER_LEN, Searcher, SegmentReader, TERMINATED};
use twox_hash::XxHash3_64;

use self::best::Best;
pub(crate) use self::build::Builder;
use self::column::{Column, MICROS};
use self::cover::Covering;
use self::file::{Packed, REBUILD};
pub(crate) use self::lock::try_lock;
pub(crate) use self::memory::MemoryIndex;
use self::segment::{Segment, Words};
pub(super) use self::writer::{TantivyWriter, served};
use super::{
    Batch, Collect, Collected, Cover, CoverRequest, Description, Engine, Field, Followed, Notes, Ranking, Search,
    Settings, Sink, unsupported,
};
use crate::deadline::Deadline;
use crate::id::IdType;
use crate::parallel;
use crate::query::Explanation;
use crate::schema::Kind;
use crate::window::Window;

/// Matches that are read between two looks at the deadline.
const CHUNK: usize = 1 << 15;
/// This goes into an index's version. Raise it when a release answers a query differently from the one before, so that
/// cached answers of that release are fetched again once they expire, and not renewed.
const QUERY_REVISION: u64 = 2;

pub(super) struct Tantivy<'a> {
    pub(super) settings: &'a Settings,
    pub(super) deadline: Deadline,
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

    fn query(&self, search: &Search) -> Result<BooleanQuery> {
        query::whole(self.settings, search, &self.packed.contents.columns)
    }

    /// Runs `job` on the matches of each segment that has any, side by side. They include removed documents.
    fn each_segment<R: Send>(
        &self,
        search: &Search,
        scoring: EnableScoring,
        job: impl Fn(&SegmentReader, Segment, Box<dyn Scorer>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let id = self.identifying(&self.settings.id)?;
        let key = self.settings.sharding_field.as_ref().map(|field| self.identifying(field)).transpose()?;
        // An index without documents knows no text field, so a query would be refused as naming none.
        if self.searcher.num_docs() == 0 {
            return Ok(Vec::new());
        }
        let weight = self.query(search)?.weight(scoring)?;
        query::check_doubts(self.settings, search, &self.packed.contents.columns, &self.searcher)?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let results = parallel::map(threads, self.searcher.segment_readers(), |reader| {
            let documents = Some(weight.scorer(reader, 1.0)?).filter(|documents| documents.doc() != TERMINATED);
            documents.map(|documents| job(reader, Segment::open(reader, &id, key.as_deref())?, documents)).transpose()
        })?;
        Ok(results.into_iter().flatten().collect())
    }
}

impl Tantivy<'_> {
    /// Goes through the matches once. It gives their ids to `sink` and finds the cover of `request`, as far as each is
    /// asked for.
    fn scan(&self, search: &Search, sink: Option<&Sink>, request: Option<&CoverRequest>) -> Result<Option<Cover>> {
        let index = OpenIndex::open(self.settings)?;
        let time = query::time(self.settings, search.window, &index.packed.contents.columns)?;
        let time = time.filter(|_| sink.is_some_and(|sink| sink.step.is_some()));
        let covering = request.map(|request| Covering::new(&index, request));
        let scoring = EnableScoring::disabled_from_searcher(&index.searcher);
        let segments = index.each_segment(search, scoring, |reader, segment, mut documents| {
            let times = time.map(|column| Words::open(reader, column)).transpose()?;
            let mut buckets = covering.as_ref().map(|covering| covering.buckets(reader)).transpose()?.flatten();
            let (mut batch, mut matches) = (Batch::new(self.settings), Vec::new());
            let mut block = [0; COLLECT_BLOCK_BUFFER_LEN];
            loop {
                let count = documents.fill_buffer(&mut block);
                let is_covering = buckets.as_mut().is_some_and(|buckets| buckets.extend(&block[..count]));
                let Some(sink) = sink else {
                    self.deadline.remaining()?;
                    if is_covering && count > 0 { continue } else { return Ok(buckets) }
                };
                for &document in block[..count].iter().filter(|&&document| !reader.is_deleted(document)) {
                    let Some(times) = &times else {
                        segment.gather(document, None, &mut matches);
                        continue;
                    };
                    let seconds = times.of(document).map(|word| i64::from_u64(word).div_euclid(MICROS));
                    for second in seconds.filter(|&second| search.window.contains(second)) {
                        segment.gather(document, Some(second), &mut matches);
                    }
                }
                if matches.len() >= CHUNK || count == 0 {
                    self.deadline.remaining()?;
                    segment.drain(&mut matches, |id, key, time| batch.push(id, key, time))?;
                    batch.flush(sink)?;
                }
                if count == 0 {
                    return Ok(buckets);
                }
            }
        })?;
        covering.map(|covering| covering.finish(segments.iter().flatten())).transpose()
    }

    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()> {
        let (index, wanted) = (OpenIndex::open(self.settings)?, ranking.wanted());
        let scoring = EnableScoring::enabled_from_searcher(&index.searcher);
        let best = index.each_segment(search, scoring, |reader, segment, mut documents| {
            let mut best = Best::new(wanted);
            while documents.doc() != TERMINATED {
                for _ in 0..CHUNK {
                    if !reader.is_deleted(documents.doc()) {
                        best.offer(&segment, documents.doc(), documents.score());
                    }
                    if documents.advance() == TERMINATED {
                        break;
                    }
                }
                self.deadline.remaining()?;
            }
            Ok((segment, best.finish()))
        })?;
        // The best of the whole index are among the best of their segments.
        best.into_iter().try_for_each(|(segment, mut matches)| {
            segment.drain(&mut matches, |id, key, score| ranking.push(id, key, score))
        })
    }
}

impl Engine for Tantivy<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        match collect {
            Collect::Ids => self.scan(search, Some(sink), sink.cover).map(Collected::Ids),
            Collect::Scores | Collect::Top(_) => {
                Ranking::collect(self.settings, collect, |ranking| self.rank(search, ranking))
            }
            Collect::Cover(request) => {
                Collected::table(&self.scan(search, None, Some(request))?.expect("a cover was asked for"))
            }
            _ => Err(unsupported(collect)),
        }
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
        if !fs_err::exists(folder.join(file::NAME))? {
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
        let index = OpenIndex::open(self.settings)?;
        query::explain(self.settings.syntax, search, &index.packed.contents.columns, &index.query(search)?)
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
