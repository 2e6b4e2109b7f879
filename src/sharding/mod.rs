//! Where a Distributed table puts a row.
//!
//! The key's value, cut to 32 bits unless its type has 64, picks one of the shards' slots. A shard has as many slots
//! as its weight.

mod divisor;
mod hash;
mod integer;
mod key;
mod parser;
mod program;
mod slots;
mod step;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

use self::integer::{Integer, replace_each};
use self::key::Key;
use self::program::{Program, Shortcut};
use self::slots::Slots;
use crate::id::spelling::literal;
use crate::id::{IdType, MAX_COLUMNS, text_of};

/// How many values go through each step together. They are few enough to stay in the processor's first-level cache.
const CHUNK: usize = 512;

/// A sharding key over the id or the sharding field, and the shards' weights.
#[derive(Clone)]
pub(crate) struct Placement {
    key: Key,
    /// The name and type in ClickHouse of the values that are placed. They may have several columns.
    column: String,
    column_type: IdType,
    program: Program,
    slots: Slots,
}

impl Placement {
    /// Reads `key`, an expression as `SHOW CREATE TABLE` prints it. `None` for a key that places rows at random.
    ///
    /// It places ids if it reads no column but those of `id`, which is their name and type in ClickHouse. Otherwise it
    /// places the values of a sharding field, which must have each column that [the key reads](Self::column_of).
    pub(crate) fn parse(key: &str, weights: &[u32], id: (&str, IdType), field: Option<IdType>) -> Result<Option<Self>> {
        let Some(key) = Key::parse(key)? else { return Ok(None) };
        let (names, (id_column, id_type)) = (key.columns(), id);
        let read = names.join(",");
        let (column, column_type) = match field {
            _ if names.iter().all(|name| id_type.names(id_column).any(|column| column == *name)) => id,
            Some(field) if field.columns().len() == names.len() && field.names(&read).eq(names.clone()) => {
                (&*read, field)
            }
            None if names.len() == 1 => bail!(
                "it names `{read}`, but the id is `{id_column}`: set `id_column = \"{read}\"` if that is the id's \
                 name in ClickHouse, or else `sharding_field = {{ name = \"{read}\", type = \"...\" }}`"
            ),
            _ => bail!(
                "it reads `{}`, so `sharding_field` must list one `{{ name = \"...\", type = \"...\" }}` for each of \
                 those, in that order",
                names.join("`, `")
            ),
        };
        let columns: Vec<_> = column_type.names(column).zip(column_type.columns().iter().copied()).collect();
        let program = Program::new(&key, &columns)?;
        ensure!(!weights.is_empty(), "it needs `shard_weights`, one per shard, as in `shard_weights = [1, 1, 1]`");
        ensure!(weights.iter().any(|&weight| weight > 0), "`shard_weights` are all 0, so no shard would take a row");
        Ok(Some(Self { column: column.to_owned(), key, column_type, program, slots: Slots::new(weights) }))
    }

    /// The columns that `key` reads, with commas between them, or `None` if it places rows at random.
    /// It fails for a key that is not supported.
    pub(crate) fn column_of(key: &str) -> Result<Option<String>> {
        Ok(Key::parse(key)?.map(|key| key.columns().join(",")))
    }

    /// The columns of the values that are placed, with commas between them: the id's, or else those that the key reads.
    pub(crate) fn column(&self) -> &str {
        &self.column
    }

    /// The key in one spelling, whatever spaces and quotes it was written with.
    pub(crate) fn key(&self) -> String {
        self.key.to_string()
    }

    /// Whether `key` is this key, however it is spelled.
    pub(crate) fn has_key(&self, key: &str) -> bool {
        matches!(Key::parse(key), Ok(Some(other)) if other.to_string() == self.key())
    }

    /// Appends the shard, counted from 0, of each encoded value in `values`.
    pub(crate) fn place(&self, values: &[u8], shards: &mut Vec<u32>) {
        place(self, values, shards);
    }

