//! Grouping the matches of one segment.
//!
//! The matches begin as one group, and each dimension splits the groups by its values. So a group is a number, and
//! nothing is spelled out until the end.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use tantivy::columnar::MonotonicallyMappableToU64;
use tantivy::postings::SegmentPostings;
use tantivy::schema::IndexRecordOption::Basic;
use tantivy::{DocId, DocSet, SegmentReader, TERMINATED};

use super::column::{Column, MICROS};
use super::matches::Share;
use super::segment::Words;
use crate::engine::Group;
use crate::engine::counts::{check_size, float_key, time_key};
use crate::schema::Kind;

/// Up to this many pairs of a group and a value are numbered through an array, and others through a hash table.
const DENSE: u64 = 1 << 16;
/// Matches are split in blocks of this many.
const BLOCK: usize = 1024;

/// The groups of the segment's matches, by the columns in `by`, and by buckets of so many seconds of a time.
pub(super) fn count(share: &Share, by: &[Column], buckets: Option<(Column, u32)>) -> Result<Vec<(Group, u64)>> {
    if by.is_empty() && buckets.is_none() {
        return Ok(vec![(Group::default(), share.count()?)]);
    }
    let mut matches = Vec::new();
    share.for_each_block(|block| {
        matches.extend_from_slice(block);
        Ok(true)
    })?;
    if matches.is_empty() {
        return Ok(Vec::new());
    }
    let dimensions = by.iter().map(|&column| (column, 0)).chain(buckets);
    let open = |(column, seconds)| Values::open(share.reader, column, seconds, &matches).map(Split::new);
    let mut splits = dimensions.map(open).collect::<Result<Vec<_>>>()?;
    let mut counts = Vec::new();
    for block in matches.chunks(BLOCK) {
        let mut members = Members { documents: block.to_vec(), groups: vec![0; block.len()] };
        splits.iter_mut().try_for_each(|split| split.apply(&mut members))?;
        counts.resize(splits[splits.len() - 1].made.len(), 0);
        members.groups.iter().for_each(|&group| counts[group as usize] += 1);
    }
    let mut groups = vec![Group::default()];
    for split in &splits {
        groups = split.spell(&groups)?;
    }
    Ok(groups.into_iter().zip(counts).collect())
}

/// Matches and their groups. One that is in several is listed for each.
#[derive(Default)]
struct Members {
    documents: Vec<DocId>,
    groups: Vec<u32>,
}

/// The values of one dimension, each as a *code*: a number that is small if the values are few.
enum Values {
    /// A code is the word's distance from `origin`, divided by `step`.
    Column { words: Words, kind: Kind, origin: u64, step: u64, is_bucket: bool },
    /// A map has no column, so the values of its key are gathered from their postings. A code is a place in `texts`.
    Key { texts: Vec<String>, first: Vec<u32>, others: FxHashMap<DocId, Vec<u32>> },
}

impl Values {
    /// `seconds` is 0 unless the values are put into buckets.
    fn open(segment: &SegmentReader, column: Column, seconds: u32, matches: &[DocId]) -> Result<Self> {
        if column.key.is_some() {
            return Self::of_key(segment, column, matches);
        }
        let words = Words::open(segment, column)?;
        let (mut origin, mut step) = (*words.extent().start(), 1);
        if seconds > 0 {
            step = u64::from(seconds) * MICROS as u64;
            origin = origin.saturating_sub(i64::from_u64(origin).rem_euclid(step as i64) as u64);
        }
        Ok(Self::Column { words, kind: column.kind, origin, step, is_bucket: seconds > 0 })
    }

    fn of_key(segment: &SegmentReader, column: Column, matches: &[DocId]) -> Result<Self> {
        const NO_MATCH: u32 = u32::MAX;
        // For each document: 0 for a match without a value, or else 1 more than its first code.
        let (mut first, mut others) = (vec![NO_MATCH; segment.max_doc() as usize], FxHashMap::<_, Vec<_>>::default());
        matches.iter().for_each(|&document| first[document as usize] = 0);
        let (index, start, mut texts) = (segment.inverted_index(column.field)?, column.prefix(), Vec::new());
        let mut terms = index.terms().range().ge(start.as_bytes()).into_stream()?;
        while terms.advance()
            && let Some(text) = terms.key().strip_prefix(start.as_bytes())
        {
            let (code, mut is_used) = (texts.len() as u32, false);
            among(index.read_postings_from_terminfo(terms.value(), Basic)?, matches, |document| {
                match &mut first[document as usize] {
                    &mut NO_MATCH => return,
                    own @ 0 => *own = code + 1,
                    _ => others.entry(document).or_default().push(code),
                }
                is_used = true;
            });
            texts.extend(is_used.then(|| String::from_utf8_lossy(text).into_owned()));
            check_size(texts.len())?;
        }
        Ok(Self::Key { texts, first, others })
    }

    fn greatest_code(&self) -> u64 {
        match self {
            Self::Column { words, origin, step, .. } => (words.extent().end() - origin) / step,
            Self::Key { texts, .. } => texts.len() as u64,
        }
    }

    /// Replaces `codes` by the one code of each of `documents`, and says whether each is known to have just one.
    fn read_all(&self, documents: &[DocId], codes: &mut Vec<u64>) -> bool {
        let Self::Column { words, origin, step, .. } = self else { return false };
        if !words.is_full() {
            return false;
        }
        words.read(documents, codes);
        if *step == 1 {
            codes.iter_mut().for_each(|code| *code -= origin);
            return true;
        }
        // Neighbours mostly share their bucket, which saves the division.
        let (mut start, mut bucket) = (*origin, 0);
        for code in codes {
            if code.wrapping_sub(start) >= *step {
                bucket = (*code - origin) / step;
                start = origin + bucket * step;
            }
            *code = bucket;
        }
        true
    }

