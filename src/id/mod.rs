//! The types of ids and sharding values, and their one encoding: RowBinary, from the engine's reply to ClickHouse's
//! pipe.

mod encoding;
mod name;
mod radix;
pub(crate) mod set;
pub(crate) mod spelling;
#[cfg(test)]
mod tests;

use jiff::tz::TimeZone;

pub(crate) use self::encoding::{Value, read_time, read_varint, text_of, write_text, write_varint};

/// The longest id, in bytes.
pub(crate) const MAX_TEXT: usize = 2048;
/// Ends the text, longer than [`MAX_TEXT`], that an index holds in place of an id that is not UTF-8.
pub(crate) const NOT_UTF8: char = '\u{fdd2}';
/// The most columns that an id or a sharding field may have.
pub(crate) const MAX_COLUMNS: usize = 8;

/// A field of the documents, and the ClickHouse type of its values.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) id_type: IdType,
}

/// The ClickHouse type of an id or of a sharding field. It is parsed from the type's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdType {
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    UInt128,
    Int8,
    Int16,
    Int32,
    Int64,
    Int128,
    Uuid,
    IPv4,
    IPv6,
    String,
    FixedString(u16),
    Enum(&'static Enumeration),
    /// Times are encoded as Unix seconds in an Int64. Engines round them, so they cannot be ids.
    Date,
    /// Also a DateTime64 of any scale.
    DateTime(&'static TimeZone),
    /// Several columns, encoded as one String that holds their encodings end to end.
    Tuple(&'static [IdType]),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Enumeration {
    /// 8 or 16.
    bits: u32,
    /// Sorted by name.
    members: Vec<(String, i16)>,
}

impl IdType {
    /// The bytes of one encoded id, unless they vary.
    ///
    /// Narrow integers are widened to 32 bits. ClickHouse notices a cut-off answer only if it ends inside a row, and a
    /// row of one byte has no inside.
    pub(crate) fn width(self) -> Option<usize> {
        use IdType::*;
        match self {
            UInt8 | UInt16 | UInt32 | Int8 | Int16 | Int32 | Enum(_) | IPv4 => Some(4),
            UInt64 | Int64 | Date | DateTime(_) => Some(8),
            UInt128 | Int128 | Uuid | IPv6 => Some(16),
            FixedString(length) => Some(length.into()),
            String | Tuple(_) => None,
        }
    }

    /// The least and greatest value of an integer type of up to 64 bits.
    pub(crate) fn range(self) -> Option<(i128, i128)> {
        Some(match self {
            Self::UInt8 => (0, u8::MAX.into()),
            Self::UInt16 => (0, u16::MAX.into()),
            Self::UInt32 => (0, u32::MAX.into()),
            Self::UInt64 => (0, u64::MAX.into()),
            Self::Int8 => (i8::MIN.into(), i8::MAX.into()),
            Self::Int16 => (i16::MIN.into(), i16::MAX.into()),
            Self::Int32 => (i32::MIN.into(), i32::MAX.into()),
            Self::Int64 => (i64::MIN.into(), i64::MAX.into()),
            _ => return None,
        })
    }

    /// The type that an engine's field must have to hold this one: UInt32, UInt64, Int32, Int64, UUID or String.
    /// For several columns, it is that of the first column.
    pub(crate) fn stored_as(self) -> Self {
        match self {
            Self::UInt8 | Self::UInt16 => Self::UInt32,
            Self::Int8 | Self::Int16 => Self::Int32,
            Self::UInt32 | Self::UInt64 | Self::Int32 | Self::Int64 | Self::Uuid => self,
            Self::Tuple(columns) => columns[0].stored_as(),
            _ => Self::String,
        }
    }

    /// Whether an engine's field can hold this type, given that it can hold each of `types`.
    pub(crate) fn fits(self, types: &[Self]) -> bool {
        let may_be_number = matches!(self.columns()[0], Self::Enum(_) | Self::UInt128 | Self::Int128 | Self::IPv4);
        types.iter().any(|held| *held == self.stored_as() || may_be_number && held.range().is_some())
    }

    /// Whether every character of a value matters, so that an engine must not change its case.
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::String | Self::FixedString(_) | Self::Enum(_))
    }

    /// The most bytes that the text of one value has, if the type sets a bound.
    pub(crate) fn longest_spelling(self) -> Option<usize> {
        match self {
            Self::String | Self::Tuple(_) => None,
            Self::FixedString(length) => Some(2 * usize::from(length)),
            Self::Enum(enumeration) => enumeration.members.iter().map(|(name, _)| name.len().max(6)).max(),
            Self::UInt128 | Self::Int128 | Self::IPv6 => Some(45),
            _ => Some(36),
        }
    }

    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_))
    }

    /// The type of each column.
    pub(crate) fn columns(&self) -> &[Self] {
        if let Self::Tuple(columns) = self { columns } else { std::slice::from_ref(self) }
    }

    /// The name of each column. Those of a tuple are written with commas between them.
    pub(crate) fn names(self, names: &str) -> impl Iterator<Item = &str> {
        names.split(move |letter| letter == ',' && matches!(self, Self::Tuple(_)))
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

    /// The encoding of each column of one `id`. It ends early if the id is damaged.
    pub(crate) fn split_columns<'a>(&self, id: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = if let Self::Tuple(_) = self { text_of(id) } else { id };
        self.columns().iter().map_while(move |column| rest.split_off(..column.first_len(rest)?))
    }
}

impl Enumeration {
    pub(crate) fn bytes(&self) -> u32 {
        self.bits / 8
    }
}
