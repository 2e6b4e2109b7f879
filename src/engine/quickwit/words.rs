//! clickwit's words as a Quickwit index spells them.
//!
//! None of Quickwit's own tokenizers gives these words. One that is defined by a regular expression does, but tantivy
//! builds its automaton anew for each value, which is hundreds of times slower. So for the portable syntax clickwit cuts
//! the text of documents and queries itself, and Quickwit only splits it at the spaces.

use tantivy::tokenizer::{AsciiFoldingFilter, RawTokenizer, TokenFilter, TokenStream, Tokenizer};

use crate::query::words::Words;

/// The tokenizer of Quickwit for text that is [`spaced`].
pub(super) const SPACES: &str = "whitespace";

/// The terms of `text`, with a space between them.
pub(super) fn spaced(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    for word in Words::uncut(text) {
        fold_into(word.text, &mut spaced, |_| true);
        spaced.push(' ');
    }
    spaced.pop();
    spaced
}

/// Takes the case and the accents off as Quickwit's filters do. Unlike [`crate::query::words::fold`], it leaves the
/// accents of Greek and Cyrillic letters. Signs stay as they are, so that a pattern keeps its meaning.
pub(super) fn fold(text: &str) -> String {
    let mut folded = String::new();
    fold_into(text, &mut folded, |plain| plain.chars().all(char::is_alphanumeric));
    folded
}

/// A letter stays as it is unless its plain form `is_fit`.
fn fold_into(text: &str, folded: &mut String, is_fit: impl Fn(&str) -> bool) {
    for letter in text.chars() {
        if letter.is_ascii() {
            folded.push(letter.to_ascii_lowercase());
            continue;
        }
        let (mut filter, mut plain) = (AsciiFoldingFilter.transform(RawTokenizer::default()), String::new());
        filter.token_stream(&letter.to_lowercase().to_string()).process(&mut |token| plain.push_str(&token.text));
        if is_fit(&plain) { *folded += &plain } else { folded.push(letter) }
    }
}

#[cfg(test)]
mod tests {
    use tantivy::tokenizer::{LowerCaser, RegexTokenizer, TextAnalyzer};

    use super::*;
    use crate::query::Analysis;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(32))]
        #[test]
        fn spaced_text_has_the_terms_of_the_regular_expression(text in "[ -~À-ſΑ-ωЁ-ё\u{301}हिन्दी连接ガ연ไทย’—，❤😀ﬁＡ１\n\u{a0}]{0,200}") {
            let tokenizer = RegexTokenizer::new(Analysis::quickwit_tokenizers()[0]["pattern"].as_str().unwrap());
            let builder = TextAnalyzer::builder(tokenizer.unwrap()).filter(LowerCaser).filter(AsciiFoldingFilter);
            let mut terms = Vec::new();
            builder.build().token_stream(&text).process(&mut |token| terms.push(token.text.clone()));
            assert_eq!(spaced(&text), terms.join(" "));
        }
    }
}
