//! The smallest pieces of the portable syntax: spaces, operators, names, words and quoted text.

use winnow::ascii::Caseless;
use winnow::combinator::{alt, delimited, eof, not, opt, peek, preceded, repeat, terminated};
use winnow::error::{ErrMode, ParserError};
use winnow::prelude::*;
use winnow::token::{any, none_of, one_of, take_while};

use super::tree::{is_in_names, starts_a_name};
use super::words::{ANY, ONE};

/// Why a query cannot be read, and where.
#[derive(Debug)]
pub(super) struct Fault {
    /// The fault's place, as the number of bytes from there to the end of the query.
    pub(super) rest: usize,
    pub(super) cause: String,
}

impl ParserError<&str> for Fault {
    type Inner = Self;

    fn from_input(input: &&str) -> Self {
        Self { rest: input.len(), cause: String::new() }
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

pub(super) type Parsed<T> = ModalResult<T, Fault>;

/// Ends the parse with an error that points at the start of `place`.
pub(super) fn refuse<T>(place: &str, cause: impl Into<String>) -> Parsed<T> {
    Err(ErrMode::Cut(Fault { rest: place.len(), cause: cause.into() }))
}

/// Runs `parser`, and refuses the query with `cause` if the text does not fit it.
pub(super) fn expect<'a, T>(
    input: &mut &'a str,
    parser: impl Parser<&'a str, T, ErrMode<Fault>>,
    cause: &str,
) -> Parsed<T> {
    opt(parser).parse_next(input)?.map_or_else(|| refuse(input, cause), Ok)
}

/// Takes `parser`'s text if it comes next.
pub(super) fn skip<'a, T>(input: &mut &'a str, parser: impl Parser<&'a str, T, ErrMode<Fault>>) -> Parsed<bool> {
    Ok(opt(parser).parse_next(input)?.is_some())
}

/// A space of any kind, one without width that came along with pasted text, or a comma before a space.
fn space(input: &mut &str) -> Parsed<()> {
    let is_space = |letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}');
    (opt(','), one_of(is_space)).void().parse_next(input)
}

pub(super) fn spaces(input: &mut &str) -> Parsed<()> {
    repeat(0.., space).parse_next(input)
}

/// Succeeds, without taking anything, where a bare word ends.
pub(super) fn word_end(input: &mut &str) -> Parsed<()> {
    let sign = one_of(['(', ')', '"', '“', '”', '^', '~']);
    peek(alt((space, eof.void(), sign.void(), alt(("&&", "||")).void()))).parse_next(input)
}

/// An operator that is written as a word, such as `AND`.
pub(super) fn keyword<'a>(name: &'static str) -> impl Parser<&'a str, (), ErrMode<Fault>> {
    (name, word_end).void()
}

pub(super) fn or(input: &mut &str) -> Parsed<()> {
    alt((keyword("OR"), "||".void(), keyword("|"))).parse_next(input)
}

pub(super) fn and(input: &mut &str) -> Parsed<()> {
    alt((keyword("AND"), "&&".void(), keyword("&"))).parse_next(input)
}

/// Text in straight quotes, or in the curly ones that phones and word processors write.
pub(super) fn quoted(input: &mut &str) -> Parsed<String> {
    let start = *input;
    let is_straight = one_of(['"', '“', '”']).parse_next(input)? == '"';
    let closes = move |letter: char| letter == '"' || !is_straight && matches!(letter, '“' | '”');
    let text = repeat(0.., alt((preceded('\\', any), none_of(closes)))).parse_next(input)?;
    if skip(input, one_of(closes))? { Ok(text) } else { refuse(start, "this quote is never closed") }
}

/// A word without quotes that also ends before any of `stops`. An unescaped `*` or `?` becomes a wildcard.
pub(super) fn bare<'a>(stops: &'static [char]) -> impl Parser<&'a str, String, ErrMode<Fault>> {
    let letter = alt((preceded('\\', any), '*'.value(ANY), '?'.value(ONE), none_of(stops)));
    repeat(1.., preceded(not(word_end), letter))
}

