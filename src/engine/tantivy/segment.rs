//! The ids, keys and times of one segment's documents.
//!
//! Every value is first read as a word: a u64 whose order is the values' order, which for text is its place in the
//! segment's dictionary. Text is then looked up for many words at once, since a single look-up decodes a whole block.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use tantivy::columnar::{self, Cardinality, MonotonicallyMappableToU64, StrColumn};
use tantivy::{DocId, SegmentReader};

use super::column::{Column, MICROS};
use crate::id::{MAX_COLUMNS, Value};
use crate::schema::Kind;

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
        let is_text = matches!(column.kind, Kind::Keyword | Kind::Uuid);
        Ok(Self { kind: column.kind, words, dictionary: if is_text { columns.str(&name)? } else { None } })
    }

    pub(super) fn of(&self, document: DocId) -> impl Iterator<Item = u64> {
        self.words.values_for_doc(document)
    }

    /// Bounds within which all words lie.
    pub(super) fn extent(&self) -> RangeInclusive<u64> {
        self.words.min_value()..=self.words.max_value()
    }

    /// Whether each document has exactly one word.
    pub(super) fn is_full(&self) -> bool {
        self.words.get_cardinality() == Cardinality::Full
    }

    /// Replaces `words` by the word of each of `documents`. The column must [be full](Self::is_full).
    pub(super) fn read(&self, documents: &[DocId], words: &mut Vec<u64>) {
        words.resize(documents.len(), 0);
        self.words.values.get_vals(documents, words);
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
            Kind::Time => Value::Int(i64::from_u64(word).div_euclid(MICROS).into()),
            _ => Value::Text(&self.texts[self.words.binary_search(&word).expect("the word was spelled")]),
        }
    }
}

/// Gives `take` each way to pick one of the document's words from each of `columns`, after those in `picked`.
pub(super) fn for_each_combination(
    columns: &[Words],
    document: DocId,
    picked: &mut Vec<u64>,
    take: &mut impl FnMut(&[u64]),
) {
    let Some((first, rest)) = columns.split_first() else { return take(picked) };
    for word in first.of(document) {
        picked.push(word);
        for_each_combination(rest, document, picked, take);
        picked.pop();
    }
}

/// The columns of an id or a sharding field. Of several, each combination of words that is met is given a number,
/// which then serves as its word.
struct Identifying {
    columns: Vec<Words>,
    numbers: RefCell<HashMap<Vec<u64>, u64>>,
    /// The combination that each number stands for.
    numbered: RefCell<Vec<Vec<u64>>>,
}

/// The spellings of each column and, if there are several, their words by the number of the combination.
struct Values(Vec<Spelling>, Vec<Vec<u64>>);

impl Identifying {
    fn open(segment: &SegmentReader, columns: &[Column]) -> Result<Self> {
        let columns = columns.iter().map(|&column| Words::open(segment, column)).collect::<Result<_>>()?;
        Ok(Self { columns, numbers: RefCell::default(), numbered: RefCell::default() })
    }

    #[inline]
    fn for_each(&self, document: DocId, mut take: impl FnMut(u64)) {
        if let [only] = &self.columns[..] {
            return only.of(document).for_each(take);
        }
        let (mut numbers, mut numbered) = (self.numbers.borrow_mut(), self.numbered.borrow_mut());
        for_each_combination(&self.columns, document, &mut Vec::new(), &mut |words| {
            take(*numbers.entry(words.to_vec()).or_insert_with(|| {
                numbered.push(words.to_vec());
                numbered.len() as u64 - 1
            }));
        });
    }

    /// What `words` stand for. The numbers that were given out so far are forgotten.
    fn spell(&self, words: impl Iterator<Item = u64>) -> Result<Values> {
        if let [only] = &self.columns[..] {
            return Ok(Values(vec![only.spell(words)?], Vec::new()));
        }
        self.numbers.take();
        let numbered = self.numbered.take();
        let spell = |(place, column): (usize, &Words)| column.spell(numbered.iter().map(|words| words[place]));
        Ok(Values(self.columns.iter().enumerate().map(spell).collect::<Result<_>>()?, numbered))
    }
}

impl Values {
    #[inline]
    fn with<R>(&self, word: u64, take: impl FnOnce(Value) -> R) -> R {
        if let [only] = &self.0[..] {
            return take(only.value(word));
        }
        let mut values = [Value::Int(0); MAX_COLUMNS];
        for ((value, spelling), &word) in values.iter_mut().zip(&self.0).zip(&self.1[word as usize]) {
            *value = spelling.value(word);
        }
        take(Value::Columns(&values[..self.0.len()]))
    }
}

/// An id of a matching document, one of its keys, and its time or score.
pub(super) struct Match<T> {
    pub(super) id: u64,
    pub(super) key: Option<u64>,
    pub(super) extra: T,
}

pub(super) struct Segment {
    ids: Identifying,
    keys: Option<Identifying>,
}

impl Segment {
    pub(super) fn open(segment: &SegmentReader, id: &[Column], key: Option<&[Column]>) -> Result<Self> {
        Ok(Self {
            ids: Identifying::open(segment, id)?,
            keys: key.map(|key| Identifying::open(segment, key)).transpose()?,
        })
    }

    /// The order of the ids that two words stand for.
    pub(super) fn compare(&self, a: u64, b: u64) -> Ordering {
        if self.ids.columns.len() == 1 {
            return a.cmp(&b);
        }
        let numbered = self.ids.numbered.borrow();
        numbered[a as usize].cmp(&numbered[b as usize])
    }

    pub(super) fn has_keys(&self) -> bool {
        self.keys.is_some()
    }

    /// Adds a match for each combination of the document's ids and keys.
    pub(super) fn gather<T: Copy>(&self, document: DocId, extra: T, matches: &mut Vec<Match<T>>) {
        self.ids.for_each(document, |id| {
            let before = matches.len();
            if let Some(keys) = &self.keys {
                keys.for_each(document, |key| matches.push(Match { id, key: Some(key), extra }));
            }
            if matches.len() == before {
                matches.push(Match { id, key: None, extra });
            }
        });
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
            ids.with(id, |id| match keys.as_ref().zip(key) {
                Some((keys, key)) => keys.with(key, |key| take(id, Some(key), extra)),
                None => take(id, None, extra),
            })
        })
    }
}
