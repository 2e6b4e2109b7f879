//! The six id types, and their one encoding: RowBinary, from the engine's reply to ClickHouse's pipe.

mod radix;
pub(crate) mod set;

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The longest String id, in bytes.
pub(crate) const MAX_TEXT: usize = 2048;

/// The ClickHouse type of an id or of a sharding field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum IdType {
    UInt64,
    UInt32,
    Int64,
    Int32,
    #[serde(rename = "UUID")]
    Uuid,
    String,
}

/// An id as an engine gives it, or as a person reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value<'a> {
    Int(i128),
    Uuid(Uuid),
    /// Also the spelling of an integer or a UUID.
    Text(&'a str),
}

impl IdType {
    /// The bytes of one id, unless they vary.
    pub(crate) fn width(self) -> Option<usize> {
        match self {
            Self::UInt32 | Self::Int32 => Some(4),
            Self::UInt64 | Self::Int64 => Some(8),
            Self::Uuid => Some(16),
            Self::String => None,
        }
    }

    /// The least and greatest value of an integer type.
    pub(crate) fn range(self) -> Option<(i128, i128)> {
        match self {
            Self::UInt64 => Some((0, u64::MAX.into())),
            Self::UInt32 => Some((0, u32::MAX.into())),
            Self::Int64 => Some((i64::MIN.into(), i64::MAX.into())),
            Self::Int32 => Some((i32::MIN.into(), i32::MAX.into())),
            Self::Uuid | Self::String => None,
        }
    }

    /// Appends `value` to `out`, or refuses a value that this type cannot hold exactly.
    pub(crate) fn encode(self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        let misfit = || anyhow!("`{:.80}` is no {self}", value.to_string());
        match (self, value) {
            (Self::String, Value::Text(text)) => {
                ensure!(text.len() <= MAX_TEXT, "`{text:.40}...` is longer than the limit of {MAX_TEXT} bytes");
                write_varint(text.len() as u64, out);
                out.extend_from_slice(text.as_bytes());
            }
            (Self::String, other) => self.encode(Value::Text(&other.to_string()), out)?,
            (Self::Uuid, Value::Uuid(uuid)) => {
                let (high, low) = uuid.as_u64_pair();
                out.extend_from_slice(&high.to_le_bytes());
                out.extend_from_slice(&low.to_le_bytes());
            }
            (Self::Uuid, Value::Text(text)) => self.encode(Value::Uuid(text.parse().map_err(|_| misfit())?), out)?,
            (Self::Uuid, Value::Int(_)) | (_, Value::Uuid(_)) => return Err(misfit()),
            (_, Value::Text(text)) => self.encode(Value::Int(text.parse().map_err(|_| misfit())?), out)?,
            (_, Value::Int(int)) => match (self.range(), self.width()) {
                (Some((min, max)), Some(width)) if (min..=max).contains(&int) => {
                    out.extend_from_slice(&int.to_le_bytes()[..width]);
                }
                _ => bail!("{int} is out of the range of {self}"),
            },
        }
        Ok(())
    }

    /// The value of one encoded id.
    pub(crate) fn decode(self, id: &[u8]) -> Value<'_> {
        use bytemuck::pod_read_unaligned as read;
        match self {
            Self::UInt64 => Value::Int(read::<u64>(id).into()),
            Self::UInt32 => Value::Int(read::<u32>(id).into()),
            Self::Int64 => Value::Int(read::<i64>(id).into()),
            Self::Int32 => Value::Int(read::<i32>(id).into()),
            Self::Uuid => Value::Uuid(Uuid::from_u64_pair(read(&id[..8]), read(&id[8..]))),
            Self::String => Value::Text(str::from_utf8(text_of(id)).unwrap_or("\u{fffd}")),
        }
    }

    /// The length of the id that `bytes` begin with. `None` if they hold no whole id.
    pub(crate) fn first_len(self, bytes: &[u8]) -> Option<usize> {
        let len = match self.width() {
            Some(width) => width,
            None => {
                let (len, prefix) = read_varint(bytes)?;
                prefix.checked_add(usize::try_from(len).ok()?)?
            }
        };
        (len <= bytes.len()).then_some(len)
    }

    /// Each encoded id in `ids`.
    pub(crate) fn split(self, mut ids: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || ids.split_off(..self.first_len(ids)?))
    }
}

/// The bytes of an encoded String id, without its length.
pub(crate) fn text_of(id: &[u8]) -> &[u8] {
    &id[read_varint(id).map_or(0, |(_, prefix)| prefix)..]
}

pub(crate) fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The LEB128 number that `bytes` begin with, and its length.
pub(crate) fn read_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (position, byte) in bytes.iter().take(9).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * position);
        if byte & 0x80 == 0 {
            return Some((value, position + 1));
        }
    }
    None
}

impl fmt::Display for IdType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for IdType {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(int) => int.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(id_type: IdType, text: &str) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        id_type.encode(Value::Text(text), &mut out).map(|()| out)
    }

    #[test]
    fn ids_are_encoded_as_row_binary() {
        let uuid = b"\x77\x66\x55\x44\x33\x22\x11\x00\xff\xee\xdd\xcc\xbb\xaa\x99\x88";
        let cases: [(IdType, &str, &[u8]); 6] = [
            (IdType::UInt64, "18446744073709551615", &[0xff; 8]),
            (IdType::UInt32, "258", &[2, 1, 0, 0]),
            (IdType::Int64, "-9223372036854775808", &[0, 0, 0, 0, 0, 0, 0, 0x80]),
            (IdType::Int32, "-2", &[0xfe, 0xff, 0xff, 0xff]),
            (IdType::Uuid, "00112233-4455-6677-8899-aabbccddeeff", uuid),
            (IdType::String, "é", &[2, 0xc3, 0xa9]),
        ];
        for (id_type, text, bytes) in cases {
            assert_eq!(encoded(id_type, text).unwrap(), bytes);
            assert_eq!(id_type.decode(bytes).to_string(), text);
        }
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused() {
        let refusal = |id_type, text| encoded(id_type, text).unwrap_err().to_string();
        assert_eq!(refusal(IdType::UInt32, "4294967296"), "4294967296 is out of the range of UInt32");
        assert_eq!(refusal(IdType::UInt64, "-1"), "-1 is out of the range of UInt64");
        assert_eq!(refusal(IdType::Int64, "1.0"), "`1.0` is no Int64");
        assert_eq!(refusal(IdType::Uuid, "7"), "`7` is no UUID");
    }
}
