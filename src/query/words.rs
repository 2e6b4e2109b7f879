//! How clickwit cuts text into words, and how it folds their case and accents.
//!
//! A word is a run of letters and digits. In a script that is written without spaces, each character is a word.
//! The punctuation between two words of one term, such as the dots of `10.0.0.1`, is their joint.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use caseless::Caseless;
use tantivy::tokenizer::{AsciiFoldingFilter, RawTokenizer, TokenFilter, TokenStream, Tokenizer};
use unicode_normalization::char::{decompose_compatible, is_combining_mark};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

/// Only this many characters of a word are kept, since every engine has a limit.
pub(crate) const MAX_WORD: usize = 4096;
/// A longer run of punctuation separates two words as a space does.
pub(super) const MAX_JOINT: usize = 3;

/// In a wildcard term, these stand for `*` and `?`. Unicode keeps them free for a program's own use.
pub(crate) const ANY: char = '\u{fdd0}';
pub(crate) const ONE: char = '\u{fdd1}';

/// Thai and Lao, Burmese, Khmer, and the scripts of Chinese, Japanese and Korean.
pub(super) const UNSPACED: [RangeInclusive<char>; 11] = [
    '\u{e00}'..='\u{eff}',
    '\u{1000}'..='\u{109f}',
    '\u{1780}'..='\u{17ff}',
    '\u{3005}'..='\u{3007}',
    '\u{3040}'..='\u{30ff}',
    '\u{31f0}'..='\u{31ff}',
    '\u{3400}'..='\u{9fff}',
    '\u{ac00}'..='\u{d7af}',
    '\u{f900}'..='\u{faff}',
    '\u{ff66}'..='\u{ff9f}',
    '\u{20000}'..='\u{323af}',
];
pub(super) const EMOJI: [RangeInclusive<char>; 2] = ['\u{2600}'..='\u{27bf}', '\u{1f300}'..='\u{1faff}'];
/// Marks that change nothing of a word's meaning: accents, and the selectors of a character's shape.
pub(super) const IGNORED: [RangeInclusive<char>; 2] = ['\u{300}'..='\u{36f}', '\u{fe00}'..='\u{fe0f}'];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Letter,
    /// A character that is a word by itself.
    Single,
    Punctuation,
    Space,
}

pub(super) fn is_among(ranges: &[RangeInclusive<char>], letter: char) -> bool {
    ranges.iter().any(|range| range.contains(&letter))
}

#[inline]
fn class(letter: char) -> Class {
    match letter {
        'a'..='z' | 'A'..='Z' | '0'..='9' => Class::Letter,
        '!'..='~' => Class::Punctuation,
        '\0'..='\x7f' => Class::Space,
        _ => class_beyond_ascii(letter),
    }
}

fn class_beyond_ascii(letter: char) -> Class {
    if letter.is_alphanumeric() || is_combining_mark(letter) || letter == ANY || letter == ONE {
        if is_among(&UNSPACED, letter) || is_among(&EMOJI, letter) { Class::Single } else { Class::Letter }
    } else if is_among(&EMOJI, letter) {
        Class::Single
    } else if letter.is_whitespace() || letter.is_control() {
        Class::Space
    } else {
        Class::Punctuation
    }
}

pub(crate) fn is_in_words(letter: char) -> bool {
    matches!(class(letter), Class::Letter | Class::Single)
}

pub(crate) fn has_word(text: &str) -> bool {
    normalize(text).contains(|letter| is_in_words(letter) && letter != ANY)
}

/// Whether `text` has a script that is written without spaces, or an emoji.
pub(super) fn has_single(text: &str) -> bool {
    text.contains(|letter| class(letter) == Class::Single)
}

/// Whether all of `text` is one word. Wildcards count as letters.
pub(crate) fn is_one_word(text: &str) -> bool {
    let text = normalize(text);
    Words::new(&text).next().is_some_and(|word| word.text == text)
}

/// The text of a wildcard term whose only wildcards are stars at its ends that touch no letter, as in `*.example.com`.
/// Such a star adds no condition, so the term is a search for the text between the stars.
pub(crate) fn between_idle_stars(wildcard: &str) -> Option<&str> {
    let (text, is_letter) = (wildcard.trim_matches(ANY), |letter| class(letter) == Class::Letter);
    let touches = wildcard.starts_with(ANY) && text.starts_with(is_letter)
        || wildcard.ends_with(ANY) && text.ends_with(is_letter);
    (!touches && !text.contains([ANY, ONE]) && text.contains(is_in_words)).then_some(text)
}

/// Gives letters one spelling: composed, of normal width, and without ligatures. Text goes through this before
/// [`Words`].
pub(crate) fn normalize(text: &str) -> Cow<'_, str> {
    let is_ignored = |letter| is_among(&IGNORED, letter);
    if text.is_ascii() || is_nfkc_quick(text.chars()) == IsNormalized::Yes && !text.contains(is_ignored) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len());
    for letter in text.chars() {
        // Signs are left alone, or `Java™` would become one word.
        match letter.is_alphanumeric() {
            true => decompose_compatible(letter, |part| spelled.push(part)),
            false => spelled.push(letter),
        }
    }
    spelled.nfc().filter(|&letter| !is_ignored(letter)).collect::<String>().into()
}

