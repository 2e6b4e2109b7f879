//! The words of a large segment as one text, in which a part of a word is found at once.
//!
//! A pattern that begins with a wildcard must otherwise walk the whole dictionary of every segment. A list is only a
//! shortcut: where it is missing or damaged, that walk is made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memchr::{memchr, memmem, memrchr};
use regex_syntax::hir::{Hir, HirKind};
use tantivy::index::SegmentId;
use tantivy::schema::Field;
use tantivy::{Directory, Index, SegmentReader};
use twox_hash::XxHash3_64;

use super::directory;

/// A smaller segment is soon merged, and its dictionary is quick to walk.
const MIN_DOCUMENTS: u32 = 20_000;
const EXTENSION: &str = "words";
/// It follows each word, and no UTF-8 has it.
const END: u8 = 0xff;

fn file_name(segment: SegmentId, field: Field) -> PathBuf {
    format!("{}.{}.{EXTENSION}", segment.uuid_string(), field.field_id()).into()
}

/// Numbers are most of a log's words, and are left out.
fn is_listed(word: &[u8]) -> bool {
    word.iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii())
}

/// Gives each large segment of `index`, which lies in `folder`, its lists for `fields`, and removes all other lists.
pub(super) fn update(index: &Index, folder: &Path, fields: &[Field]) -> Result<()> {
    let mut unused = BTreeSet::new();
    for entry in fs_err::read_dir(folder)? {
        // This also finds the draft of a list that was never finished.
        let entry = entry?;
        unused.extend(entry.file_name().to_string_lossy().contains(EXTENSION).then(|| entry.path()));
    }
    let mut missing = Vec::new();
    for segment in index.searchable_segments()?.into_iter().filter(|segment| segment.meta().max_doc() >= MIN_DOCUMENTS)
    {
        let paths = fields.iter().map(|&field| (segment.clone(), field, folder.join(file_name(segment.id(), field))));
        missing.extend(paths.filter(|(.., path)| !unused.remove(path)));
    }
    // They may hold the words of removed rows.
    unused.iter().try_for_each(fs_err::remove_file)?;
    for (segment, field, path) in missing {
        // A merge may have taken the segment meanwhile.
        let Ok(reader) = SegmentReader::open(&segment) else { continue };
        let (words, mut list) = (reader.inverted_index(field)?, Vec::new());
        let mut stream = words.terms().stream()?;
        while stream.advance() {
            if is_listed(stream.key()) {
                list.extend(stream.key().iter().chain([&END]));
            }
        }
        list.extend(XxHash3_64::oneshot(&list).to_le_bytes());
        directory::replace(&path, &list)?;
    }
    Ok(())
}

/// Texts of which each word that fits a pattern has at least one.
pub(super) struct Parts(Vec<Vec<u8>>);

impl Parts {
    /// `None` if the lists are of no use to the regular expression.
    pub(super) fn of(pattern: &str) -> Option<Self> {
        Self::required(&regex_syntax::parse(pattern).ok()?)
    }

    fn required(pattern: &Hir) -> Option<Self> {
        match pattern.kind() {
            HirKind::Literal(text) => (text.0.len() > 1 && is_listed(&text.0)).then(|| Self(vec![text.0.to_vec()])),
            HirKind::Capture(group) => Self::required(&group.sub),
            HirKind::Repetition(repeat) if repeat.min > 0 => Self::required(&repeat.sub),
            HirKind::Concat(all) => {
                all.iter().filter_map(Self::required).max_by_key(|parts| parts.0.iter().map(Vec::len).min())
            }
            HirKind::Alternation(any) => {
                let each = any.iter().map(|choice| Some(Self::required(choice)?.0));
                Some(Self(each.collect::<Option<Vec<_>>>()?.concat()))
            }
            _ => None,
        }
    }

    /// The segment's words that have one of the parts and `fit`, unless it has no sound list.
    pub(super) fn find(
        &self,
        files: &dyn Directory,
        segment: &SegmentReader,
        field: Field,
        fit: impl Fn(&[u8]) -> bool,
    ) -> Option<BTreeSet<Vec<u8>>> {
        let file = files.atomic_read(&file_name(segment.segment_id(), field)).ok()?;
        let (list, _) =
            file.split_last_chunk().filter(|&(list, &sum)| XxHash3_64::oneshot(list) == u64::from_le_bytes(sum))?;
        let mut words = BTreeSet::new();
        for part in &self.0 {
            let (finder, mut rest) = (memmem::Finder::new(part), list);
            while let Some(at) = finder.find(rest) {
                let (start, end) =
                    (memrchr(END, &rest[..at]).map_or(0, |before| before + 1), at + memchr(END, &rest[at..])?);
                words.extend(fit(&rest[start..end]).then(|| rest[start..end].to_vec()));
                rest = &rest[end..];
            }
        }
        Some(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_a_text_with_a_letter_that_every_fitting_word_has() {
        let parts = |pattern| Parts::of(pattern).map(|parts| String::from_utf8(parts.0.join(&b' ')).unwrap());
        for (pattern, expected) in [
            (".*read.?exc.*", Some("read")),
            (".*(disk|net)+.*", Some("disk net")),
            (".*ab(longer)?", Some("ab")),
            (".*(disk|x)", None),
            (".*12345.*", None),
            (".*(disk)*", None),
        ] {
            assert_eq!(parts(pattern).as_deref(), expected, "{pattern}");
        }
    }
}
