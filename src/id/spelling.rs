//! How ClickHouse spells quoted text and lists of arguments when it prints a type, a table's engine or a key.

/// The characters that follow a backslash in quoted text, each with its meaning. The names of types are written with
/// these, and are part of cache keys and fingerprints, so the list must not change.
const ESCAPES: [(char, char); 8] =
    [('\\', '\\'), ('\'', '\''), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('0', '\0'), ('b', '\x08'), ('f', '\x0c')];

/// `text` in single quotes.
pub(super) fn literal(text: &str) -> String {
    let escape = |letter: char| match ESCAPES.iter().find(|escape| escape.1 == letter) {
        Some((sign, _)) => format!("\\{sign}"),
        None => letter.into(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// The text that `quoted` stands for, if it is properly enclosed in `quote`.
pub(super) fn unquote(quoted: &str, quote: char) -> Option<String> {
    let (mut text, mut letters) = (String::new(), quoted.strip_prefix(quote)?.strip_suffix(quote)?.chars());
    while let Some(letter) = letters.next() {
        text.push(match letter {
            '\\' => match letters.next()? {
                next if next == quote => quote,
                next => ESCAPES.iter().find(|escape| escape.0 == next)?.1,
            },
            _ if letter == quote => letters.next().filter(|&next| next == quote)?,
            _ => letter,
        });
    }
    Some(text)
}

/// The name that `argument` stands for, whether it is bare, in single quotes or in backticks.
pub(crate) fn unquoted(argument: &str) -> String {
    unquote(argument, '\'').or_else(|| unquote(argument, '`')).unwrap_or_else(|| argument.to_owned())
}

/// A name with arguments in parentheses. Functions, engines and types are all written that way.
pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) arguments: Vec<&'a str>,
    /// What follows the closing parenthesis.
    pub(super) rest: &'a str,
}

/// The call that `text` begins with.
pub(super) fn call(text: &str) -> Option<Call<'_>> {
    let (name, text) = text.split_once('(')?;
    let (mut arguments, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    let mut letters = text.char_indices();
    while let Some((place, letter)) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => drop(letters.next()),
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, '\'' | '`' | '"') => quote = Some(letter),
            (None, '(' | '[') => depth += 1,
            (None, ',' | ')') if depth == 0 => {
                arguments.push(text[start..place].trim());
                start = place + 1;
                if letter == ')' {
                    return Some(Call { name, arguments, rest: &text[start..] });
                }
            }
            (None, ')' | ']') => depth -= 1,
            (None, _) => {}
        }
    }
    None
}

/// The arguments of `function`, if `text` begins with a call of it.
pub(crate) fn arguments_of<'a>(text: &'a str, function: &str) -> Option<Vec<&'a str>> {
    call(text).filter(|call| call.name == function).map(|call| call.arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_the_fourth_argument_whatever_the_names_hold() {
        let arguments = |engine| arguments_of(engine, "Distributed");
        let engine = r"Distributed('a,)', 'it\'s', 't', intDiv(`x, (y`, 10) % 3, 'policy') SETTINGS a = (1)";
        assert_eq!(arguments(engine).unwrap(), ["'a,)'", r"'it\'s'", "'t'", "intDiv(`x, (y`, 10) % 3", "'policy'"]);
        assert_eq!(unquoted(arguments(engine).unwrap()[1]), "it's");
        assert_eq!(arguments("Distributed('c', '', 't')").unwrap().len(), 3);
        assert_eq!(arguments("MergeTree ORDER BY (a, b)"), None);
    }

    #[test]
    fn a_name_is_read_with_each_of_its_escapes() {
        assert_eq!(["t", r"'a\tb'", r"`a\`b\\`", "'it''s'"].map(unquoted), ["t", "a\tb", "a`b\\", "it's"]);
        assert_eq!(literal("\\'\n\r\t\0\x08\x0c`"), r"'\\\'\n\r\t\0\b\f`'");
    }
}
