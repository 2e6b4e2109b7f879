//! The text of a sharding key: one column inside a chain of functions.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::hash::{HASHES, Hash};

/// Bounds both the parser's stack and the work per id.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Key {
    pub(super) column: String,
    /// Innermost first.
    pub(super) calls: Vec<Call>,
}

/// A function and its literal. A divisor is not 0, and fits 64 bits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    Hash(&'static Hash),
    Modulo(i128),
    IntDiv(i128),
    Jump(u32),
}

impl Key {
    /// `None` for a key that is random, as is any function of `rand()`.
    pub(super) fn parse(text: &str) -> Result<Option<Self>> {
        let mut parser = Parser { rest: text, calls: Vec::new() };
        let column = parser.whole().map_err(|cause| {
            let hashes = HASHES.each_ref().map(|hash| hash.name).join(", ");
            anyhow!(
                "`{:.120}` is not supported: {cause}. Supported are rand(), and one column, alone or inside any \
                 nesting of x % N, modulo(x, N), intDiv(x, N), jumpConsistentHash(x, N), {hashes}",
                text.trim()
            )
        })?;
        Ok(column.map(|column| Self { column, calls: parser.calls }))
    }

    /// The key as SQL, with `value` for the column. It needs no parentheses to the left of a `%`.
    pub(super) fn applied_to(&self, value: String) -> String {
        self.calls.iter().fold(value, |inner, call| match call {
            Call::Hash(hash) => format!("{}({inner})", hash.name),
            Call::Modulo(divisor) => format!("{inner} % {divisor}"),
            Call::IntDiv(divisor) => format!("intDiv({inner}, {divisor})"),
            Call::Jump(buckets) => format!("jumpConsistentHash({inner}, {buckets})"),
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let column = match &self.column {
            name if is_bare(name) => name.clone(),
            name => format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`")),
        };
        f.write_str(&self.applied_to(column))
    }
}

fn is_word_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_bare(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_word_part)
}

/// Each method that reads an expression adds its functions to `calls` and gives its column, or `None` for `rand()`.
struct Parser<'a> {
    rest: &'a str,
    calls: Vec<Call>,
}

impl<'a> Parser<'a> {
    fn whole(&mut self) -> Result<Option<String>> {
        let column = self.expression(0)?;
        ensure!(self.rest.trim().is_empty(), self.expected("its end"));
        Ok(column)
    }

    fn expression(&mut self, depth: usize) -> Result<Option<String>> {
        let too_deep = || anyhow!("it is nested more than {MAX_DEPTH} deep");
        ensure!(depth <= MAX_DEPTH, too_deep());
        let column = self.operand(depth)?;
        loop {
            ensure!(self.calls.len() <= MAX_DEPTH, too_deep());
            let call = if self.eat('%') || self.eat_keyword("mod") {
                Call::Modulo(self.divisor()?)
            } else if self.eat_keyword("div") {
                Call::IntDiv(self.divisor()?)
            } else {
                return Ok(column);
            };
            self.calls.push(call);
        }
    }

    fn operand(&mut self, depth: usize) -> Result<Option<String>> {
        let column = if self.eat('(') {
            self.expression(depth + 1)?
        } else if let Some(quote) = ['`', '"'].into_iter().find(|&quote| self.eat(quote)) {
            return self.quoted_name(quote).map(Some);
        } else {
            let name = self.peek_word();
            ensure!(is_bare(name), self.expected("a column or a function"));
            self.rest = &self.rest[name.len()..];
            if !self.eat('(') {
                return Ok(Some(name.to_owned()));
            }
            self.arguments(name, depth + 1)?
        };
        self.expect(')')?;
        Ok(column)
    }

    fn arguments(&mut self, function: &str, depth: usize) -> Result<Option<String>> {
        let second: fn(&mut Self) -> Result<Call> = match function {
            _ if function.eq_ignore_ascii_case("rand") => return Ok(None),
            "rand32" | "rand64" => return Ok(None),
            "modulo" | "mod" | "MOD" => |parser| parser.divisor().map(Call::Modulo),
            "intDiv" => |parser| parser.divisor().map(Call::IntDiv),
            "jumpConsistentHash" => |parser| parser.buckets().map(Call::Jump),
            _ => {
                let hash = HASHES.iter().find(|hash| hash.name == function);
                let hash = hash.with_context(|| format!("the function `{function:.40}` is unknown"))?;
                let column = self.expression(depth)?;
                ensure!(!self.eat(','), "`{function}` has more than one argument");
                self.calls.push(Call::Hash(hash));
                return Ok(column);
            }
        };
        let column = self.expression(depth)?;
        self.expect(',')?;
        let call = second(self)?;
        self.calls.push(call);
        Ok(column)
    }

    fn divisor(&mut self) -> Result<i128> {
        let divisor = self.literal()?;
        ensure!(divisor != 0, "it divides by 0");
        Ok(divisor)
    }

    fn buckets(&mut self) -> Result<u32> {
        let buckets = self.literal()?;
        ensure!((1..=i32::MAX.into()).contains(&buckets), "the number of buckets must be from 1 to {}", i32::MAX);
        Ok(buckets as u32)
    }

    fn literal(&mut self) -> Result<i128> {
        let sign = if self.eat('-') { -1 } else { 1 };
        let digits = self.peek_word();
        let literal = digits.parse::<u64>().ok().map(|magnitude| sign * i128::from(magnitude));
        let literal = literal.filter(|&literal| literal >= i64::MIN.into());
        let literal = literal.ok_or_else(|| self.expected("a decimal integer of at most 64 bits"))?;
        self.rest = &self.rest[digits.len()..];
        Ok(literal)
    }

    /// Reads on after the opening `quote`.
    fn quoted_name(&mut self, quote: char) -> Result<String> {
        let (mut name, mut chars) = (String::new(), self.rest.chars());
        loop {
            match chars.next() {
                None => bail!("a {quote} is not closed"),
                Some('\\') => {
                    let escaped = chars.next().filter(|c| "\\`\"'".contains(*c));
                    name.push(escaped.context("the column's name has an unknown escape")?);
                }
                Some(c) if c != quote => name.push(c),
                Some(_) if chars.as_str().starts_with(quote) => name.extend(chars.next()),
                Some(_) => break,
            }
        }
        ensure!(!name.is_empty(), "the column's name is empty");
        self.rest = chars.as_str();
        Ok(name)
    }

    fn peek_word(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        &self.rest[..self.rest.find(|c| !is_word_part(c)).unwrap_or(self.rest.len())]
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        let found = self.peek_word().eq_ignore_ascii_case(keyword);
        if found {
            self.rest = &self.rest[keyword.len()..];
        }
        found
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest.trim_start().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: char) -> Result<()> {
        ensure!(self.eat(mark), self.expected(&format!("`{mark}`")));
        Ok(())
    }

    fn expected(&self, what: &str) -> anyhow::Error {
        match self.rest.trim() {
            "" => anyhow!("expected {what} at the end"),
            rest => anyhow!("expected {what} at `{rest:.20}`"),
        }
    }
}