/// A field's name and its colon. The start of a URL, or of a path such as `std::fs`, is not a name.
pub(super) fn field(input: &mut &str) -> Parsed<String> {
    let name = (one_of(starts_a_name), take_while(0.., is_in_names)).take().map(str::to_owned);
    terminated(alt((quoted, name)), (':', not(alt(("//", ":"))))).parse_next(input)
}

/// Whether several values follow `sign`, as in `level=(a OR b)` and `level IN (a, b)`.
pub(super) fn is_group(mut rest: &str, sign: Sign) -> bool {
    matches!(sign, Sign::Colon | Sign::Equal | Sign::Unequal)
        && (rest.starts_with('(') || list_start(&mut rest).is_ok())
}

/// `IN` and its bracket, which is the result.
pub(super) fn list_start(input: &mut &str) -> Parsed<char> {
    preceded(("IN", spaces), one_of(['[', '('])).parse_next(input)
}

/// A value in single quotes, as SQL writes it.
pub(super) fn sql_string(input: &mut &str) -> Parsed<String> {
    let inside = repeat(0.., alt(("''".value('\''), none_of('\''))));
    delimited('\'', inside, ('\'', alt((word_end, peek(one_of([',', ']', '}'])).void())))).parse_next(input)
}

/// A time as SQL writes it, at whose space or parentheses a bare word would end.
pub(super) fn sql_time(input: &mut &str) -> Parsed<String> {
    let digits = |count: usize| take_while(count, '0'..='9');
    let clock = (digits(4), '-', digits(2), '-', digits(2), ' ', digits(2), ':').void();
    let rest = take_while(0.., |sign: char| sign.is_ascii_alphanumeric() || ":.+-".contains(sign));
    (alt((clock, Caseless("now()").void())), rest).take().map(str::to_owned).parse_next(input)
}

/// How a field is compared with a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    Colon,
    Equal,
    Unequal,
    /// With whether the bound is included.
    Below(bool),
    Above(bool),
}

/// A field's name as SQL or Kubernetes would write it, as in `attrs['a.b']`, `attrs.*` and `labels.helm.sh/chart`, and the
/// sign after it.
pub(super) fn comparison(input: &mut &str) -> Parsed<(String, Sign)> {
    let name = (one_of(starts_a_name), take_while(0.., |letter| is_in_names(letter) || letter == '/')).take();
    let key = |quote: char| delimited(('[', quote), take_while(1.., move |letter| letter != quote), (quote, ']'));
    let (name, key) = (name, opt(alt((key('\''), key('"'))))).parse_next(input)?;
    let mut name = key.map_or(name.to_owned(), |key| format!("{name}.{key}"));
    name.extend((name.ends_with('.') && skip(input, '*')?).then_some('*'));
    let equality = alt((alt(("!=", "<>")).value(Sign::Unequal), ('=', opt('=')).value(Sign::Equal)));
    let order = (one_of(['<', '>']), opt('=')).map(|(sign, equals)| match sign {
        '<' => Sign::Below(equals.is_some()),
        _ => Sign::Above(equals.is_some()),
    });
    // The third colon is that of an address such as `::1`.
    let colon = (':', alt((peek("::").void(), not(alt(("//", ":")))))).value(Sign::Colon);
    let list = terminated(opt(("NOT", space, spaces)), peek(list_start));
    let list = list.map(|not| if not.is_some() { Sign::Unequal } else { Sign::Equal });
    let sign = alt((colon, preceded(spaces, alt((equality, order))), preceded((space, spaces), list)));
    let sign = terminated(sign, spaces).parse_next(input)?;
    Ok((name, sign))
}

/// The text between two slashes, if the term ends there. So `/var/log` is an ordinary word.
pub(super) fn regex<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    let inside = repeat::<_, _, (), _, _>(1.., alt((preceded('\\', any), none_of('/')))).take();
    delimited('/', inside, ('/', word_end)).parse_next(input)
}

/// Digits with or without a fraction.
pub(super) fn number<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    let digits = || take_while(1.., '0'..='9');
    (digits(), opt(('.', digits()))).take().parse_next(input)
}
