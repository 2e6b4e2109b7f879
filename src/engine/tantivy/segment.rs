//! The ids, keys and times of one segment's documents.
//!
//! Every value is first read as a word: a u64 whose order is the values' order, which for text is its place in the
//! segment's dictionary. Text is then looked up for many words at once, since a single look-up decodes a whole block.

use anyhow::{Context, Result, ensure};
use tantivy::columnar::{self, MonotonicallyMappableToU64, StrColumn};
use tantivy::{DocId, SegmentReader};

use super::column::{Column, Kind};
use crate::id::Value;

/// One column of one segment.
pub(super) struct Words {
    kind: Kind,
    words: columnar::Column<u64>,
    dictionary: Option<StrColumn>,
}

impl Words {
    pub(super) fn open(segment: &SegmentReader, column: Column) -> Result<Self> {
        let (columns, name) = (segment.fast_fields(), column.stored_name());
        let (words, _) = columns.u64_lenient(&name)?.with_context(|| format!("a segment lacks `{}`", column.name))?;
        Ok(Self { kind: column.kind, words, dictionary: columns.str(&name)? })
    }

    pub(super) fn of(&self, document: DocId) -> impl Iterator<Item = u64> {
        self.words.values_for_doc(document)
    }

    /// What `words` stand for.
    pub(super) fn spell(&self, words: impl Iterator<Item = u64>) -> Result<Spelling> {
        let mut spelling = Spelling { kind: self.kind, words: Vec::new(), texts: Vec::new() };
        if let Some(column) = &self.dictionary {
            spelling.words.extend(words);
            spelling.words.sort_unstable();
            spelling.words.dedup();
            let keep = |text: &[u8]| spelling.texts.push(String::from_utf8_lossy(text).into_owned());
            ensure!(column.dictionary().sorted_ords_to_term_cb(&spelling.words, keep)?, "a dictionary lacks a value");
        }
        Ok(spelling)
    }
}

pub(super) struct Spelling {
    kind: Kind,
    words: Vec<u64>,
    texts: Vec<String>,
}

impl Spelling {
    pub(super) fn value(&self, word: u64) -> Value<'_> {
        match self.kind {
            Kind::Unsigned => Value::Int(word.into()),
            Kind::Signed => Value::Int(i64::from_u64(word).into()),
            _ => Value::Text(&self.texts[self.words.binary_search(&word).expect("the word was spelled")]),
        }
    }
}

/// An id of a matching document, one of its keys, and its time or score.
pub(super) struct Match<T> {
    pub(super) id: u64,
    pub(super) key: Option<u64>,
    pub(super) extra: T,
}

pub(super) struct Segment {
    ids: Words,
    keys: Option<Words>,
}

impl Segment {
    pub(super) fn open(segment: &SegmentReader, id: Column, key: Option<Column>) -> Result<Self> {
        Ok(Self { ids: Words::open(segment, id)?, keys: key.map(|key| Words::open(segment, key)).transpose()? })
    }

    /// Adds a match for each combination of the document's ids and keys.
    pub(super) fn gather<T: Copy>(&self, document: DocId, extra: T, matches: &mut Vec<Match<T>>) {
        for id in self.ids.of(document) {
            let before = matches.len();
            if let Some(keys) = &self.keys {
                matches.extend(keys.of(document).map(|key| Match { id, key: Some(key), extra }));
            }
            if matches.len() == before {
                matches.push(Match { id, key: None, extra });
            }
        }
    }

    /// Empties `matches` into `take`, as values.
    pub(super) fn drain<T>(
        &self,
        matches: &mut Vec<Match<T>>,
        mut take: impl FnMut(Value, Option<Value>, T) -> Result<()>,
    ) -> Result<()> {
        let ids = self.ids.spell(matches.iter().map(|found| found.id))?;
        let keys = self.keys.as_ref().map(|keys| keys.spell(matches.iter().filter_map(|found| found.key)));
        let keys = keys.transpose()?;
        matches.drain(..).try_for_each(|Match { id, key, extra }| {
            take(ids.value(id), keys.as_ref().zip(key).map(|(keys, key)| keys.value(key)), extra)
        })
    }
}
