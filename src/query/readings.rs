//! The ways to read one text. `C:\new` is a path, and `failed:\nretry` holds a line break. A guess would lose rows, so an
//! index holds each reading.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use unicode_normalization::char::{canonical_combining_class, decompose_compatible};
use unicode_normalization::{IsNormalized, is_nfc_quick};

use super::loss::GAP;
use super::words::{self, Words, is_among, is_in_words};

/// JSON is often put into a string of other JSON, and its escapes are then escaped again.
const MAX_DECODINGS: usize = 2;

/// The vowel and chanting marks of Hebrew and Arabic, and the stroke that only stretches an Arabic word.
pub(super) const VOWEL_MARKS: [RangeInclusive<char>; 10] = [
    '\u{591}'..='\u{5bd}',
    '\u{5bf}'..='\u{5bf}',
    '\u{5c1}'..='\u{5c2}',
    '\u{5c4}'..='\u{5c5}',
    '\u{5c7}'..='\u{5c7}',
    '\u{610}'..='\u{61a}',
    '\u{640}'..='\u{640}',
    '\u{64b}'..='\u{652}',
    '\u{670}'..='\u{670}',
    '\u{6d6}'..='\u{6dc}',
];
/// People often type the plain [`ALEF`] for these.
pub(super) const ALEFS: [char; 4] = ['\u{622}', '\u{623}', '\u{625}', '\u{671}'];
pub(super) const ALEF: char = '\u{627}';
/// In lower case it is an `i` and a dot, and Quickwit would keep that dot.
const DOTTED_I: char = 'İ';

#[derive(Clone)]
pub(crate) struct Reading<'a> {
    pub(crate) text: Cow<'a, str>,
    /// For each byte, the part of the written text that it comes from. It is empty while nothing has been changed.
    origins: Vec<Range<u32>>,
}

/// `text` as it is written, and then with its escapes decoded, if it has any. Each reading is [tidy].
pub(crate) fn readings(text: &str) -> Vec<Reading<'_>> {
    let mut all = vec![Reading::written(text)];
    while all.len() <= MAX_DECODINGS
        && let Some(decoded) = all[all.len() - 1].decoded()
    {
        all.push(decoded);
    }
    all.into_iter().map(Reading::tidied).collect()
}

/// `text` without what no reader takes for part of a word: a terminal's colour codes, and vowel marks.
pub(crate) fn tidy(text: &str) -> Cow<'_, str> {
    Reading::written(text).tidied().text
}

impl<'a> Reading<'a> {
    pub(crate) fn written(text: &'a str) -> Self {
        Self { text: text.into(), origins: Vec::new() }
    }

    /// Where the bytes in `range`, of which there is at least one, stand in the written text.
    #[inline]
    pub(crate) fn origin(&self, range: Range<usize>) -> Range<usize> {
        if self.origins.is_empty() {
            return range;
        }
        self.origins[range.start].start as usize..self.origins[range.end - 1].end as usize
    }

    /// The same as [`words::normalize`] gives.
    pub(crate) fn normalized(self) -> Self {
        if matches!(words::normalize(&self.text), Cow::Borrowed(_)) {
            return self;
        }
        // Nothing that such a letter is made of can join the letter before it, so each stretch is normalized alone.
        let stands_alone = |letter: char| {
            let mut first = None;
            decompose_compatible(letter, |part| first = first.or(Some(part)));
            first.is_some_and(|first| {
                canonical_combining_class(first) == 0 && is_nfc_quick([first].into_iter()) == IsNormalized::Yes
            })
        };
        let normalized = self.rewritten(|rest, new| {
            let len = rest.char_indices().skip(1).find(|&(_, next)| stands_alone(next)).map_or(rest.len(), |at| at.0);
            *new += &words::normalize(&rest[..len]);
            Some(len)
        });
        normalized.unwrap_or(self)
    }