    /// SQL for the number of the shard, counted from 1, on which a row belongs. `value` is given the position and the
    /// name of each of [the columns](Self::column) that the key reads, and returns the SQL for it.
    pub(crate) fn sql(&self, value: impl Fn(usize, &str) -> String) -> String {
        let key = self.key.sql(&|name| {
            let position = self.column_type.names(&self.column).position(|each| each == name).unwrap_or_default();
            let value = value(position, name);
            // The cast is free where the types agree. Where they do not, it keeps this SQL true to `place`.
            match self.column_type.columns()[position] {
                IdType::Enum(_) | IdType::Date => value,
                IdType::FixedString(length) => format!("toFixedString({value}, {length})"),
                IdType::DateTime(zone) => {
                    format!("toTimeZone({value}, {})", literal(zone.iana_name().unwrap_or_default()))
                }
                plain => format!("to{plain}({value})"),
            }
        });
        self.slots.sql(&match self.program.result {
            Integer { signed: false, .. } => key,
            Integer { bytes: 8, .. } => format!("toUInt64({key})"),
            _ => format!("toUInt32({key})"),
        })
    }

    /// Takes values off the front of `values` and puts the program's first word for each in `words`. Returns how many.
    #[inline(always)]
    fn load(&self, values: &mut &[u8], words: &mut [u64; CHUNK]) -> usize {
        match (self.program.shortcut, self.column_type.width()) {
            (Some(Shortcut::Column), Some(8)) => load_fixed(values, words, u64::from_le_bytes),
            (Some(Shortcut::Column), Some(4)) if Integer::of(self.column_type).is_some_and(|int| int.signed) => {
                load_fixed(values, words, |id| i32::from_le_bytes(id) as u64)
            }
            (Some(Shortcut::Column), Some(4)) => load_fixed(values, words, |id| u32::from_le_bytes(id).into()),
            (Some(Shortcut::HashOfColumn(hash)), Some(16)) => {
                load_fixed(values, words, |id: [u8; 16]| hash.of_bytes(&id))
            }
            (Some(Shortcut::HashOfColumn(hash)), None) if self.column_type == IdType::String => {
                self.load_each(values, words, |id| hash.of_bytes(text_of(id)))
            }
            _ => self.load_each(values, words, |id| {
                // A damaged tuple has fewer columns. It matches no row, so any shard will do.
                let mut row = [&id[..0]; MAX_COLUMNS];
                let count = row.iter_mut().zip(self.column_type.split_columns(id)).map(|(to, from)| *to = from).count();
                if count == self.column_type.columns().len() { (self.program.first)(&row) } else { 0 }
            }),
        }
    }

    #[inline(always)]
    fn load_each(&self, values: &mut &[u8], words: &mut [u64], read: impl Fn(&[u8]) -> u64) -> usize {
        let mut count = 0;
        for (word, id) in words.iter_mut().zip(self.column_type.split(values)) {
            *word = read(id);
            *values = &values[id.len()..];
            count += 1;
        }
        count
    }
}

#[inline(always)]
fn load_fixed<const WIDTH: usize>(values: &mut &[u8], words: &mut [u64], read: impl Fn([u8; WIDTH]) -> u64) -> usize {
    let ids = values.as_chunks::<WIDTH>().0;
    let count = ids.len().min(words.len());
    for (word, id) in words.iter_mut().zip(ids) {
        *word = read(*id);
    }
    *values = &values[count * WIDTH..];
    count
}

/// Compiled once for each set of vector instructions, which is why all that it calls is `inline(always)`.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn place(placement: &Placement, mut values: &[u8], shards: &mut Vec<u32>) {
    let mut words = [0; CHUNK];
    let kept_bits = if placement.program.result.bytes == 8 { u64::MAX } else { u32::MAX.into() };
    while let count @ 1.. = placement.load(&mut values, &mut words) {
        let words = &mut words[..count];
        for step in &placement.program.steps {
            step.apply(words);
        }
        replace_each(words, |word| word & kept_bits);
        placement.slots.pick(words, shards);
    }
}
