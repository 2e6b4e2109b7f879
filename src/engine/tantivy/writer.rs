//! The writer for the embedded index. Documents and notes are committed in one step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tantivy::query::{EnableScoring, Explanation, Query, Scorer, Weight};
use tantivy::schema::{FAST, Field, IndexRecordOption, NumericOptions};
use tantivy::{DocId, DocSet, Score, SegmentReader, TERMINATED, TantivyDocument, TantivyError, Term};

use super::analysis::Analyzer;
use super::column::{Column, Columns};
use super::file::SCHEMA;
use super::listed;
use super::live::{self, LiveIndex};
use super::tokenizer::keyed;
use crate::engine::Settings;
use crate::engine::watermark::Watermark;
use crate::engine::writer::{Generation, Location, Saved, Selection, Served, Writer};
use crate::query::loss::FLAGS;
use crate::schema::{self, BLOCK, HASH, Kind, PARTITION, Row, SHARD, Schema, Value};

/// Documents go to the indexing threads in batches of about this many bytes.
const BATCH: usize = 64 << 10;

pub(crate) struct TantivyWriter {
    index: LiveIndex,
    targets: Targets,
    /// The fields of the shard, the partition, the block and the hash.
    own: [Field; 4],
    /// The name of the id's field, if documents hold their hash [`masked`] by it.
    masking_id: Option<String>,
    notes: BTreeMap<u32, String>,
    batch: (Vec<TantivyDocument>, usize),
}

pub(super) fn columns(own: &[schema::Column], has_flags: bool) -> Columns {
    let own = own.iter().map(|field| (field.name.clone(), field.kind, Some(field.analysis)));
    Columns::new(own.chain(has_flags.then(|| (FLAGS.to_owned(), Kind::Keyword, None))))
}

pub(crate) fn served(settings: &Settings, wanted: &Schema) -> Result<Option<Served>> {
    let latest = live::folder_name(SCHEMA, &columns(&wanted.columns, true))?;
    Ok(live::served_contents(super::folder(settings)?)?.map(|contents| Served {
        columns: contents
            .columns
            .iter()
            .filter(|own| own.name != FLAGS)
            .map(|own| (own.name.to_owned(), own.kind, own.analyzer.analysis()))
            .collect(),
        is_outdated: contents.live.as_ref().is_none_or(|live| live.segments != latest),
    }))
}

impl TantivyWriter {
    pub(crate) fn open(settings: &Settings, schema: &Schema, which: Generation) -> Result<Self> {
        // A change to these options needs a new `file::SCHEMA`.
        let (term, column) = (NumericOptions::default().set_indexed(), NumericOptions::from(FAST));
        let own = [(SHARD, term.clone()), (PARTITION, term.set_fast()), (BLOCK, column.clone()), (HASH, column)];
        let folder = super::folder(settings)?;
        // An index of an earlier release has no flags, and is kept current without them until it is replaced.
        let served = live::served_contents(folder)?.filter(|_| which == Generation::Served);
        let columns = columns(&schema.columns, served.as_ref().is_none_or(|served| served.columns.get(FLAGS).is_ok()));
        // It also keeps its own way to cut text.
        let columns =
            served.map(|served| served.columns.clone()).filter(|own| own.is_like(&columns)).unwrap_or(columns);
        let index = LiveIndex::open(folder, columns.clone(), &own, which)?;
        let id = schema.columns.first().filter(|id| id.kind == Kind::Unsigned && index.version() > 1);
        let masking_id = id.map(|id| columns.get(&id.name).map(Column::stored_name)).transpose()?;
        Ok(Self {
            masking_id,
            targets: Targets::new(&schema.columns, &columns),
            own: [index.field(SHARD)?, index.field(PARTITION)?, index.field(BLOCK)?, index.field(HASH)?],
            notes: index.notes()?,
            batch: Default::default(),
            index,
        })
    }

    fn flush(&mut self) -> Result<()> {
        let (documents, bytes) = std::mem::take(&mut self.batch);
        self.index.add(documents, bytes)
    }

    fn selected(&self, selection: Selection) -> Selected {
        let term = match selection {
            Selection::Shard { shard, .. } => Term::from_field_u64(self.own[0], shard.into()),
            Selection::Partition { partition, .. } => Term::from_field_u64(self.own[1], partition),
        };
        Selected { term, masking_id: self.masking_id.clone(), selection: Arc::new(selection) }
    }

    /// Calls `take` with the hash of each committed document that is selected.
    fn each(&self, selected: &Selected, mut take: impl FnMut(u64)) -> Result<()> {
        for segment in self.index.searcher()?.segment_readers() {
            selected.each(segment, |document, hash| {
                if !segment.is_deleted(document) {
                    take(hash);
                }
            })?;
        }
        Ok(())
    }
}

impl Writer for TantivyWriter {
    fn claim(&mut self, shard: u32) -> Result<Saved> {
        Ok(self.notes.get(&shard).cloned().map_or(Saved::Nothing, Saved::Note))
    }

