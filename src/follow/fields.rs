//! The fields of a followed index, declared from the table's column types, and the SQL that reads each.

use anyhow::{Context, Result, bail, ensure};
use clickhouse_types::DataTypeNode;

use super::column_type::{ColumnType, is_scalar};
use crate::clickhouse::sql::identifier;
use crate::clickhouse::table::Table;
use crate::config::{Follow, Source};
use crate::engine::Backend;
use crate::id::IdType;
use crate::query::{Analysis, MAP_WORDS};
use crate::schema::{BLOCK, Column, HASH, Kind, NANOS};

/// The version of the way in which a row becomes a document. Version 0 respelled some numbers in JSON, kept only the
/// start of a long keyword, and left zero bytes in keys. Version 1 kept only the start of a long word, and had no flags.
pub(super) const READING: u32 = 2;
/// Lucene takes no term above 32,766 bytes.
pub(super) const MAX_KEYWORD: usize = 32_000;
/// So many pieces hold 4 MB of a value, and keep its document far below what a search server takes in one request.
const MAX_PIECES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) column: String,
    pub(super) kind: Kind,
    /// How the text is cut into words. It counts only for [`Kind::Text`].
    pub(super) analysis: Analysis,
    /// Whether this is an id or a sharding field, whose value must come back from the engine exactly.
    pub(super) identifies: bool,
    pub(super) shape: Shape,
    /// The expression that reads the field from the table. It never gives NULL.
    pub(super) sql: String,
    /// How many pieces of a long keyword are indexed.
    pub(super) max_pieces: usize,
}

/// How ClickHouse sends a field. A value is 64 bits or a String, as the field's kind says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    One,
    /// An array of values, which is empty for NULL.
    Many,
    /// An array of keys, each with a String.
    Pairs,
    /// A String that holds a JSON object.
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fields {
    /// The id comes first.
    pub(super) all: Vec<Field>,
    /// Whether the engine can replace a document that an earlier [`READING`] made.
    pub(super) can_renew: bool,
    /// See [`stand_in`](super::hash_id::stand_in). Only the embedded index gains by it.
    pub(super) stand_in: Option<(String, String)>,
}

