//! What the ClickHouse type of a column means for the index: the kind of its values, and how many a row has.

use clickhouse_types::DataTypeNode as Type;

use crate::id::spelling::{arguments_of, split_quoted};
use crate::schema::Kind;

/// `clickhouse_types` reads neither the names in a `Tuple` or a `Nested`, nor the options of a `Dynamic`. They make no
/// difference to an index, so each such type is first replaced by a plain one that is indexed in the same way.
const EQUIVALENTS: [(&str, &str); 3] = [("Tuple", "JSON"), ("Nested", "JSON"), ("Dynamic", "Dynamic")];

pub(super) struct ColumnType {
    /// The type of one value, without `Array`, `Nullable` and the like around it.
    pub(super) leaf: Type,
    pub(super) kind: Kind,
    /// Whether every row has exactly one value.
    pub(super) is_one: bool,
}

impl ColumnType {
    /// `declared` is a type as `system.columns` spells it. `None` if no index can hold it.
    pub(super) fn parse(declared: &str) -> Option<Self> {
        Self::of(&Type::new(&with_equivalents(declared)?).ok()?)
    }

    pub(super) fn of(data_type: &Type) -> Option<Self> {
        let kind = match data_type {
            Type::LowCardinality(inner) | Type::SimpleAggregateFunction(_, inner) => return Self::of(inner),
            Type::Nullable(inner) | Type::Array(inner) => return Some(Self { is_one: false, ..Self::of(inner)? }),
            Type::UInt8 | Type::UInt16 | Type::UInt32 | Type::UInt64 => Kind::Unsigned,
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => Kind::Signed,
            Type::BFloat16 | Type::Float32 | Type::Float64 | Type::Decimal(..) => Kind::Float,
            Type::Date | Type::Date32 | Type::DateTime(_) | Type::DateTime64(..) => Kind::Time,
            Type::UUID => Kind::Uuid,
            Type::Map(_) | Type::JSON | Type::JsonWithHint(_) => Kind::Map,
            Type::String | Type::FixedString(_) | Type::Bool | Type::Enum(..) | Type::IPv4 | Type::IPv6 => {
                Kind::Keyword
            }
            Type::UInt128 | Type::UInt256 | Type::Int128 | Type::Int256 => Kind::Keyword,
            Type::Variant(_) | Type::Dynamic => Kind::Keyword,
            _ => return None,
        };
        // A Variant and a Dynamic may be NULL without being Nullable.
        Some(Self { leaf: data_type.clone(), kind, is_one: !matches!(data_type, Type::Variant(_) | Type::Dynamic) })
    }
}

/// `declared` with each of the [`EQUIVALENTS`] put in. Quoted text, such as the names in an `Enum`, stays as it is.
fn with_equivalents(declared: &str) -> Option<String> {
    let (mut text, mut rest) = (String::new(), declared);
    while let Some(letter) = rest.chars().next() {
        let found = |&(name, equivalent)| {
            rest.strip_prefix(name)?;
            Some((name, arguments_of(rest, name)?, equivalent))
        };
        if let Some((name, arguments, equivalent)) = EQUIVALENTS.iter().find_map(found) {
            text.push_str(equivalent);
            rest = rest.strip_prefix(&format!("{name}({})", arguments.join(", ")))?;
        } else {
            let len = split_quoted(rest).map_or(letter.len_utf8(), |(_, after)| rest.len() - after.len());
            text.push_str(&rest[..len]);
            rest = &rest[len..];
        }
    }
    Some(text)
}

/// Whether a column of this type can be a filter.
pub(crate) fn can_index(declared: &str) -> bool {
    ColumnType::parse(declared).is_some()
}

/// Whether a value of this type is one plain value or NULL, with no array or object in it.
pub(super) fn is_scalar(data_type: &Type) -> bool {
    !has_array(data_type) && ColumnType::of(data_type).is_some_and(|own| own.kind != Kind::Map)
}

fn has_array(data_type: &Type) -> bool {
    match data_type {
        Type::Array(_) => true,
        Type::SimpleAggregateFunction(_, inner) => has_array(inner),
        Type::Variant(members) => members.iter().any(has_array),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_has_its_kind_or_is_refused() {
        for (declared, expected) in [
            ("LowCardinality(String)", Some((Kind::Keyword, true))),
            ("Array(LowCardinality(Nullable(UInt8)))", Some((Kind::Unsigned, false))),
            ("SimpleAggregateFunction(max, Decimal(9, 2))", Some((Kind::Float, true))),
            ("DateTime64(9, 'Asia/Tokyo')", Some((Kind::Time, true))),
            ("Enum8('Tuple(' = -1, 'it\\'s, Dynamic(a)' = 2)", Some((Kind::Keyword, true))),
            ("Dynamic(max_types=8)", Some((Kind::Keyword, false))),
            ("Variant(String, Tuple(a Int8))", Some((Kind::Keyword, false))),
            ("Tuple(Mapé String, `a, (b` Tuple(c Dynamic(max_types=1)))", Some((Kind::Map, true))),
            ("Array(Tuple(a String, b UInt8))", Some((Kind::Map, false))),
            ("Nested(a String, b Nested(c UInt8))", Some((Kind::Map, true))),
            ("Map(Tuple(a Int8), Tuple(Int8, b Int8))", Some((Kind::Map, true))),
            ("JSON(max_dynamic_paths=8, a.b Tuple(c UInt8), SKIP d)", Some((Kind::Map, true))),
            ("AggregateFunction(sum, UInt8)", None),
            ("Array(Point)", None),
            ("Time", None),
            ("QBit(Float32, 8)", None),
        ] {
            assert_eq!(ColumnType::parse(declared).map(|own| (own.kind, own.is_one)), expected, "{declared}");
        }
    }
}