    /// Each option of a command, as the `la` of `ls -la`: its [text](option), and where its word stands in this reading.
    pub(crate) fn options(&self) -> impl Iterator<Item = (String, Range<usize>)> {
        memchr::memchr_iter(b'-', self.text.as_bytes()).filter_map(|dash| {
            let is_apart = !self.text[..dash].ends_with(|before| before == '-' || is_in_words(before));
            let word = is_apart.then(|| option_name(&self.text[dash + 1..])).flatten()?;
            Some((option(word), dash + 1..dash + 1 + word.len()))
        })
    }

    fn decoded(&self) -> Option<Self> {
        memchr::memchr3(b'\\', b'#', b'%', self.text.as_bytes())?;
        self.rewritten(escape)
    }

    fn tidied(self) -> Self {
        // The first bytes of Hebrew and Arabic letters lie in this range.
        let is_untidy = |byte: u8| (byte == 0x1b) | (0xd6..=0xdb).contains(&byte);
        if !self.text.bytes().fold(false, |found, byte| found | is_untidy(byte)) && !self.text.contains(DOTTED_I) {
            return self;
        }
        let tidied = self.rewritten(|rest, new| match rest.chars().next()? {
            '\x1b' => terminal_code(rest),
            letter if letter == DOTTED_I || ALEFS.contains(&letter) => {
                new.push(if letter == DOTTED_I { 'I' } else { ALEF });
                Some(letter.len_utf8())
            }
            letter => is_among(&VOWEL_MARKS, letter).then(|| letter.len_utf8()),
        });
        tidied.unwrap_or(self)
    }

    /// `rule` is shown the rest of the text at each character. It may append what replaces the start of that, and then says
    /// how many bytes it has replaced. The result is `None` if it never does.
    fn rewritten(&self, rule: impl Fn(&str, &mut String) -> Option<usize>) -> Option<Self> {
        let (mut text, mut origins, mut at, mut has_changed) = (String::new(), Vec::new(), 0, false);
        while let Some(letter) = self.text[at..].chars().next() {
            let replaced = rule(&self.text[at..], &mut text);
            has_changed |= replaced.is_some();
            text.extend(replaced.is_none().then_some(letter));
            let end = at + replaced.unwrap_or(letter.len_utf8());
            let origin = self.origin(at..end);
            origins.resize(text.len(), origin.start as u32..origin.end as u32);
            at = end;
        }
        has_changed.then(|| Self { text: text.into(), origins })
    }
}

/// The word that `text` begins with, if a dash before it would make it an option. A number would only be negative.
pub(super) fn option_name(text: &str) -> Option<&str> {
    let is_word = text.starts_with(|first: char| is_in_words(first) && !first.is_numeric());
    is_word.then(|| Words::new(text).next()).flatten().map(|word| word.text)
}

/// An index holds no punctuation at the start of a word. So for each option it also holds this text.
pub(super) fn option(name: &str) -> String {
    format!("{GAP}-{name}")
}

/// The length of the code for a terminal that `text` begins with, such as one that sets a colour.
fn terminal_code(text: &str) -> Option<usize> {
    let rest = text.strip_prefix('\x1b')?;
    let rest = match rest.strip_prefix('[') {
        Some(rest) => rest.trim_start_matches(|sign| (' '..='?').contains(&sign)),
        None => rest.strip_prefix('(')?,
    };
    rest.starts_with(|last| ('@'..='~').contains(&last)).then(|| text.len() - rest.len() + 1)
}

