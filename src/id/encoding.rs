//! From the values that engines give to RowBinary, and back to text that a person can read.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use uuid::Uuid;

use super::{IdType, MAX_TEXT, NOT_UTF8};

/// An id as an engine gives it, or as a person reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value<'a> {
    Int(i128),
    UInt128(u128),
    Uuid(Uuid),
    Ip(IpAddr),
    /// A String, or a value of any other type written as text.
    Text(&'a str),
    /// A FixedString that is not printable text. It is spelled in hexadecimal.
    Bytes(&'a [u8]),
    /// The values of several columns.
    Columns(&'a [Value<'a>]),
    /// The values of several columns, still in their encoding.
    Tuple(Encoded<'a>),
}

/// An id of several columns. Such ids are ordered by their bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoded<'a>(IdType, &'a [u8]);

impl Ord for Encoded<'_> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.1.cmp(other.1)
    }
}

impl PartialOrd for Encoded<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl IdType {
    /// Appends `value` to `out`, or refuses a value that this type cannot hold exactly.
    pub(crate) fn encode(self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        match (self, value, self.range().zip(self.width())) {
            (_, Value::Int(int), Some(((least, most), width))) => {
                ensure!((least..=most).contains(&int), "{int} is out of the range of {self}");
                out.extend_from_slice(&int.to_le_bytes()[..width]);
            }
            (Self::String, Value::Text(text), _) => {
                if text.len() > MAX_TEXT {
                    let start = text.trim_end_matches(|letter: char| letter == NOT_UTF8 || letter.is_control());
                    ensure!(!text.ends_with(NOT_UTF8), "`{start:.40}` is not UTF-8");
                    bail!("`{text:.40}...` is longer than the limit of {MAX_TEXT} bytes");
                }
                write_varint(text.len() as u64, out);
                out.extend_from_slice(text.as_bytes());
            }
            (Self::Tuple(types), Value::Columns(columns), _) if columns.len() == types.len() => {
                let start = out.len();
                types.iter().zip(columns).try_for_each(|(column_type, column)| column_type.encode(*column, out))?;
                let len = out.len() - start;
                ensure!(len <= MAX_TEXT, "`{:.40}...` is longer than the limit of {MAX_TEXT} bytes", value.to_string());
                write_varint(len as u64, out);
                out[start..].rotate_left(len);
            }
            (Self::Tuple(_), ..) => bail!("`{:.80}` is not a valid {self}", value.to_string()),
            (Self::Enum(enumeration), Value::Int(int), _) => {
                ensure!(
                    enumeration.members.iter().any(|member| int == i128::from(member.1)),
                    "{int} is not a value of {self:.200}"
                );
                Self::Int32.encode(value, out)?;
            }
            (_, Value::Text(text), Some(_)) => {
                self.encode(Value::Int(text.parse().map_err(|_| anyhow!("`{text:.80}` is not a valid {self}"))?), out)?;
            }
            (_, Value::Text(text), None) => {
                self.encode_text(text, out).with_context(|| format!("`{text:.80}` is not a valid {self:.200}"))?;
            }
            _ => self.encode(Value::Text(&value.to_string()), out)?,
        }
        Ok(())
    }

