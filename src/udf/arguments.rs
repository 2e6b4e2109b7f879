//! The arguments of one call of an executable function, read by its signature.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use byteorder::{ByteOrder, LE};

use super::forms::WINDOW_FAULTS;
use super::signature::{Argument, Executable};
use crate::config::Source;
use crate::id::{IdType, text_of};
use crate::request::Search;
use crate::window::{LEAST_PLAUSIBLE, Window};
use crate::wire::blocks::Block;

pub(crate) struct Arguments {
    function: Executable,
    block: Block,
}

impl Arguments {
    pub(crate) fn new(function: Executable) -> Self {
        Self { function, block: Block::default() }
    }

    /// Reads the next block in Native. `false` at the end of the input.
    pub(crate) fn read_block(&mut self, input: &mut impl BufRead) -> Result<bool> {
        self.block.read_native(input)
    }

    /// Reads the next row in RowBinary, which does not say what types it has.
    pub(crate) fn read_row(&mut self, input: &mut impl BufRead) -> Result<()> {
        self.block.read_row_binary(self.function.arguments().iter().filter_map(|argument| argument.fixed_type()), input)
    }

    pub(crate) fn rows(&self) -> usize {
        self.block.rows
    }

    /// Fails unless they have the types that the function has for `source`.
    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        let expected = self.function.typed_arguments(source);
        let is_alike = |((_, expected), (found, _)): (&(Argument, String), &(String, Vec<u8>))| {
            found == expected || expected == "DateTime" && found.starts_with("DateTime(")
        };
        ensure!(
            expected.len() == self.block.columns.len() && expected.iter().zip(&self.block.columns).all(is_alike),
            "the functions were made for another `id_type` than this host's source `{}` has: `clickwit \
             install` makes them anew",
            source.name
        );
        Ok(())
    }

    /// Each row's value in RowBinary, end to end. It is empty if the call lacks this argument.
    pub(crate) fn values(&self, argument: Argument) -> &[u8] {
        let position = self.function.arguments().iter().position(|&known| known == argument);
        position.and_then(|position| self.block.columns.get(position)).map_or(&[], |(_, values)| values)
    }

    /// Each row's value of a String.
    pub(crate) fn strings(&self, argument: Argument) -> impl Iterator<Item = &[u8]> {
        IdType::String.split(self.values(argument)).map(text_of)
    }

    /// The first value of a String that is not empty, if there is one.
    pub(crate) fn bytes(&self, argument: Argument) -> &[u8] {
        self.strings(argument).find(|text| !text.is_empty()).unwrap_or_default()
    }

    pub(crate) fn text(&self, argument: Argument) -> Result<&str> {
        str::from_utf8(self.bytes(argument)).ok().with_context(|| format!("the {} is not valid UTF-8", argument.name()))
    }

    /// The first row's value of a UInt8, a UInt32 or a DateTime, once the types have been [checked](Self::check).
    pub(crate) fn number(&self, argument: Argument) -> u32 {
        let values = self.values(argument);
        LE::read_uint(values, values.len() / self.rows()) as u32
    }

    /// Fails if the SQL has found a fault in the window.
    pub(crate) fn check_window(&self) -> Result<()> {
        let fault = self.values(Argument::Fault).first().and_then(|number| number.checked_sub(1));
        fault.and_then(|at| WINDOW_FAULTS.get(usize::from(at))).map_or(Ok(()), |fault| bail!(*fault))
    }

    pub(crate) fn search(&self) -> Result<Search> {
        let window = if self.function.arguments().contains(&Argument::Since) {
            Window::new(self.number(Argument::Since), self.number(Argument::Until))?
        } else if self.function.arguments().contains(&Argument::SinceText) {
            Window::new(self.bound(Argument::SinceText, f64::floor)?, self.bound(Argument::UntilText, f64::ceil)?)?
        } else {
            Window::default()
        };
        Ok(Search::new(self.text(Argument::Query)?, window))
    }

    /// ClickHouse spells a DateTime for a view in the value's own zone, and does not say which that is. It spells an
    /// INTERVAL as its bare number, so a small one is not taken for a time.
    fn bound(&self, argument: Argument, round: fn(f64) -> f64) -> Result<u32> {
        let text = self.text(argument)?;
        let with_offset = || Some(text.parse::<jiff::Timestamp>().ok()?.as_duration().as_secs_f64());
        let number = text.parse().ok().filter(|&number| number == 0.0 || number >= f64::from(LEAST_PLAUSIBLE));
        let seconds = number.or_else(with_offset).map(round).with_context(|| {
            format!(
                "the view was given `{text:.40}`, which is no Unix time after 1973, and no time with its zone: give since \
                 and until as in toUnixTimestamp(now() - INTERVAL 1 HOUR)"
            )
        })?;
        ensure!((0.0..=u32::MAX.into()).contains(&seconds), WINDOW_FAULTS[1]);
        Ok(seconds as u32)
    }
}