/// Where the number comes from that documents hold in their field [`BLOCK`].
#[derive(Clone, Copy)]
pub(super) enum Block<'a> {
    /// The same number for all rows.
    Number(u64),
    /// For each row, the value of this SQL.
    Each(&'a str),
    /// For each row, a hash of these expressions, which are the table's sorting key.
    OfKey(&'a str),
}

/// The SQL for a hash of 63 bits.
pub(super) fn short_hash(arguments: &str) -> String {
    format!("bitShiftRight(cityHash64({arguments}), 1)")
}

/// The name and type of each field that is part of the id or of the sharding field, with the table's column for it.
pub(super) fn identifying_columns(source: &Source) -> impl Iterator<Item = ((&str, IdType), &str)> {
    let key = source.engine.sharding_field.as_ref().zip(source.placement.as_ref().map(|placement| placement.column()));
    let fields = [(&source.engine.id, &source.id_column[..])].into_iter().chain(key);
    fields.flat_map(|(field, columns)| field.columns().zip(field.id_type.names(columns)))
}

impl Fields {
    pub(super) fn new(source: &Source, follow: &Follow, table: &Table) -> Result<Self> {
        identifying_columns(source).try_for_each(|((_, said), column)| table.check_type(column, said))?;
        Self::of_types(source, follow, |column| table.declared_type(column))
    }

    /// `declared` gives the type of each column, or fails if there is no such column.
    pub(super) fn of_types<'a>(
        source: &Source,
        follow: &Follow,
        declared: impl Fn(&str) -> Result<&'a str>,
    ) -> Result<Self> {
        let (engine, mut fields) = (&source.engine, Vec::<Field>::new());
        for ((name, said), column) in identifying_columns(source) {
            match fields.iter().find(|known| known.name == name) {
                Some(known) => ensure!(
                    known.column == column,
                    "`id_field` and `sharding_field` use the name `{name}` for two columns"
                ),
                None => {
                    fields.push(Field { name: name.to_owned(), ..Field::identifying(column, declared(column)?, said)? })
                }
            }
        }
        ensure!(!follow.text.is_empty(), "`follow.text` names no column");
        for column in follow.text.iter().chain(&engine.time_field).chain(&follow.filters) {
            let is_text = follow.text.contains(column);
            if let Some(known) = fields.iter().find(|field| field.name == *column) {
                ensure!(
                    known.column == *column,
                    "`{column}` cannot be copied, since `id_field` or `sharding_field` uses its name for `{}`",
                    known.column
                );
                ensure!(
                    !(known.identifies && is_text),
                    "`{column}` is the id or the sharding field, so it cannot be in `follow.text`"
                );
                continue;
            }
            let analysis = |usual| engine.analysis.get(column).copied().unwrap_or(usual);
            let field = Field::of(column, declared(column)?, None)?;
            match (field.kind, analysis(if is_text { Analysis::Words } else { Analysis::Keyword })) {
                (_, Analysis::Keyword) => fields.push(field),
                (Kind::Map, analysis) => {
                    let name = format!("{column}{MAP_WORDS}");
                    ensure!(
                        declared(&name).is_err(),
                        "`{column}` cannot be cut into words: they would go into the field `{name}`, which is a column"
                    );
                    fields.extend([field.clone(), Field { name, kind: Kind::Text, analysis, ..field }]);
                }
                (_, analysis) => {
                    fields.push(Field { analysis, ..Field::of(column, declared(column)?, Some(Kind::Text))? })
                }
            }
        }
        if let Some(field) = fields.iter().find(|field| Some(&field.name) == engine.time_field.as_ref()) {
            ensure!(field.kind == Kind::Time, "`time_field` must name a Date or DateTime column, not `{}`", field.name);
        }
        if let Some(name) = engine.analysis.keys().find(|&name| fields.iter().all(|field| field.column != *name)) {
            bail!("`analysis` names `{name}`, which is not in `follow.text` or `follow.filters`");
        }
        let is_quickwit = matches!(engine.backend, Backend::Quickwit(_));
        // Quickwit refuses a second value in a field that is declared to have one.
        fields.iter_mut().filter(|_| is_quickwit).for_each(|field| field.max_pieces = 1);
        Ok(Self { all: fields, can_renew: !is_quickwit, stand_in: None })
    }

    /// A condition on the columns of [`Self::select`], which holds for each row whose document an earlier [`READING`]
    /// made otherwise. Such a row has another hash now, so a comparison replaces its document.
    pub(super) fn is_read_anew(&self) -> Option<String> {
        // A byte that is not UTF-8 becomes three, and a key may have half of a keyword's length.
        let long = MAX_KEYWORD / 6;
        // Such bytes end a word, but normalizing can make one longer.
        let word = crate::query::words::MAX_WORD * 2 / 3;
        let test = |(field, value): (&Field, String)| {
            let v = parameter(&value);
            Some(match (field.shape, field.kind) {
                (Shape::One, Kind::Text) => format!("length({value}) > {word}"),
                (Shape::Many, Kind::Text) => format!("arrayExists({v} -> length({v}) > {word}, {value})"),
                (Shape::Pairs, Kind::Text) => format!("arrayExists({v} -> length({v}.2) > {word}, {value})"),
                (Shape::Json, _) => {
                    format!("length({value}) > {word} OR match({value}, '[:,[](-0|-?[0-9]+[.e]|-?[0-9]{{19}})|u0000')")
                }
                (Shape::Pairs, Kind::Map) => format!(
                    "arrayExists({v} -> length({v}.1) + length({v}.2) > {long} OR position({v}.1, '\\0') > 0, {value})"
                ),
                (Shape::One, Kind::Keyword) => format!("length({value}) > {long}"),
                (Shape::Many, Kind::Keyword) => format!("arrayExists({v} -> length({v}) > {long}, {value})"),
                _ => return None,
            })
        };
        let fields = self.all.iter().zip(self.aliases()).filter(|(field, _)| self.can_renew && !field.identifies);
        Some(Vec::from_iter(fields.filter_map(test)).join(" OR ")).filter(|tests| !tests.is_empty())
    }

    /// What an engine needs to know of each field.
    pub(super) fn columns(&self) -> Vec<Column> {
        let column = |field: &Field| Column {
            name: field.name.clone(),
            kind: field.kind,
            analysis: field.analysis,
            identifies: field.identifies,
            has_one_value: field.shape == Shape::One,
        };
        self.all.iter().map(column).collect()
    }

    /// A query for the rows of `from`, with the columns that [`Self::sent`] names.
    pub(super) fn select(&self, block: Block, from: &str) -> String {
        self.select_with(block, "", from)
    }

    /// The same, with `more` columns in front. Each of them ends with a comma.
    pub(super) fn select_with(&self, block: Block, more: &str, from: &str) -> String {
        let named: String =
            self.all.iter().zip(self.aliases()).map(|(f, alias)| format!("{} AS {alias}, ", f.sql)).collect();
        let values = Vec::from_iter(self.aliases()).join(", ");
        let is_keyed = matches!(block, Block::OfKey(_));
        let (block, hashed) = match block {
            Block::Number(number) => (format!("toUInt64({number})"), values),
            Block::Each(sql) => (format!("toUInt64({sql})"), values),
            Block::OfKey(key) => (short_hash(key), format!("{values}, {BLOCK}")),
        };
        let mut hash = short_hash(&hashed);
        if let Some((is_up_to_date, own)) = self.stand_in.as_ref().filter(|_| !is_keyed) {
            hash = format!("if({is_up_to_date}, {own}, {hash})");
        }
        if let Some(condition) = self.is_read_anew() {
            hash = format!("bitXor({hash}, if({condition}, {READING}, 0))");
        }
        format!("SELECT {more}{named}{block} AS {BLOCK}, {hash} AS {HASH} FROM {from}")
    }

    /// The columns of [`Self::select`], in the order in which a row is decoded.
    pub(super) fn sent(&self) -> String {
        Vec::from_iter(self.aliases().chain([BLOCK, HASH].map(String::from))).join(", ")
    }

    fn aliases(&self) -> impl Iterator<Item = String> {
        (0..self.all.len()).map(|place| format!("clickwit_field_{place}"))
    }
}

