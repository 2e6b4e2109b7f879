//! Searching rows that are being inserted, as a materialized view sees them. No index has them yet, so they get one of
//! their own, in memory.
//!
//! The follower chooses each column's SQL by its type. A function's body is written without knowing the types, so here
//! one expression serves all of them, and gives the same values. It has two results for a column:
//!
//! 1. The values in an array: microseconds for times, a map of texts for a map, and texts for anything else.
//! 2. The column as JSON, if it may hold an object or a time. Otherwise that is empty.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clickhouse_types::DataTypeNode;

use super::column_type::ColumnType;
use super::fields::{Field, Fields, Shape, identifying_columns};
use super::rows::{Bytes, flatten, push, push_float};
use crate::clickhouse::sql::literal;
use crate::config::{Follow, Source};
use crate::engine::{EngineName, MemoryIndex};
use crate::query;
use crate::request::{self, Search};
use crate::schema::{Kind, Row, Value};

/// The most rows in one index, which bounds the memory that a large insert takes.
const BATCH: usize = 1 << 16;

/// The two results for the column `clickwit_column`. [`Cell::read`] must tell the types apart as this does.
const CELL: &str = r"(CAST(arrayFlatten([clickwit_column]), multiIf(
            match(toTypeName(clickwit_column), '^((Array|Nullable|LowCardinality)[(]|Simple[^,]+, )*Date'),
                'Array(Nullable(DateTime64(6, \'UTC\')))',
            match(toTypeName(clickwit_column), '^(Simple[^,]+, )?Map'), 'Array(Map(String, Nullable(String)))',
            'Array(Nullable(String))')),
        if(match(toTypeName(clickwit_column), 'Date|Map|Tuple|JSON|Nested')
            AND NOT match(toTypeName(clickwit_column), '^Map.*, String[)]$'),
            ifNull(toJSONString(clickwit_column), 'null'), ''))";

/// The columns without which no row can be searched. A filter that a view does not pass is left out, so that adding one
/// to the source breaks no view.
pub(crate) fn needed_columns<'a>(source: &'a Source, follow: &'a Follow) -> BTreeSet<&'a str> {
    let others = follow.text.iter().chain(&source.engine.time_field).chain(source.engine.analysis.keys());
    identifying_columns(source).map(|(_, column)| column).chain(others.map(String::as_str)).collect()
}

/// The columns that a view passes.
pub(crate) fn columns<'a>(source: &'a Source, follow: &'a Follow) -> Vec<&'a str> {
    let mut names = needed_columns(source, follow);
    names.extend(follow.filters.iter().map(String::as_str));
    names.into_iter().collect()
}

/// SQL for the constant `header` of [`matches`], given the SQL that lists the `types` of the [`columns`].
pub(crate) fn header(columns: &[&str], types: &str) -> String {
    let names = Vec::from_iter(columns.iter().map(|name| literal(name))).join(", ");
    format!("toJSONString([[{names}], [{types}]])")
}

/// SQL for one of the rows of [`matches`]. `tuple` names a tuple of the [`columns`].
pub(crate) fn row(tuple: &str) -> String {
    format!("formatRow('RowBinary', {tuple}.* APPLY (clickwit_column -> {CELL}))")
}

/// For each row, 1 if it matches and else 0. `header` has the names and the types of the rows' columns. An empty row has
/// no values, and serves to try the search.
pub(crate) fn matches(source: &Source, search: &Search, header: &str, rows: &[&[u8]]) -> Result<Vec<u8>> {
    let follow = source.follow.as_ref().context("the source has no `follow`, so the view's rows cannot be searched")?;
    request::check_query_len(search.query.len())?;
    check_syntax(source, search)?;
    let layout = Layout::new(source, follow, header)?;
    let mut results = vec![0; rows.len()];
    for (rows, results) in rows.chunks(BATCH).zip(results.chunks_mut(BATCH)) {
        let (mut index, mut has_id) = (MemoryIndex::new(&layout.fields.columns())?, Vec::new());
        for bytes in rows {
            let row = if bytes.is_empty() { Row::default() } else { layout.decode(bytes)? };
            has_id.push(row.has_id());
            index.add(&row)?;
        }
        index.search(&source.engine, search, |place| results[place] = has_id[place].into())?;
    }
    Ok(results)
}

/// The portable syntax means the same to every engine. An outside engine's own syntax is known only to that engine.
fn check_syntax(source: &Source, search: &Search) -> Result<()> {
    let engine = &source.engine;
    for text in [&search.query].into_iter().chain(&engine.filter) {
        ensure!(
            engine.name() == EngineName::Tantivy || query::read(engine.syntax, text)?.is_some(),
            "a materialized view cannot search in the syntax of {}: set the source's `syntax` to \"portable\"",
            engine.name()
        );
    }
    Ok(())
}

/// How the columns that ClickHouse sends become the fields of the index.
struct Layout {
    types: Vec<ColumnType>,
    fields: Fields,
    /// For each field, the place of its column.
    places: Vec<usize>,
}

