//! The plain values of a JSON text, each under its dotted path.
//!
//! A parser that builds a tree would respell numbers through a float and limit the depth, so the text is only scanned.

use std::borrow::Cow;

/// Gives `take` each value but `null`, with its path. An array's elements share the array's path, and a number keeps
/// its spelling.
pub(super) fn flatten(mut json: &str, mut take: impl FnMut(&str, &str)) {
    // `starts` has the length of the path of each object that is open.
    let (mut path, mut starts) = (String::new(), Vec::new());
    while let Some(first) = json.chars().next() {
        let len = match first {
            '"' => string_len(json),
            _ => json.find(['{', '}', '[', ']', ',', ':', ' ']).unwrap_or(json.len()).max(1),
        };
        let token;
        (token, json) = json.split_at(len);
        match first {
            '{' => starts.push(path.len()),
            '}' => path.truncate(starts.pop().unwrap_or(0)),
            '[' | ']' | ',' | ':' | ' ' => {}
            _ if json.starts_with(':') => {
                path.truncate(starts.last().copied().unwrap_or(0));
                path.extend((!path.is_empty()).then_some('.'));
                path.push_str(&text_of(token));
            }
            _ if token == "null" => {}
            _ => take(&path, &text_of(token)),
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
        flatten(json, |path, value| values.push(format!("{path}={value}")));
        values
    }

    #[test]
    fn each_value_has_its_path_and_its_own_spelling() {
        let json = r#"{"a":[{"b":0.000001,"c":{}},1e21,[null,true]],"é\"":"x\\","":{"d":"null"},"e":"{\n:"}"#;
        assert_eq!(flat(json), ["a.b=0.000001", "a=1e21", "a=true", "é\"=x\\", "d=null", "e={\n:"]);
        assert_eq!(flat(&format!("{{\"a\":{}1{}}}", "[".repeat(100_000), "]".repeat(100_000))), ["a=1"]);
    }

    proptest::proptest! {
        #[test]
        fn no_text_is_refused(json in r#"[\[\]{},:" \\aé1]{0,30}"#) {
            assert!(flat(&json).len() <= json.len());
        }
    }
}
