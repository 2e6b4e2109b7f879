//! The names of types: as ClickHouse and the configuration write them, and as generated SQL needs them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::spelling::{literal, split_arguments, split_quoted};
use super::{Enumeration, IdType, MAX_COLUMNS, MAX_TEXT};

/// The types without parameters. A host and its bridge compare these names, so none may change.
const PLAIN: [(&str, IdType); 15] = [
    ("UInt8", IdType::UInt8),
    ("UInt16", IdType::UInt16),
    ("UInt32", IdType::UInt32),
    ("UInt64", IdType::UInt64),
    ("UInt128", IdType::UInt128),
    ("Int8", IdType::Int8),
    ("Int16", IdType::Int16),
    ("Int32", IdType::Int32),
    ("Int64", IdType::Int64),
    ("Int128", IdType::Int128),
    ("UUID", IdType::Uuid),
    ("IPv4", IdType::IPv4),
    ("IPv6", IdType::IPv6),
    ("String", IdType::String),
    ("Date", IdType::Date),
];

/// The types that were parsed so far. A type's parameters are leaked so that it can be `Copy`, and a process that reads
/// its configuration for each request must not leak them each time.
static PARSED: Mutex<BTreeMap<String, IdType>> = Mutex::new(BTreeMap::new());

impl FromStr for IdType {
    type Err = anyhow::Error;

    /// Reads a type as ClickHouse prints it or as a person writes it. `Nullable` and `LowCardinality` make no
    /// difference.
    ///
    /// `clickhouse_types` cannot do this, since it finds each argument at the offset at which a server prints it. It
    /// would refuse `Enum8('a'=1)`, and read the zone of `DateTime64(3,'UTC')` as `TC`.
    fn from_str(text: &str) -> Result<Self> {
        if let Some(known) = PARSED.lock().unwrap().get(text) {
            return Ok(*known);
        }
        let parsed = parse(text, 0)?;
        PARSED.lock().unwrap().insert(text.to_owned(), parsed);
        Ok(parsed)
    }
}

fn parse(text: &str, depth: usize) -> Result<IdType> {
    let text = text.trim();
    if let Some((_, plain)) = PLAIN.iter().find(|(name, _)| *name == text) {
        return Ok(*plain);
    }
    let (name, arguments) = match split_arguments(text) {
        Some((name, arguments, "")) if depth < 4 => (name.trim_end(), arguments),
        _ => (text, Vec::new()),
    };
    Ok(match (name, &arguments[..]) {
        ("Nullable" | "LowCardinality", [inner]) => parse(inner, depth + 1)?,
        ("Date32", []) => IdType::Date,
        ("FixedString", [length]) => {
            let length = length.parse().ok().filter(|&length| (1..=MAX_TEXT).contains(&usize::from(length)));
            IdType::FixedString(length.with_context(|| format!("a FixedString must have 1 to {MAX_TEXT} bytes"))?)
        }
        ("DateTime", [zone]) | ("DateTime64", [_, zone]) => {
            let Some((zone, "")) = split_quoted(zone) else { bail!("a time zone must be in single quotes") };
            IdType::DateTime(Box::leak(Box::new(TimeZone::get(&zone)?)))
        }
        ("DateTime", []) | ("DateTime64", [_]) => {
            bail!(
                "a time needs its zone, as in `DateTime('UTC')`: if the column has none, `SELECT timezone()` gives it"
            )
        }
        ("Enum8" | "Enum16", members @ [_, ..]) => {
            let member = |text: &&str| {
                let (name, number) = split_quoted(text)?;
                Some((name, number.trim_start().strip_prefix('=')?.trim_start().parse().ok()?))
            };
            let members: Option<Vec<_>> = members.iter().map(member).collect();
            let mut members = members.context("each member of an Enum must be written as in `'name' = 1`")?;
            members.sort();
            IdType::Enum(Box::leak(Box::new(Enumeration { bits: if name == "Enum8" { 8 } else { 16 }, members })))
        }
        ("Tuple", columns) if depth == 0 => {
            ensure!(
                (2..=MAX_COLUMNS).contains(&columns.len()),
                "a list of columns must have 2 to {MAX_COLUMNS} of them"
            );
            IdType::Tuple(columns.iter().map(|column| parse(column, 1)).collect::<Result<Vec<_>>>()?.leak())
        }
        _ => bail!(
            "the type `{text:.80}` is not supported. Supported are integers of up to 128 bits, UUID, String, \
             FixedString, Enum8, Enum16, IPv4 and IPv6, and for a sharding field also dates and times"
        ),
    })
}

impl IdType {
    /// The type of an id or sharding field that has these columns.
    pub(crate) fn of_columns(types: &[Self]) -> Result<Self> {
        if let [only] = types { Ok(*only) } else { tuple_name(types).parse() }
    }

    /// The ClickHouse type whose RowBinary is this type's encoding. Its name needs no escaping in SQL or XML.
    pub(crate) fn sql_type(self) -> String {
        match self {
            Self::UInt8 | Self::UInt16 => Self::UInt32,
            Self::Int8 | Self::Int16 | Self::Enum(_) => Self::Int32,
            Self::Date | Self::DateTime(_) => Self::Int64,
            Self::Tuple(_) => Self::String,
            _ => self,
        }
        .to_string()
    }

    /// SQL for the value, of the type [`Self::sql_type`], that the SQL `columns` make. There is one for each column.
    ///
    /// A lone NULL stays NULL. If one of several columns is NULL, the value is an empty String, which equals no id.
    pub(crate) fn sql_value(self, columns: &[impl AsRef<str>]) -> String {
        let columns = || columns.iter().map(AsRef::as_ref);
        let only = columns().next().unwrap_or_default();
        match self {
            Self::FixedString(length) => format!("toFixedString({only}, {length})"),
            Self::Date => format!("(toInt64(toDate32({only})) * 86400)"),
            Self::Tuple(types) => {
                let cast = |(own, column): (&Self, _)| format!("assumeNotNull({})", own.sql_value(&[column]));
                let values = types.iter().zip(columns()).map(cast).collect::<Vec<_>>().join(", ");
                let nulls = columns().map(|column| format!("isNull({column})")).collect::<Vec<_>>().join(" OR ");
                // `formatRow` adds nothing in this format, and `formatRowNoNewline` would drop a last byte of 10.
                format!("if({nulls}, '', formatRow('RowBinary', {values}))")
            }
            _ => format!("to{}({only})", self.sql_type()),
        }
    }
}

fn tuple_name(types: &[IdType]) -> String {
    format!("Tuple({})", types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

impl fmt::Display for IdType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match self {
            Self::FixedString(length) => format!("FixedString({length})"),
            Self::DateTime(zone) => format!("DateTime({})", literal(zone.iana_name().unwrap_or_default())),
            Self::Enum(Enumeration { bits, members }) => {
                let members = members.iter().map(|(name, number)| format!("{} = {number}", literal(name)));
                format!("Enum{bits}({})", members.collect::<Vec<_>>().join(", "))
            }
            Self::Tuple(types) => tuple_name(types),
            _ => return f.pad(PLAIN.iter().find(|(_, plain)| plain == self).expect("every other type is listed").0),
        })
    }
}

impl Serialize for IdType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for IdType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