    /// Replaces `codes` by the distinct codes of `document`.
    fn read(&self, document: DocId, codes: &mut Vec<u64>) {
        codes.clear();
        match self {
            Self::Column { words, origin, step, .. } => {
                codes.extend(words.of(document).map(|word| (word - origin) / step))
            }
            Self::Key { first, others, .. } => {
                codes.extend(u64::from(first[document as usize]).checked_sub(1));
                codes.extend(others.get(&document).into_iter().flatten().copied().map(u64::from));
            }
        }
        if codes.len() > 1 {
            codes.sort_unstable();
            codes.dedup();
        }
    }
}

/// Gives `take` each document of `postings` that is among `matches`, and perhaps others.
fn among(mut postings: SegmentPostings, matches: &[DocId], mut take: impl FnMut(DocId)) {
    // A seek costs about as much as this many steps.
    if postings.doc_freq() as usize > 32 * matches.len() {
        let has = |&&document: &&DocId| postings.doc() <= document && postings.seek(document) == document;
        return matches.iter().filter(has).copied().for_each(take);
    }
    while postings.doc() != TERMINATED {
        take(postings.doc());
        postings.advance();
    }
}

/// The splitting of the groups by one dimension.
struct Split {
    values: Values,
    /// For each new group: the one that it was split from, and its code, unless its members have no value.
    made: Vec<(u32, Option<u64>)>,
    /// The number of codes, with one for no value, if that is below [`DENSE`].
    width: Option<u64>,
    /// At `group * width + code`, 1 more than the new group, or 0 while there is none.
    dense: Vec<u32>,
    sparse: FxHashMap<(u32, Option<u64>), u32>,
    codes: Vec<u64>,
}

impl Split {
    fn new(values: Values) -> Self {
        let width = Some(values.greatest_code()).filter(|&code| code < DENSE).map(|code| code + 2);
        let (made, dense, sparse, codes) = Default::default();
        Self { values, made, width, dense, sparse, codes }
    }

    fn apply(&mut self, members: &mut Members) -> Result<()> {
        let mut codes = std::mem::take(&mut self.codes);
        if self.values.read_all(&members.documents, &mut codes) {
            members.groups.iter_mut().zip(&codes).for_each(|(group, &code)| *group = self.number(*group, Some(code)));
        } else {
            let Members { documents, groups } = std::mem::take(members);
            for (document, group) in documents.into_iter().zip(groups) {
                self.values.read(document, &mut codes);
                for code in codes.iter().copied().map(Some).chain(codes.is_empty().then_some(None)) {
                    members.documents.push(document);
                    members.groups.push(self.number(group, code));
                }
                check_size(self.made.len())?;
            }
        }
        self.codes = codes;
        check_size(self.made.len())
    }

    /// The new group of the members of `group` that have `code`.
    #[inline]
    fn number(&mut self, group: u32, code: Option<u64>) -> u32 {
        let place = self.width.map(|width| u64::from(group) * width + code.map_or(0, |code| code + 1));
        let slot = match place.filter(|&place| place < 16 * DENSE).map(|place| place as usize) {
            Some(place) => {
                if place >= self.dense.len() {
                    self.dense.resize(place + 1, 0);
                }
                &mut self.dense[place]
            }
            None => self.sparse.entry((group, code)).or_default(),
        };
        if *slot == 0 {
            self.made.push((group, code));
            *slot = self.made.len() as u32;
        }
        *slot - 1
    }

    /// The new groups, given those that were split.
    fn spell(&self, before: &[Group]) -> Result<Vec<Group>> {
        let mut groups = Vec::from_iter(self.made.iter().map(|&(group, _)| before[group as usize].clone()));
        let codes = self.made.iter().map(|&(_, code)| code);
        match &self.values {
            Values::Key { texts, .. } => {
                groups
                    .iter_mut()
                    .zip(codes)
                    .for_each(|(group, code)| group.1.push(code.map(|at| texts[at as usize].clone())));
            }
            Values::Column { origin, step, is_bucket: true, .. } => {
                let start = |code: u64| i64::from_u64(origin + code * step).div_euclid(MICROS);
                groups.iter_mut().zip(codes).for_each(|(group, code)| group.0 = code.map(start));
            }
            Values::Column { words, kind, origin, .. } => {
                let spelling = words.spell(codes.clone().flatten().map(|code| origin + code))?;
                let key = |code: u64| match kind {
                    Kind::Float => Ok(float_key(f64::from_u64(origin + code))),
                    Kind::Time => time_key(i64::from_u64(origin + code)),
                    _ => Ok(spelling.value(origin + code).to_string()),
                };
                for (group, code) in groups.iter_mut().zip(codes) {
                    group.1.push(code.map(key).transpose()?);
                }
            }
        }
        Ok(groups)
    }
}

/// Fails unless the index has the whole values of `column`.
pub(super) fn check(column: Column) -> Result<Column> {
    ensure!(
        column.kind != Kind::Text,
        "cannot group by `{}`: the index has only its words, so group in SQL, over a search",
        column.name
    );
    ensure!(column.prefix_of_keys().is_none(), "cannot group by `{}`: name one key", column.name);
    Ok(column)
}