/// Decodes the escape that `text` begins with: one of JSON, C or Python, of rsyslog, or of a URL.
fn escape(text: &str, new: &mut String) -> Option<usize> {
    let number = |at: usize, len: usize, radix: u32| {
        text.get(at..at + len)?.chars().try_fold(0, |sum, digit| Some(sum * radix + digit.to_digit(radix)?))
    };
    let (letter, len) = match text.as_bytes() {
        [b'\\', b'n', ..] => ('\n', 2),
        [b'\\', b'r', ..] => ('\r', 2),
        [b'\\', b't', ..] => ('\t', 2),
        [b'\\', b'e', b'[', ..] => ('\x1b', 2),
        &[b'\\', sign @ (b'\\' | b'/' | b'"' | b'\''), ..] => (sign.into(), 2),
        [b'\\' | b'#', b'0', b'0'..=b'3', ..] => (char::from_u32(number(1, 3, 8)?)?, 4),
        [b'\\', b'U', ..] => (char::from_u32(number(2, 8, 16)?)?, 10),
        [b'\\', b'u', ..] => {
            let second = text.get(6..8).filter(|&next| next == r"\u").and_then(|_| number(8, 4, 16));
            let units = [number(2, 4, 16)?].into_iter().chain(second).map(|unit| unit as u16);
            let letter = char::decode_utf16(units).next()?.ok()?;
            (letter, 6 * letter.len_utf16())
        }
        [b'\\', b'x', ..] | [b'%', ..] => {
            // Each escape is one byte of UTF-8.
            let sign = if text.starts_with('%') { "%" } else { r"\x" };
            let byte = |at: usize| text.get(at..)?.starts_with(sign).then(|| number(at + sign.len(), 2, 16))?;
            let bytes = Vec::from_iter((0..4).map_while(|place| Some(byte(place * (sign.len() + 2))? as u8)));
            let letter = bytes.utf8_chunks().next()?.valid().chars().next()?;
            (letter, letter.len_utf8() * (sign.len() + 2))
        }
        _ => return None,
    };
    new.push(letter);
    Some(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_read_as_written_and_as_decoded() {
        for (text, expected) in [
            ("100% #1 a\\b", &["100% #1 a\\b"][..]),
            (r"C:\new", &[r"C:\new", "C:\new"]),
            (r"a\\nb", &[r"a\\nb", r"a\nb", "a\nb"]),
            ("a#012b", &["a#012b", "a\nb"]),
            (r"\u00fc\ud83d\ude80\/\ud83d", &[r"\u00fc\ud83d\ude80\/\ud83d", r"ü🚀/\ud83d"]),
            (r"a%20%C3%BC%C3 \xc3\xbc", &[r"a%20%C3%BC%C3 \xc3\xbc", "a ü%C3 ü"]),
            ("\x1b[1;31mERROR\x1b(B\x1b[m!", &["ERROR!"]),
            (r"\u001b[33mWARN#033[0m", &[r"\u001b[33mWARN#033[0m", "WARN"]),
            ("مَدْرَسَة أحمد שָׁלוֹם", &["مدرسة احمد שלום"]),
        ] {
            assert_eq!(Vec::from_iter(readings(text).into_iter().map(|reading| reading.text)), expected);
        }
    }

    #[test]
    fn an_option_has_one_dash_and_stands_apart() {
        let reading = Reading::written("-a ls -la --b c-d -1 - e [\"-fg\"]");
        assert_eq!(Vec::from_iter(reading.options().map(|(_, at)| &reading.text[at])), ["a", "la", "fg"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzz::proptest_config(500))]

        #[test]
        fn each_word_comes_from_a_later_part_of_the_text(
            text in r"(\\u00fc|\\n|\x1b\[1m|[\\%#0-3a-f ]|[ｶﾞﬁ™é\u{301}\u{323}\u{fe0f}\u{64e}أㄱㅏ\u{1100}\u{1161}\u{11a8}연\u{9c7}\u{9be}]){0,16}"
        ) {
            for reading in readings(&text) {
                let (normal, mut start) = (reading.clone().normalized(), 0);
                assert_eq!(normal.text, words::normalize(&reading.text));
                for (at, letter) in normal.text.char_indices() {
                    let origin = normal.origin(at..at + letter.len_utf8());
                    assert!(start <= origin.start && !text[origin.clone()].is_empty());
                    start = origin.start;
                }
            }
        }
    }
}