    fn add(&mut self, location: Location, row: &Row) -> Result<()> {
        let size = |(_, value): &(usize, Value)| match value {
            Value::Text(text) => 8 + text.len(),
            Value::Pair(key, text) => 8 + key.len() + text.len(),
            _ => 8,
        };
        let bytes = 32 + row.values.iter().map(size).sum::<usize>();
        let mut document = TantivyDocument::with_capacity(bytes);
        self.targets.add(row, &mut document);
        let hash = match row.values.first() {
            Some(&(0, Value::Unsigned(id))) if self.masking_id.is_some() => masked(row.hash, id),
            _ => row.hash,
        };
        for (field, value) in self.own.into_iter().zip([location.shard.into(), location.partition, row.block, hash]) {
            document.add_u64(field, value);
        }
        self.batch.0.push(document);
        self.batch.1 += bytes;
        if self.batch.1 < BATCH { Ok(()) } else { self.flush() }
    }

    fn hashes(&mut self, selection: &Selection) -> Result<Vec<u64>> {
        let mut hashes = Vec::new();
        self.each(&self.selected(selection.clone()), |hash| hashes.push(hash))?;
        Ok(hashes)
    }

    fn remove(&mut self, selection: Selection) -> Result<u64> {
        let (selected, mut count) = (self.selected(selection), 0);
        self.each(&selected, |_| count += 1)?;
        if count > 0 {
            self.index.remove(Box::new(selected))?;
        }
        Ok(count)
    }

    fn save(&mut self, notes: &BTreeMap<u32, String>, watermark: Option<Watermark>) -> Result<()> {
        self.flush()?;
        self.notes.extend(notes.clone());
        self.index.commit(&self.notes, watermark)
    }

    fn break_parity(&mut self) -> Result<()> {
        self.index.break_parity()
    }

    fn purge(&mut self, age: Duration, to_the_end: bool) -> Result<()> {
        self.index.purge(age, to_the_end)
    }
}

/// What a document holds for its hash, and the other way round. Where the id is a hash of the row, the follower's hash differs
/// from half of it by a constant. Then this is the same for all documents, and takes no room.
fn masked(hash: u64, id: u64) -> u64 {
    hash ^ id >> 1
}

/// Where the values of a row go in a document.
pub(super) struct Targets {
    /// For each column of the schema: its field, its kind, and how its text is cut.
    columns: Vec<(Field, Kind, Analyzer)>,
    flags: Option<Field>,
}

impl Targets {
    /// `columns` must have each column of `schema`.
    pub(super) fn new(schema: &[schema::Column], columns: &Columns) -> Self {
        let find = |name: &str| columns.iter().find(|column| column.name == name);
        let each = schema.iter().map(|own| find(&own.name).expect("each column has a field"));
        Self {
            columns: each.map(|own| (own.field, own.kind, own.analyzer)).collect(),
            flags: find(FLAGS).map(|own| own.field),
        }
    }

    pub(super) fn add(&self, row: &Row, document: &mut TantivyDocument) {
        if let Some(field) = self.flags {
            row.flags.iter().for_each(|(_, flag)| document.add_text(field, flag));
        }
        for (place, value) in &row.values {
            let (field, kind, analyzer) = self.columns[*place];
            match value {
                Value::Unsigned(value) => document.add_u64(field, *value),
                Value::Signed(value) => document.add_i64(field, *value),
                Value::Float(value) => document.add_f64(field, *value),
                Value::Pair(key, text) if kind == Kind::Map => document.add_text(field, [key, "\0", text].concat()),
                Value::Pair(key, text) if analyzer.knows_keys() => document.add_text(field, keyed(key, text)),
                Value::Text(text) | Value::Pair(_, text) => document.add_text(field, text),
            }
        }
    }
}

/// A selection as a query. It tests the fast fields of the documents that have `term`.
#[derive(Clone, Debug)]
struct Selected {
    term: Term,
    masking_id: Option<String>,
    selection: Arc<Selection>,
}

impl Selected {
    fn each(&self, segment: &SegmentReader, mut take: impl FnMut(DocId, u64)) -> tantivy::Result<()> {
        let postings =
            segment.inverted_index(self.term.field())?.read_postings(&self.term, IndexRecordOption::Basic)?;
        let Some(mut documents) = postings else { return Ok(()) };
        let column = |name| segment.fast_fields().u64(name).map(|column| column.first_or_default_col(0));
        let (partition, block, hash) = (column(PARTITION)?, column(BLOCK)?, column(HASH)?);
        let id = self.masking_id.as_deref().map(column).transpose()?;
        let hash = |document| masked(hash.get_val(document), id.as_ref().map_or(0, |id| id.get_val(document)));
        while documents.doc() != TERMINATED {
            let document = documents.doc();
            let is_selected = match &*self.selection {
                Selection::Shard { kept, .. } => kept.binary_search(&partition.get_val(document)).is_err(),
                Selection::Partition { blocks, hashes, .. } => {
                    blocks.contains(block.get_val(document)) && hashes.contains(hash(document))
                }
            };
            if is_selected {
                take(document, hash(document));
            }
            documents.advance();
        }
        Ok(())
    }
}

impl Query for Selected {
    fn weight(&self, _: EnableScoring) -> tantivy::Result<Box<dyn Weight>> {
        Ok(Box::new(self.clone()))
    }
}

impl Weight for Selected {
    fn scorer(&self, segment: &SegmentReader, boost: Score) -> tantivy::Result<Box<dyn Scorer>> {
        let mut documents = Vec::new();
        self.each(segment, |document, _| documents.push(document))?;
        Ok(listed::scorer(documents, boost))
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> tantivy::Result<Explanation> {
        Err(TantivyError::InvalidArgument("a selection has no score".into()))
    }
}
