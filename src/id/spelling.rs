//! Writing and reading ClickHouse's quoted text, and reading the arguments in a type, a table's engine or a key.

const QUOTES: [char; 3] = ['\'', '`', '"'];
/// The characters that follow a backslash in quoted text, each with its meaning. The names of types are written with
/// these, and a host and its bridge compare those names, so the list must not change.
const ESCAPES: [(char, char); 8] =
    [('\\', '\\'), ('\'', '\''), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('0', '\0'), ('b', '\x08'), ('f', '\x0c')];

/// `text` as a string in SQL.
pub(crate) fn literal(text: &str) -> String {
    let escape = |letter: char| match ESCAPES.iter().find(|escape| escape.1 == letter) {
        Some((sign, _)) => format!("\\{sign}"),
        None => letter.into(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// `name` as the name of a column, table or function in SQL.
pub(crate) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"))
}

/// Reads the quoted string or name that `text` begins with. Gives its meaning, and the text after its closing quote.
pub(crate) fn split_quoted(text: &str) -> Option<(String, &str)> {
    let (mut meaning, mut letters) = (String::new(), text.chars());
    let quote = letters.next().filter(|first| QUOTES.contains(first))?;
    loop {
        meaning.push(match letters.next()? {
            '\\' => match letters.next()? {
                next if QUOTES.contains(&next) => next,
                next => ESCAPES.iter().find(|escape| escape.0 == next)?.1,
            },
            letter if letter != quote => letter,
            // A doubled quote stands for one.
            _ if letters.as_str().starts_with(quote) => letters.next()?,
            _ => return Some((meaning, letters.as_str())),
        });
    }
}

/// The name that `argument` stands for, whether it is bare or in quotes.
pub(crate) fn unquoted(argument: &str) -> String {
    match split_quoted(argument) {
        Some((name, "")) => name,
        _ => argument.to_owned(),
    }
}

/// Reads `name(a, b)`, which is how functions, table engines and types are all written. Gives the name, the arguments,
/// and the text after the closing parenthesis.
pub(super) fn split_arguments(text: &str) -> Option<(&str, Vec<&str>, &str)> {
    let (name, text) = text.split_once('(')?;
    let (mut arguments, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    let mut letters = text.char_indices();
    while let Some((place, letter)) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => drop(letters.next()),
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, _) if QUOTES.contains(&letter) => quote = Some(letter),
            (None, '(' | '[') => depth += 1,
            (None, ',' | ')') if depth == 0 => {
                arguments.push(text[start..place].trim());
                start = place + 1;
                if letter == ')' {
                    return Some((name, arguments, &text[start..]));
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
    split_arguments(text).filter(|(name, ..)| *name == function).map(|(_, arguments, _)| arguments)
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
