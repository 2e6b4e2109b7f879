//! The keys of counts as ClickHouse's `toString` spells the table's values, where the index holds them otherwise.

use anyhow::{Context, Result, ensure};
use clickhouse_types::DataTypeNode as Type;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::column_type::ColumnType;
use crate::engine::watermark::Parity;
use crate::engine::{Counts, Group};
use crate::query::MARK;
use crate::schema::Kind;

/// A 64-bit float tells all numbers with this many digits apart.
const FLOAT_DIGITS: i32 = 15;

/// `counts` of an index that has `parity`, which are grouped by the fields in `by`.
pub(crate) fn as_in_table(counts: Counts, by: &[String], parity: &Parity) -> Result<Counts> {
    let refusal = |name: &str| format!("cannot group by `{name:.80}`");
    let spellers = by.iter().map(|name| Speller::of(name, parity).with_context(|| refusal(name)));
    let (spellers, mut spelled) = (spellers.collect::<Result<Vec<_>>>()?, Counts::default());
    for (Group(time, keys), count) in counts.groups() {
        if keys.iter().zip(&spellers).any(|(key, speller)| key.as_ref().is_some_and(|key| speller.is_second_form(key)))
        {
            continue;
        }
        let spell = |((key, speller), name): ((Option<String>, &Speller), &String)| match key {
            Some(key) => speller.spell(key).map(Some).with_context(|| refusal(name)),
            None => Ok(speller.absent.map(str::to_owned)),
        };
        spelled.add(Group(time, keys.into_iter().zip(&spellers).zip(by).map(spell).collect::<Result<_>>()?), count)?;
    }
    Ok(spelled)
}

struct Speller {
    /// The type of one value. `None` for those of a map, which are indexed as `toString` spells them.
    leaf: Option<Type>,
    zone: TimeZone,
    /// What ClickHouse gives for a key that a map lacks, unless that is NULL.
    absent: Option<&'static str>,
}

impl Speller {
    fn of(name: &str, Parity { types, zone, .. }: &Parity) -> Result<Self> {
        let holds = |field: &str| crate::query::key_in(field, name).is_some();
        let declared = types.iter().rfind(|(field, _)| holds(field)).and_then(|(_, own)| ColumnType::parse(own));
        let ColumnType { leaf, kind, is_one } = declared.context("it is no column of the table")?;
        let zone = match &leaf {
            Type::DateTime(Some(own)) | Type::DateTime64(_, Some(own)) => own,
            Type::DateTime(None) | Type::DateTime64(_, None) => zone,
            _ => "UTC",
        };
        ensure!(
            !matches!(&leaf, Type::DateTime64(digits, _) if digits.clone() as u32 > 3),
            "it is finer than a millisecond, so put times into buckets with `seconds`"
        );
        let absent = match &leaf {
            Type::Map([_, value]) if is_one => match value.remove_low_cardinality() {
                Type::String => Some(""),
                Type::Bool => Some("false"),
                other => ColumnType::of(other)
                    .filter(|own| own.is_one && matches!(own.kind, Kind::Unsigned | Kind::Signed | Kind::Float))
                    .map(|_| "0"),
            },
            _ => None,
        };
        Ok(Self { zone: TimeZone::get(zone)?, leaf: (kind != Kind::Map).then_some(leaf), absent })
    }

    /// A FixedString is indexed in hexadecimal, and once more as text.
    fn is_second_form(&self, key: &str) -> bool {
        matches!(self.leaf, Some(Type::FixedString(length)) if key.len() != 2 * length)
    }

    fn spell(&self, key: String) -> Result<String> {
        let time = |form: &str| Ok(self.zone.to_datetime(key.parse::<Timestamp>()?).strftime(form).to_string());
        let text = match &self.leaf {
            Some(Type::Date | Type::Date32) => return time("%F"),
            Some(Type::DateTime64(digits, _)) if digits.clone() as u32 > 0 => {
                return time(&format!("%F %T%.{digits}f"));
            }
            Some(Type::DateTime(_) | Type::DateTime64(..)) => return time("%F %T"),
            Some(Type::Decimal(_, scale, _)) => {
                let value: f64 = key.parse()?;
                let is_exact = value.abs() < 10_f64.powi(FLOAT_DIGITS - i32::from(*scale));
                ensure!(is_exact, "the index holds it as a float, which keeps only {FLOAT_DIGITS} digits");
                return Ok(value.to_string());
            }
            // The index has the greatest float in place of an infinity.
            Some(Type::Float32 | Type::Float64 | Type::BFloat16) if key.parse::<f64>()?.abs() == f64::MAX => {
                return Ok(if key.starts_with('-') { "-inf" } else { "inf" }.to_owned());
            }
            Some(Type::FixedString(_)) => {
                let bytes = (0..key.len()).step_by(2).map(|at| u8::from_str_radix(key.get(at..at + 2)?, 16).ok());
                let bytes: Vec<u8> = bytes.collect::<Option<_>>().context("a value is too long")?;
                String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()
            }
            _ => key,
        };
        ensure!(
            !text.contains(MARK),
            "a value is so long that it is indexed in pieces, so group in SQL, over a search"
        );
        ensure!(!text.contains('\u{fffd}'), "a value is not UTF-8, or has U+FFFD, so group in SQL, over a search");
        Ok(text)
    }
}