impl Layout {
    fn new(source: &Source, follow: &Follow, header: &str) -> Result<Self> {
        let [names, declared]: [Vec<String>; 2] =
            serde_json::from_str(header).context("the request names no columns")?;
        ensure!(names.len() == declared.len(), "the request lacks the type of a column");
        let declared = Vec::from_iter(declared.iter().map(|name| in_one_line(name)));
        let place = |column: &str| {
            let lacks = || format!("the materialized view does not pass the column `{column}`: create the view again");
            names.iter().position(|name| name == column).with_context(lacks)
        };
        let (needed, mut follow) = (needed_columns(source, follow), follow.clone());
        follow.filters.retain(|column| names.contains(column) || needed.contains(&column[..]));
        let fields = Fields::of_types(source, &follow, |column| Ok(&declared[place(column)?][..]))?;
        let places = fields.all.iter().map(|field| place(&field.column)).collect::<Result<_>>()?;
        let parse = |name: &String| ColumnType::parse(name).with_context(|| format!("a {name:.80} cannot be indexed"));
        Ok(Self { types: declared.iter().map(parse).collect::<Result<_>>()?, fields, places })
    }

    fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Row<'a>> {
        let (mut bytes, mut row) = (Bytes(bytes), Row::default());
        let cells: Option<Vec<_>> = self.types.iter().map(|own| Cell::read(own, &mut bytes)).collect();
        let cells = cells.filter(|_| bytes.0.is_empty()).context("a row does not fit the types of its columns")?;
        for (place, (field, &column)) in self.fields.all.iter().zip(&self.places).enumerate() {
            let added = cells[column].add_to(&mut row, place, field, &self.types[column]);
            added.with_context(|| format!("the column `{}`", field.column))?;
        }
        Ok(row)
    }
}

/// `toTypeName` gives each element of a named tuple a line of its own, which `system.columns` does not.
fn in_one_line(type_name: &str) -> String {
    let spaced = |line: &str| format!("{}{}", line.trim_start(), if line.ends_with(',') { " " } else { "" });
    type_name.lines().map(spaced).collect()
}

/// What [`CELL`] gives for one column of one row, without the NULLs.
#[derive(Default)]
struct Cell<'a> {
    times: Vec<i64>,
    pairs: Vec<[&'a [u8]; 2]>,
    texts: Vec<&'a [u8]>,
    json: &'a [u8],
}

impl<'a> Cell<'a> {
    fn read(own: &ColumnType, bytes: &mut Bytes<'a>) -> Option<Self> {
        let mut cell = Self::default();
        let is_value = |bytes: &mut Bytes| bytes.count().map(|is_null| is_null == 0);
        for _ in 0..bytes.count()? {
            if own.is_one && matches!(own.leaf, DataTypeNode::Map(_)) {
                for _ in 0..bytes.count()? {
                    let key = bytes.string()?;
                    if is_value(bytes)? {
                        cell.pairs.push([key, bytes.string()?]);
                    }
                }
            } else if is_value(bytes)? {
                match own.kind {
                    Kind::Time => cell.times.push(bytes.word()? as i64),
                    _ => cell.texts.push(bytes.string()?),
                }
            }
        }
        Some(Self { json: bytes.string()?, ..cell })
    }

    /// Adds the values that the follower would get from `field.sql`.
    fn add_to(&self, row: &mut Row<'a>, place: usize, field: &Field, own: &ColumnType) -> Result<()> {
        let text = String::from_utf8_lossy;
        if field.kind == Kind::Time {
            row.values.extend(self.times.iter().map(|&time| (place, Value::Signed(time))));
        } else if field.shape == Shape::Json || own.kind == Kind::Time {
            flatten(row, place, field, &text(self.json));
        } else if field.shape == Shape::Pairs {
            self.pairs.iter().for_each(|[key, value]| push(row, place, field, Some(text(key)), text(value)));
        } else {
            self.texts.iter().try_for_each(|bytes| add_text(row, place, field, own, bytes))?;
        }
        Ok(())
    }
}

/// Adds a value that ClickHouse has written as text.
fn add_text<'a>(row: &mut Row<'a>, place: usize, field: &Field, own: &ColumnType, bytes: &'a [u8]) -> Result<()> {
    let text = String::from_utf8_lossy(bytes);
    match (field.kind, &own.leaf) {
        (Kind::Unsigned, _) => row.values.push((place, Value::Unsigned(text.parse()?))),
        (Kind::Signed, _) => row.values.push((place, Value::Signed(text.parse()?))),
        (Kind::Float, _) => push_float(row, place, text.parse()?),
        (Kind::Keyword, &DataTypeNode::FixedString(width)) => {
            if !field.identifies && matches!(text, Cow::Borrowed(_)) {
                push(row, place, field, None, text);
            }
            // The text lacks the zeros at the value's end.
            let padded = bytes.iter().chain(std::iter::repeat(&0)).take(width);
            push(row, place, field, None, padded.map(|byte| format!("{byte:02x}")).collect());
        }
        _ => push(row, place, field, None, text),
    }
    Ok(())
}
