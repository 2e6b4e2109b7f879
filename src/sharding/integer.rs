//! ClickHouse's integer types of up to 64 bits.
//!
//! A value of any of them is held in a 64-bit word, extended with its sign if its type has one.

use crate::id::IdType;

/// One of ClickHouse's integer types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Integer {
    pub(super) signed: bool,
    pub(super) bytes: u32,
}

impl Integer {
    /// ClickHouse hashes an Enum or an IPv4 address as the integer that it is stored as.
    pub(super) fn of(id_type: IdType) -> Option<Self> {
        match id_type {
            IdType::Enum(enumeration) => Some(Self { signed: true, bytes: enumeration.bytes() }),
            IdType::IPv4 => Self::of(IdType::UInt32),
            _ => {
                id_type.range().map(|(least, most)| Self { signed: least < 0, bytes: ((most - least).ilog2() + 1) / 8 })
            }
        }
    }

    /// A literal has the narrowest type that holds it, and a sign only if it needs one.
    pub(super) fn of_literal(literal: i128) -> Self {
        let of_width = |bytes| Self { signed: literal < 0, bytes };
        [1, 2, 4].map(of_width).into_iter().find(|narrow| narrow.cast(literal) == literal).unwrap_or(of_width(8))
    }

    #[inline(always)]
    pub(super) fn mask(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes)
    }

    /// The low bits of `word`, read as this type.
    #[inline(always)]
    pub(super) fn wrap(self, word: u64) -> u64 {
        let sign = u64::from(self.signed) << (8 * self.bytes - 1);
        ((word & self.mask()) ^ sign).wrapping_sub(sign)
    }

    pub(super) fn cast(self, value: i128) -> i128 {
        let word = self.wrap(value as u64);
        if self.signed { (word as i64).into() } else { word.into() }
    }

    /// All ones for a negative value, else 0.
    #[inline(always)]
    pub(super) fn sign(self, word: u64) -> u64 {
        (u64::from(self.signed) & (word >> 63)).wrapping_neg()
    }
}

#[inline(always)]
pub(super) fn replace_each(words: &mut [u64], new: impl Fn(u64) -> u64) {
    for word in words {
        *word = new(*word);
    }
}
