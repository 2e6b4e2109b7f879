//! An index of a few rows that lives in memory for one search. It has the schema, the analysis and the queries of a
//! followed index, so a row matches here exactly if it will match there.

use anyhow::Result;
use tantivy::directory::RamDirectory;
use tantivy::indexer::SingleSegmentIndexWriter;
use tantivy::query::EnableScoring;
use tantivy::tokenizer::TokenizerManager;
use tantivy::{Index, ReloadPolicy, TantivyDocument};

use super::column::Columns;
use super::query;
use super::writer::{Targets, columns};
use crate::engine::{Search, Settings};
use crate::schema::{Column, Row};

/// tantivy sizes its first table of terms by this many bytes. It is no limit.
const FIRST_MEMORY: usize = 1 << 20;

pub(crate) struct MemoryIndex {
    columns: Columns,
    targets: Targets,
    /// It starts no thread, and numbers the documents in the order in which they are added.
    writer: SingleSegmentIndexWriter,
}

impl MemoryIndex {
    pub(crate) fn new(schema: &[Column]) -> Result<Self> {
        let columns = columns(schema, true);
        let targets = Targets::new(schema, &columns);
        let tokenizers = TokenizerManager::default();
        columns.register_analyzers(&tokenizers);
        let index = Index::builder().schema(columns.schema().build()).tokenizers(tokenizers);
        Ok(Self { columns, targets, writer: index.single_segment_index_writer(RamDirectory::create(), FIRST_MEMORY)? })
    }

    pub(crate) fn add(&mut self, row: &Row) -> Result<()> {
        let mut document = TantivyDocument::new();
        self.targets.add(row, &mut document);
        Ok(self.writer.add_document(document)?)
    }

    /// Calls `take` with the place of each matching row among those that were added.
    pub(crate) fn search(self, settings: &Settings, search: &Search, mut take: impl FnMut(usize)) -> Result<()> {
        let query = query::whole(settings, search, &self.columns)?;
        let reader = self.writer.finalize()?.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        let searcher = reader.searcher();
        query::check_doubts(settings, search, &self.columns, &searcher)?;
        let weight = query.weight(EnableScoring::disabled_from_searcher(&searcher))?;
        let mut take_all = |documents: &[u32]| documents.iter().for_each(|&document| take(document as usize));
        Ok(weight.for_each_no_score(searcher.segment_reader(0), &mut take_all)?)
    }
}
