//! A string of bits by which SQL turns most rows away before they are sent to a lookup.
//!
//! Each integer id sets one bit. It pays for a middling answer, whose matches are a small share of the rows read.

use crate::id::{IdType, Value};

/// Above so many ids, a sieve that is short enough for a query's text lets too much through.
const MAX_IDS: u64 = 300_000;
const MAX_LEN: usize = 128 << 10;
/// With two bytes for each id, one other id in sixteen gets through.
const BYTES_PER_ID: usize = 2;
/// An id's product with this odd number has well-mixed high bits.
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The sieve of `count` ids, whose length is a power of two. It is empty if they are too many.
pub(super) fn of(id_type: IdType, runs: &[&[u8]], count: u64) -> Vec<u8> {
    if count > MAX_IDS {
        return Vec::new();
    }
    let mut sieve = vec![0; (count as usize * BYTES_PER_ID).next_power_of_two().min(MAX_LEN)];
    let mask = sieve.len() - 1;
    for id in runs.iter().flat_map(|run| id_type.split(run)) {
        let Value::Int(number) = id_type.decode(id) else { unreachable!("only integers have a sieve") };
        let hash = (number as u64).wrapping_mul(MIXER);
        sieve[(hash >> 44) as usize & mask] |= 1 << (hash >> 61);
    }
    sieve
}

/// SQL that is true if the integer `id` may be among those that made `sieve`, which must not be empty.
pub(crate) fn sql(id: &str, sieve: &str) -> String {
    let hash = format!("toUInt64({id}) * {MIXER}");
    let position = format!("bitAnd(bitShiftRight({hash}, 44), length({sieve}) - 1) + 1");
    format!("bitTest(reinterpretAsUInt8(substring({sieve}, {position}, 1)), bitShiftRight({hash}, 61))")
}
