//! Terms that are valid, but are likely not what their author meant. `clickwit explain` points them out.

use super::tree::{is_in_names, quoted, starts_a_name};
use super::{Leaf, Tree, plain};

/// A sentence on each term of `tree` that looks like a comparison and is searched for as text, and on a backslash that
/// is dropped. `typed` is the query as it was written, which shows whether the author asked for text.
pub(crate) fn hints(typed: &str, tree: &Tree) -> Vec<String> {
    if typed.starts_with(plain::OPENING) {
        return Vec::new();
    }
    let hint = |(field, leaf): (Option<&str>, &Leaf)| match leaf {
        Leaf::Text(text) if field.is_none() && !typed.contains(&quoted(text)) => {
            let meant = comparison(text)?;
            Some(format!("`{text}` is searched for as text. To test a field, write a colon after its name: `{meant}`"))
        }
        _ => None,
    };
    let has_regex = tree.terms().iter().any(|(_, leaf)| matches!(leaf, Leaf::Regex(_)));
    let escapes_a_letter =
        typed.replace(r"\\", "").split('\\').skip(1).any(|rest| rest.starts_with(char::is_alphanumeric));
    let dropped = r"A backslash before a letter or digit is dropped. To search for one, as in a path, write `\\`.";
    let dropped = (escapes_a_letter && !has_regex).then(|| dropped.to_owned());
    tree.terms().into_iter().filter_map(hint).chain(dropped).collect()
}

/// The term for `text`, if that reads like `status>=500`, or like either half of it with a space in between.
fn comparison(text: &str) -> Option<String> {
    const SIGNS: [char; 4] = ['<', '>', '=', '!'];
    let (name, rest) = text.split_at(text.find(SIGNS)?);
    let value = rest.trim_start_matches(SIGNS);
    let is_name = name.starts_with(starts_a_name) && name.chars().all(is_in_names) && !name.ends_with('-');
    let is_number = value.starts_with(|letter: char| letter.is_ascii_digit());
    if !(is_name || name.is_empty() && is_number) || value.contains(SIGNS) {
        return None;
    }
    let signs = &rest[..rest.len() - value.len()];
    let (name, value) = (if name.is_empty() { "FIELD" } else { name }, if value.is_empty() { "VALUE" } else { value });
    match signs {
        "<" | "<=" | ">" | ">=" => Some(format!("{name}:{signs}{value}")),
        "=" | "==" => Some(format!("{name}:{value}")),
        "!=" | "<>" => Some(format!("NOT {name}:{value}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::parser::parse;

    #[test]
    fn a_backslash_that_is_dropped_is_pointed_out() {
        let count = |typed: &str| hints(typed, &parse(typed).unwrap()).len();
        assert_eq!([r#""C:\temp""#, r#""C:\\temp""#, r"a\(b", r"/\d+/"].map(count), [1, 0, 0, 0]);
    }

    #[test]
    fn a_comparison_without_a_colon_is_pointed_out() {
        let found = |typed: &str| hints(typed, &parse(typed).unwrap());
        for (typed, meant) in [
            ("disk status>=500", "status:>=500"),
            ("-http.status==200", "http.status:200"),
            ("level!=info", "NOT level:info"),
            ("status >=500", "FIELD:>=500"),
            ("status< 500", "status:<VALUE"),
        ] {
            assert!(matches!(&found(typed)[..], [hint] if hint.ends_with(&format!("`{meant}`"))), "{typed}");
        }
        for typed in
            ["status:>=500", r#""a>=5""#, "body:a=5", "List<String> a->b a=>b <div> no!", &plain::wrap("b a>5")]
        {
            assert!(found(typed).is_empty(), "{typed}");
        }
    }
}
