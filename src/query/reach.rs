//! How much of a long value a term must see to tell whether it matches.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Class, Dot, Hir, HirKind};

use super::MARK;
use super::loss::GAP;
use super::words::{ANY, ONE};

/// Every index has at least this many bytes of a value's start.
pub(super) const START: usize = 240;
/// Every stretch of this many bytes lies within one piece of a value, and each piece has as many of the value's start.
const STRETCH: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct Reach {
    /// What every match begins with.
    pub(super) start: String,
    /// Whether anything may follow a match, and it is still one.
    pub(super) is_open_ended: bool,
    /// Whether the start of a value decides.
    pub(super) fits_the_start: bool,
    /// Whether a value matches exactly if one of its pieces does.
    pub(super) fits_a_piece: bool,
    /// Whether a value matches if one of its pieces does.
    pub(super) trusts_a_match: bool,
}

impl Reach {
    /// For a whole value, or a prefix.
    pub(super) fn of_text(text: &str) -> Self {
        let (fits_the_start, fits_a_piece) = (text.len() <= START, text.len() <= STRETCH);
        Self { start: text.to_owned(), fits_the_start, fits_a_piece, ..Self::default() }
    }

    /// For a bound of a range. Quickwit leaves a long value out of every range.
    pub(super) fn of_bound(text: &str) -> Self {
        Self { fits_a_piece: text.len() <= STRETCH, ..Self::default() }
    }

    pub(super) fn of_wildcard(wildcard: &str) -> Self {
        Self::of_regex(&regex_syntax::escape(wildcard).replace(ANY, ".*").replace(ONE, "."))
    }

    pub(super) fn of_regex(source: &str) -> Self {
        let Ok(tree) = ParserBuilder::new().dot_matches_new_line(true).build().parse(source) else {
            return Self::default();
        };
        let prefixes = Extractor::new().extract(&tree);
        let start = prefixes.longest_common_prefix().and_then(|bytes| bytes.utf8_chunks().next());
        let parts = if let HirKind::Concat(parts) = tree.kind() { &parts[..] } else { std::slice::from_ref(&tree) };
        let mut runs = parts.split(is_anything);
        let (head, rest) = (runs.next().unwrap_or_default(), Vec::from_iter(runs.filter(|run| !run.is_empty())));
        let fits = |run: &[Hir], most| {
            run.iter().map(|part| part.properties().maximum_len()).sum::<Option<usize>>().is_some_and(|len| len <= most)
        };
        let trusts_a_match =
            fits(head, STRETCH) && rest.iter().all(|run| fits(run, STRETCH) && !run.iter().any(can_match_a_gap));
        Self {
            start: start.map_or("", |chunk| chunk.valid()).to_owned(),
            is_open_ended: parts.last().is_some_and(is_anything),
            fits_the_start: rest.is_empty() && fits(head, START),
            fits_a_piece: trusts_a_match && rest.len() <= 1,
            trusts_a_match,
        }
    }
}

/// Whether `tree` is `.*`.
fn is_anything(tree: &Hir) -> bool {
    matches!(tree.kind(), HirKind::Repetition(any) if any.min == 0 && any.max.is_none() && *any.sub == Hir::dot(Dot::AnyChar))
}

fn can_match_a_gap(tree: &Hir) -> bool {
    match tree.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).contains([MARK, GAP]),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| [MARK, GAP].iter().any(|gap| (range.start()..=range.end()).contains(gap)))
        }
        HirKind::Class(Class::Bytes(_)) => true,
        kind => kind.subs().iter().any(can_match_a_gap),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_needs_the_start_one_piece_or_the_whole() {
        for (source, start, fits) in [
            ("err(or)?s?", "err", [true; 3]),
            ("a.c.*", "a", [true; 3]),
            (".*mid.*", "", [false, true, true]),
            ("ab.*[yz]", "ab", [false, true, true]),
            (".*a.*b.*", "", [false, false, true]),
            (".*a.b.*", "", [false; 3]),
            ("(?i)ax+", "", [false; 3]),
            ("[^m]*", "", [false; 3]),
        ] {
            let reach = Reach::of_regex(source);
            let found = [reach.fits_the_start, reach.fits_a_piece, reach.trusts_a_match];
            assert_eq!((&reach.start[..], found), (start, fits), "{source}");
        }
    }
}