/// The name for a lambda's parameter. In a query that one node passes on to another, ClickHouse may take the lambdas of two
/// columns for the same if their parameters have one name, and then keeps the NULLs of a map.
fn parameter(column: &str) -> String {
    format!("clickwit_value_{:x}", twox_hash::XxHash32::oneshot(0, column.as_bytes()))
}

impl Field {
    fn identifying(column: &str, declared: &str, id_type: IdType) -> Result<Self> {
        let kind = if id_type.is_time() { Kind::Time } else { Kind::of(id_type.stored_as()) };
        let mut field = Self { identifies: true, ..Self::of(column, declared, Some(kind))? };
        // A FixedString need not be UTF-8, and an id can have only one spelling, so it is indexed in hexadecimal.
        if let IdType::FixedString(_) = id_type {
            let v = parameter(column);
            let values = format!("arrayFilter({v} -> isNotNull({v}), [{}])", identifier(column));
            (field.shape, field.sql) =
                (Shape::Many, format!("arrayMap({v} -> lower(hex(assumeNotNull({v}))), {values})"));
        }
        Ok(field)
    }

    /// For the `time_field`: the field [`NANOS`], if its column is finer than the engine's times. Quickwit could not sort
    /// by a third field.
    pub(super) fn nanos(&self, source: &Source, table: &Table) -> Option<Self> {
        // A time reaches the index in microseconds, rounded toward 1970. A server then rounds it down.
        let (kept, rest) = match source.engine.backend {
            Backend::Tantivy(_) => (6, "modulo"),
            Backend::Elasticsearch(_) => (3, "positiveModulo"),
            Backend::Quickwit(_) | Backend::Redisearch(_) => return None,
        };
        let DataTypeNode::DateTime64(digits, _) = table.column(&self.column).ok()?.value_type()? else { return None };
        let digits = Some(digits as u32).filter(|&digits| digits > kept)?;
        let (cut, unit) = (10_i64.pow(digits - kept), 10_i64.pow(9 - digits));
        let ticks = format!("reinterpretAsInt64({})", identifier(&self.column));
        let sql = format!("toInt64(ifNull({rest}({ticks}, {cut}), 0) * {unit})");
        Some(Self { name: NANOS.into(), kind: Kind::Signed, identifies: false, shape: Shape::One, sql, ..self.clone() })
    }

    /// The field for a column of the type `declared`. Its kind follows from that type, unless it is given.
    pub(super) fn of(column: &str, declared: &str, kind: Option<Kind>) -> Result<Self> {
        let ColumnType { leaf, kind: natural, is_one } = ColumnType::parse(declared)
            .with_context(|| format!("`{column}` is a {declared}, which cannot be indexed"))?;
        let (name, v, kind) = (identifier(column), parameter(column), kind.unwrap_or(natural));
        let convert = |value: &str| match kind {
            Kind::Unsigned => format!("toUInt64({value})"),
            Kind::Signed => format!("toInt64({value})"),
            // A Float32 of 0.1 would widen to 0.10000000149. Going through its text lets a search for 0.1 find it.
            Kind::Float => format!("toFloat64(toString({value}))"),
            Kind::Time => format!("toUnixTimestamp64Micro(toDateTime64({value}, 6, 'UTC'))"),
            _ => format!("toString({value})"),
        };
        let values = format!("arrayFilter({v} -> isNotNull({v}), arrayFlatten([{name}]))");
        let (shape, sql) = match natural {
            Kind::Map if is_one && matches!(&leaf, DataTypeNode::Map([_, value]) if is_scalar(value)) => {
                let pairs =
                    format!("arrayFilter({v} -> isNotNull({v}.2), arrayZip(mapKeys({name}), mapValues({name})))");
                (Shape::Pairs, format!("arrayMap({v} -> (toString({v}.1), toString(assumeNotNull({v}.2))), {pairs})"))
            }
            Kind::Map => (Shape::Json, format!("ifNull(toJSONString({name}), 'null')")),
            // Such a column may hold text or bytes, so each value is found by its hexadecimal form too.
            Kind::Keyword if kind == natural && matches!(leaf, DataTypeNode::FixedString(_)) => {
                let each = |form: &str| format!("arrayMap({v} -> {form}, {values})");
                let texts =
                    format!("arrayFilter({v} -> isValidUTF8({v}), {})", each(&format!("toString(assumeNotNull({v}))")));
                (Shape::Many, format!("arrayConcat({texts}, {})", each(&format!("lower(hex(assumeNotNull({v})))"))))
            }
            _ if is_one => (Shape::One, convert(&name)),
            _ => (Shape::Many, format!("arrayMap({v} -> {}, {values})", convert(&format!("assumeNotNull({v})")))),
        };
        let (name, column) = (column.to_owned(), column.to_owned());
        Ok(Self {
            name,
            column,
            kind,
            analysis: Analysis::Keyword,
            identifies: false,
            shape,
            sql,
            max_pieces: MAX_PIECES,
        })
    }
}