    /// Encodes `text` for the types of a fixed width that have no [range](Self::range).
    fn encode_text(self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::UInt128 => out.extend(text.parse::<u128>().ok()?.to_le_bytes()),
            Self::Int128 => out.extend(text.parse::<i128>().ok()?.to_le_bytes()),
            Self::Uuid => {
                let (high, low) = text.parse::<Uuid>().ok()?.as_u64_pair();
                out.extend_from_slice([high.to_le_bytes(), low.to_le_bytes()].as_flattened());
            }
            Self::IPv4 => match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
                Ok(IpAddr::V4(address)) => out.extend(address.to_bits().to_le_bytes()),
                _ => out.extend(text.parse::<u32>().ok()?.to_le_bytes()),
            },
            Self::IPv6 => match text.parse().ok()? {
                IpAddr::V4(address) => out.extend(address.to_ipv6_mapped().octets()),
                IpAddr::V6(address) => out.extend(address.octets()),
            },
            // The bytes themselves are at most as long as the type, so text of twice its length can only be
            // hexadecimal.
            Self::FixedString(length) if text.len() == 2 * usize::from(length) => {
                let digit = |letter: u8| char::from(letter).to_digit(16);
                for &[high, low] in text.as_bytes().as_chunks().0 {
                    out.push((digit(high)? << 4 | digit(low)?) as u8);
                }
            }
            Self::FixedString(length) => {
                let padding = usize::from(length).checked_sub(text.len())?;
                out.extend(text.bytes().chain(std::iter::repeat_n(0, padding)));
            }
            Self::Enum(enumeration) => {
                let named = enumeration.members.binary_search_by(|(name, _)| name.as_str().cmp(text));
                let number = named.map_or(text.parse().ok(), |found| Some(enumeration.members[found].1.into()))?;
                self.encode(Value::Int(number), out).ok()?;
            }
            Self::Date => out.extend(second(text, &TimeZone::UTC)?.to_le_bytes()),
            Self::DateTime(zone) => out.extend(second(text, zone)?.to_le_bytes()),
            _ => unreachable!("`encode` reads {self} itself"),
        }
        Some(())
    }

    /// The value of one encoded id.
    pub(crate) fn decode(self, id: &[u8]) -> Value<'_> {
        use bytemuck::pod_read_unaligned as read;
        match self {
            Self::UInt8 | Self::UInt16 | Self::UInt32 => Value::Int(read::<u32>(id).into()),
            Self::Int8 | Self::Int16 | Self::Int32 => Value::Int(read::<i32>(id).into()),
            Self::UInt64 => Value::Int(read::<u64>(id).into()),
            Self::Int64 | Self::Date | Self::DateTime(_) => Value::Int(read::<i64>(id).into()),
            Self::UInt128 => Value::UInt128(read(id)),
            Self::Int128 => Value::Int(read(id)),
            Self::Uuid => Value::Uuid(Uuid::from_u64_pair(read(&id[..8]), read(&id[8..]))),
            Self::IPv4 => Value::Ip(IpAddr::V4(read::<u32>(id).into())),
            Self::IPv6 => Value::Ip(Ipv6Addr::from(read::<[u8; 16]>(id)).into()),
            Self::String => Value::Text(str::from_utf8(text_of(id)).unwrap_or("\u{fffd}")),
            Self::FixedString(_) => {
                let text = str::from_utf8(id).map(|text| text.trim_end_matches('\0'));
                text.ok().filter(|text| !text.contains(char::is_control)).map_or(Value::Bytes(id), Value::Text)
            }
            Self::Enum(enumeration) => {
                let member = enumeration.members.iter().find(|member| read::<i32>(id) == i32::from(member.1));
                member.map_or(Self::Int32.decode(id), |(name, _)| Value::Text(name))
            }
            Self::Tuple(_) => Value::Tuple(Encoded(self, id)),
        }
    }
}

/// Reads Unix seconds, or a date with or without a time of day. Without an offset it is in `zone`.
pub(crate) fn read_time(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    match text.parse::<f64>() {
        // As a duration, so that no digit of a fraction is rounded.
        Ok(_) => format!("{text}s").parse().and_then(Timestamp::from_duration),
        Err(_) => text.parse().or_else(|_| zone.to_timestamp(text.parse::<civil::DateTime>()?)),
    }
    .ok()
}

fn second(text: &str, zone: &TimeZone) -> Option<i64> {
    Some(read_time(text, zone)?.as_nanosecond().div_euclid(1_000_000_000) as i64)
}

/// The bytes of an encoded String or tuple, without their length.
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

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(int) => int.fmt(f),
            Self::UInt128(int) => int.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Ip(address) => address.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Self::Columns(columns) => {
                let spell = |column: &Value| match column {
                    Value::Int(_) | Value::UInt128(_) => column.to_string(),
                    _ => super::spelling::literal(&column.to_string()),
                };
                write!(f, "({})", columns.iter().map(spell).collect::<Vec<_>>().join(", "))
            }
            Self::Tuple(Encoded(id_type, id)) => {
                let columns = id_type.columns().iter().zip(id_type.split_columns(id));
                Value::Columns(&columns.map(|(column_type, column)| column_type.decode(column)).collect::<Vec<_>>())
                    .fmt(f)
            }
        }
    }
}

/// Writes a String as RowBinary and Native have it.
pub(crate) fn write_text(text: &[u8], out: &mut Vec<u8>) {
    write_varint(text.len() as u64, out);
    out.extend_from_slice(text);
}