/// Appends `text` in lower case and without accents. Typographic punctuation becomes that of ASCII.
#[inline]
pub(crate) fn fold_into(text: &str, folded: &mut String) {
    let start = folded.len();
    if text.is_ascii() {
        folded.push_str(text);
        return folded[start..].make_ascii_lowercase();
    }
    for letter in text.chars().default_case_fold() {
        match letter {
            'ё' => folded.push('е'),
            // In other scripts, what looks like an accent makes another letter, as in й and が.
            '\u{400}'..='\u{1dff}' | '\u{2000}'.. => folded.push(letter),
            _ => folded.extend(letter.nfd().filter(|&part| !is_among(&IGNORED, part))),
        }
    }
    // This takes care of the letters that Unicode does not decompose, such as ø and ł.
    let mut filter = AsciiFoldingFilter.transform(RawTokenizer::default());
    let rest = folded.split_off(start);
    filter.token_stream(&rest).process(&mut |token| folded.push_str(&token.text));
}

pub(crate) fn fold(text: &str) -> String {
    let mut folded = String::new();
    fold_into(text, &mut folded);
    folded
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Word<'a> {
    pub(crate) text: &'a str,
    /// Where it begins, in bytes.
    pub(crate) start: usize,
    /// What joins this word to the one before: the punctuation between them or, if both are single characters with
    /// nothing between them, that pair.
    pub(crate) joint: Option<&'a str>,
}

/// The words of a text, in order and not yet folded.
pub(crate) struct Words<'a> {
    text: &'a str,
    /// Where the last word ended.
    end: usize,
    /// Where the last word began, if it was a single character.
    single: Option<usize>,
    /// How many characters of a word are kept.
    kept: usize,
}

impl<'a> Words<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, end: 0, single: None, kept: MAX_WORD }
    }

    /// Gives each word whole, however long it is.
    pub(crate) fn uncut(text: &'a str) -> Self {
        Self { kept: usize::MAX, ..Self::new(text) }
    }

    /// The class of the character at `at`, and its length in bytes.
    #[inline]
    fn class_at(&self, at: usize) -> Option<(Class, usize)> {
        match *self.text.as_bytes().get(at)? {
            byte @ ..0x80 => Some((class(byte.into()), 1)),
            _ => self.text[at..].chars().next().map(|letter| (class_beyond_ascii(letter), letter.len_utf8())),
        }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = Word<'a>;

    #[inline]
    fn next(&mut self) -> Option<Word<'a>> {
        let (mut start, mut signs, mut is_joined) = (self.end, 0, self.end > 0);
        let (first, mut end) = loop {
            match self.class_at(start)? {
                (Class::Space, len) => (start, is_joined) = (start + len, false),
                (Class::Punctuation, len) => (start, signs) = (start + len, signs + 1),
                (first, len) => break (first, start + len),
            }
        };
        while first == Class::Letter
            && let Some((Class::Letter, len)) = self.class_at(end)
        {
            end += len;
        }
        let single = (first == Class::Single).then_some(start);
        let joint = match signs {
            0 if is_joined => single.and(self.single).map(|before| &self.text[before..end]),
            1..=MAX_JOINT if is_joined => Some(&self.text[self.end..start]),
            _ => None,
        };
        (self.end, self.single) = (end, single);
        let mut text = &self.text[start..end];
        if text.len() > self.kept {
            text = text.char_indices().nth(self.kept).map_or(text, |(cut, _)| &text[..cut]);
        }
        Some(Word { text, start, joint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str) -> String {
        let spell =
            |word: Word| word.joint.map_or(String::new(), |joint| format!("<{}>", fold(joint))) + &fold(word.text);
        Words::new(&normalize(text)).map(spell).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn text_is_cut_and_folded() {
        for (text, words) in [
            ("(java.io.IOException: no)", "java <.>io <.>ioexception no"),
            ("hdfs://h:9000 a----b", "hdfs <://>h <:>9000 a b"),
            ("Rect(0, 0 - 0)", "rect <(>0 0 0"),
            ("Café Cafe\u{301} STRAẞE Straße Øl Łódź Việt İz", "cafe cafe strasse strasse ol lodz viet iz"),
            ("ΟΔΌΣ οδός Ёлка мой", "οδοσ οδοσ елка мой"),
            ("can’t Ｆｕｌｌ ﬁle Java™", "can <'>t full file java"),
            ("连接timeout失败，好", "连 <连接>接 timeout 失 <失败>败 <,>好"),
            ("ｶﾞス 연결 ❤\u{fe0f}hot", "ガ <ガス>ス 연 <연결>결 ❤ hot"),
            ("हिन्दी", "हिन्दी"),
            (" -- ", ""),
        ] {
            assert_eq!(cut(text), words);
        }
        assert_eq!(cut(&"é".repeat(70_000)), "e".repeat(MAX_WORD));
    }
}
