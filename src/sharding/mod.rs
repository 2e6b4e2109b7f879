//! Where a Distributed table puts a row.
//!
//! The key's value, cut to 32 bits unless its type has 64, picks one of the shards' slots. A shard has as many slots
//! as its weight.

mod divisor;
mod hash;
mod parser;
mod slots;
mod step;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

use self::hash::Hash;
use self::parser::{Call, Key};
use self::slots::Slots;
use self::step::{Integer, Step};
use crate::id::{IdType, text_of};

/// Values that go through each step together: few enough to stay in the first-level cache.
const CHUNK: usize = 512;

/// A sharding key over one column, and the shards' weights.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    key: Key,
    column_type: IdType,
    /// What makes an integer of a String or a UUID.
    first_hash: Option<&'static Hash>,
    steps: Vec<Step>,
    result: Integer,
    slots: Slots,
}

impl Placement {
    /// Reads `key`, an expression as `SHOW CREATE TABLE` prints it. `type_of` gives the type of the column that
    /// the key names, or the error for a name that it does not know. `None` for a key that places rows at random.
    pub(crate) fn parse(key: &str, weights: &[u32], type_of: impl Fn(&str) -> Result<IdType>) -> Result<Option<Self>> {
        let Some(key) = Key::parse(key)? else { return Ok(None) };
        let column_type = type_of(&key.column)?;
        let (first_hash, mut result, calls) = match (Integer::of(column_type), &key.calls[..]) {
            (Some(integer), calls) => (None, integer, calls),
            (None, [Call::Hash(hash), calls @ ..]) if hash.takes_bytes() => (Some(*hash), hash.result, calls),
            (None, _) => bail!(
                "a key must be an integer, but `{0}` is a {column_type}: hash it first, as in `cityHash64({0})`",
                key.column
            ),
        };
        let mut steps = Vec::new();
        for call in calls {
            let step = Step::new(*call, result);
            result = step.result;
            steps.push(step);
        }
        ensure!(!weights.is_empty(), "it needs `shard_weights`, one per shard, as in `shard_weights = [1, 1, 1]`");
        ensure!(weights.iter().any(|&weight| weight > 0), "`shard_weights` are all 0, so no shard would take a row");
        Ok(Some(Self { key, column_type, first_hash, steps, result, slots: Slots::new(weights) }))
    }

    /// The column that `key` reads, or `None` if it places rows at random.
    pub(crate) fn column_of(key: &str) -> Result<Option<String>> {
        Ok(Key::parse(key)?.map(|key| key.column))
    }

    /// The column that the key reads.
    pub(crate) fn column(&self) -> &str {
        &self.key.column
    }

    /// The key in one spelling, whatever spaces and quotes it was written with.
    pub(crate) fn key(&self) -> String {
        self.key.to_string()
    }

    /// Appends the shard, counted from 0, of each encoded value in `values`.
    pub(crate) fn place(&self, values: &[u8], shards: &mut Vec<u32>) {
        place(self, values, shards);
    }

    /// SQL for the number of the shard, counted from 1, on which a row belongs whose column has the SQL `value`.
    pub(crate) fn sql(&self, value: &str) -> String {
        // The cast is free where the types agree. Where they do not, it keeps this SQL true to `place`.
        let key = self.key.applied_to(format!("to{}({value})", self.column_type));
        self.slots.sql(&match self.result {
            Integer { signed: false, .. } => key,
            Integer { bytes: 8, .. } => format!("toUInt64({key})"),
            _ => format!("toUInt32({key})"),
        })
    }

    /// Takes values off the front of `values` and puts them in `words` as integers. Returns how many.
    #[inline(always)]
    fn load(&self, values: &mut &[u8], words: &mut [u64; CHUNK]) -> usize {
        match (self.first_hash, self.column_type) {
            (None, IdType::UInt32) => load_fixed(values, words, |id| u32::from_le_bytes(id).into()),
            (None, IdType::Int32) => load_fixed(values, words, |id| i32::from_le_bytes(id) as u64),
            (None, _) => load_fixed(values, words, u64::from_le_bytes),
            (Some(hash), IdType::Uuid) => load_fixed(values, words, |id: [u8; 16]| hash.of_bytes(&id)),
            (Some(hash), _) => {
                let mut count = 0;
                for (word, id) in words.iter_mut().zip(IdType::String.split(values)) {
                    *word = hash.of_bytes(text_of(id));
                    *values = &values[id.len()..];
                    count += 1;
                }
                count
            }
        }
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
    let kept_bits = if placement.result.bytes == 8 { u64::MAX } else { u32::MAX.into() };
    while let count @ 1.. = placement.load(&mut values, &mut words) {
        let words = &mut words[..count];
        for step in &placement.steps {
            step.apply(words);
        }
        replace_each(words, |word| word & kept_bits);
        placement.slots.pick(words, shards);
    }
}

#[inline(always)]
fn replace_each(words: &mut [u64], new: impl Fn(u64) -> u64) {
    for word in words {
        *word = new(*word);
    }
}
