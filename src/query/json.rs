//! The plain values of a JSON text, each under its dotted path.
//!
//! A parser that builds a tree would respell numbers through a float and limit the depth, so the text is only scanned.

use std::borrow::Cow;
use std::ops::Range;

const SIGNS: [char; 10] = ['{', '}', '[', ']', ',', ':', ' ', '\t', '\r', '\n'];

/// Whether `text` begins as a JSON object does. One that is cut off still has the values that are left.
pub(crate) fn is_object(text: &str) -> bool {
    text.trim_ascii_start().strip_prefix('{').is_some_and(|rest| rest.trim_ascii_start().starts_with('"'))
}

/// Gives `take` each value but `null`: its path, its text, and where it stands. An array's elements share the array's
/// path, and a number keeps its spelling.
pub(crate) fn flatten(whole: &str, mut take: impl FnMut(&str, &str, Range<usize>)) {
    // `starts` has the length of the path of each object that is open.
    let (mut json, mut path, mut starts) = (whole, String::new(), Vec::new());
    while let Some(first) = json.chars().next() {
        let len = match first {
            '"' => string_len(json),
            _ => json.find(SIGNS).unwrap_or(json.len()).max(1),
        };
        let (start, token) = (whole.len() - json.len(), &json[..len]);
        json = &json[len..];
        match first {
            '{' => starts.push(path.len()),
            '}' => path.truncate(starts.pop().unwrap_or(0)),
            _ if SIGNS.contains(&first) || token == "null" => {}
            _ if json.trim_ascii_start().starts_with(':') => {
                path.truncate(starts.last().copied().unwrap_or(0));
                path.extend((!path.is_empty()).then_some('.'));
                path.push_str(&text_of(token));
            }
            _ => take(&path, &text_of(token), start..start + len),
        }
    }
}

/// The length of the string that `json` begins with, with its quotes.
fn string_len(json: &str) -> usize {
    let mut is_escaped = false;
    let is_end = |byte: u8| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    };
    json.bytes().skip(1).position(is_end).map_or(json.len(), |place| place + 2)
}

fn text_of(token: &str) -> Cow<'_, str> {
    let inner = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(token);
    if inner.contains('\\') {
        serde_json::from_str::<String>(token).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flat(json: &str) -> Vec<String> {
        let mut values = Vec::new();
        flatten(json, |path, value, _| values.push(format!("{path}={value}")));
        values
    }

    #[test]
    fn each_value_has_its_path_and_its_own_spelling() {
        let json = r#"{"a":[{"b":0.000001,"c":{}},1e21,[null,true]],"é\"":"x\\","":{"d":"null"},"e":"{\n:"}"#;
        assert_eq!(flat(json), ["a.b=0.000001", "a=1e21", "a=true", "é\"=x\\", "d=null", "e={\n:"]);
        assert_eq!(flat("{\n\t\"a\" : 1 ,\r\n \"b\": \"cut of"), ["a=1", "b=\"cut of"]);
        assert_eq!(flat(&format!("{{\"a\":{}1{}}}", "[".repeat(100_000), "]".repeat(100_000))), ["a=1"]);
    }

    proptest::proptest! {
        #[test]
        fn no_text_is_refused(json in r#"[\[\]{},:" \\aé1]{0,30}"#) {
            assert!(flat(&json).len() <= json.len());
        }
    }
}
