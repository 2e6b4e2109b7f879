//! The text of a sharding key: functions of columns and literals.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::hash::HASHES;
use super::key::{Arithmetic, CONVERSIONS, Key, is_bare, is_word_letter};
use crate::id::spelling::split_quoted;

/// The most columns, functions and parentheses in a key. It bounds both the parser's stack and the work per id.
const MAX_TERMS: usize = 64;

impl Key {
    /// `None` for a key that is random, as is any function of `rand()`.
    pub(super) fn parse(text: &str) -> Result<Option<Self>> {
        let mut parser = Parser { rest: text, terms: 0, is_random: false };
        let key = parser.whole().map_err(|cause| {
            let names = HASHES.iter().map(|hash| hash.name).chain(CONVERSIONS.iter().map(|(name, _)| *name));
            anyhow!(
                "`{:.120}` is not supported: {cause}. Supported are rand(), and columns, alone or inside any \
                 nesting of x % N, modulo(x, N), intDiv(x, N), jumpConsistentHash(x, N), {}",
                text.trim(),
                names.collect::<Vec<_>>().join(", ")
            )
        })?;
        Ok((!parser.is_random).then_some(key))
    }
}

struct Parser<'a> {
    rest: &'a str,
    terms: usize,
    is_random: bool,
}

impl<'a> Parser<'a> {
    fn whole(&mut self) -> Result<Key> {
        let key = self.expression()?;
        ensure!(self.rest.trim().is_empty(), self.expected("its end"));
        Ok(key)
    }

    fn count_term(&mut self) -> Result<()> {
        self.terms += 1;
        ensure!(self.terms <= MAX_TERMS, "it has more than {MAX_TERMS} columns, functions and parentheses");
        Ok(())
    }

    fn expression(&mut self) -> Result<Key> {
        self.count_term()?;
        let mut key = self.operand()?;
        loop {
            let arithmetic = if self.eat('%') || self.eat_keyword("mod") {
                Arithmetic::Modulo(self.divisor()?)
            } else if self.eat_keyword("div") {
                Arithmetic::IntDiv(self.divisor()?)
            } else {
                return Ok(key);
            };
            self.count_term()?;
            key = Key::Arithmetic(arithmetic, key.into());
        }
    }

    fn operand(&mut self) -> Result<Key> {
        let key = if self.eat('(') {
            self.expression()?
        } else if let Some(quote) = self.rest.trim_start().chars().next().filter(|first| ['`', '"'].contains(first)) {
            return self.quoted_name(quote).map(Key::Column);
        } else {
            let name = self.peek_word();
            ensure!(is_bare(name), self.expected("a column or a function"));
            self.rest = &self.rest[name.len()..];
            if !self.eat('(') {
                return Ok(Key::Column(name.to_owned()));
            }
            self.arguments(name)?
        };
        self.expect(')')?;
        Ok(key)
    }

    /// Reads the arguments of `function`.
    fn arguments(&mut self, function: &str) -> Result<Key> {
        if function.eq_ignore_ascii_case("rand") || matches!(function, "rand32" | "rand64") {
            self.is_random = true;
            return Ok(Key::Column(String::new()));
        }
        if let Some(conversion) = CONVERSIONS.iter().find(|(name, _)| *name == function) {
            return Ok(Key::Conversion(conversion, self.expression()?.into()));
        }
        if let Some(hash) = HASHES.iter().find(|hash| hash.name == function) {
            let mut arguments = vec![self.expression()?];
            while hash.takes_bytes() && self.eat(',') {
                arguments.push(self.expression()?);
            }
            return Ok(Key::Hash(hash, arguments));
        }
        let second: fn(&mut Self) -> Result<Arithmetic> = match function {
            "modulo" | "mod" | "MOD" => |parser| parser.divisor().map(Arithmetic::Modulo),
            "intDiv" => |parser| parser.divisor().map(Arithmetic::IntDiv),
            "jumpConsistentHash" => |parser| parser.buckets().map(Arithmetic::Jump),
            _ => bail!("the function `{function:.40}` is unknown"),
        };
        let first = self.expression()?;
        self.expect(',')?;
        Ok(Key::Arithmetic(second(self)?, first.into()))
    }

    fn divisor(&mut self) -> Result<i128> {
        let divisor = self.constant()?;
        ensure!(divisor != 0, "it divides by 0");
        Ok(divisor)
    }

    fn buckets(&mut self) -> Result<u32> {
        let buckets = self.constant()?;
        ensure!((1..=i32::MAX.into()).contains(&buckets), "the number of buckets must be from 1 to {}", i32::MAX);
        Ok(buckets as u32)
    }

    fn constant(&mut self) -> Result<i128> {
        let sign = if self.eat('-') { -1 } else { 1 };
        let digits = self.peek_word();
        let literal = digits.parse::<u64>().ok().map(|magnitude| sign * i128::from(magnitude));
        let literal = literal.filter(|&literal| literal >= i64::MIN.into());
        let literal = literal.ok_or_else(|| self.expected("a decimal integer of at most 64 bits"))?;
        self.rest = &self.rest[digits.len()..];
        Ok(literal)
    }

    fn quoted_name(&mut self, quote: char) -> Result<String> {
        let (name, rest) = split_quoted(self.rest.trim_start())
            .with_context(|| format!("a {quote} is not closed, or the column's name has an unknown escape"))?;
        ensure!(!name.is_empty(), "the column's name is empty");
        ensure!(!name.contains(char::is_control), "the column's name has a control character");
        self.rest = rest;
        Ok(name)
    }

    fn peek_word(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        &self.rest[..self.rest.find(|c| !is_word_letter(c)).unwrap_or(self.rest.len())]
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
