//! Building an index from JSON Lines, in two passes: the first checks the rows and learns each column's kind, the
//! second indexes them. Readers see the old index until the new one is whole.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value as Json;
use tantivy::indexer::NoMergePolicy;
use tantivy::{Index, TantivyDocument};

use super::column::{Cell, Columns};
use super::guess::Guess;
use super::{file, try_lock};
use crate::engine::Settings;
use crate::id;
use crate::query::{Analysis, Syntax};
use crate::schema::{Kind, has_long_word};

const MAX_COLUMNS: usize = 1000;
/// A parsed line can take thirty times its length in memory.
const MAX_LINE: usize = 8 << 20;
const ONE_PER_LINE: &str = "expected one JSON object per line, as FORMAT JSONEachRow writes";
const WRITER_MEMORY: usize = 256 << 20;

pub(crate) struct Builder<'a> {
    settings: &'a Settings,
    folder: &'a Path,
    draft: Draft,
    rows: BufWriter<fs_err::File>,
    /// The columns whose kind is known beforehand.
    given: BTreeMap<String, Kind>,
    seen: BTreeMap<String, Guess>,
    pub(crate) counts: Counts,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) documents: u64,
    pub(crate) without_id: u64,
    /// Values of `time_field` that were taken as UTC.
    pub(crate) without_zone: u64,
    /// Values with a word of which the index may hold only the start.
    pub(crate) with_long_word: u64,
}

/// The folder for work in progress, which one builder has at a time.
struct Draft {
    path: PathBuf,
    _lock: fs_err::File,
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What stays behind is removed by the next build.
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

impl<'a> Builder<'a> {
    /// `keywords` are the text fields that shall match only as a whole.
    pub(crate) fn new(settings: &'a Settings, keywords: &[String]) -> Result<Self> {
        let folder = super::folder(settings)?;
        let busy = || format!("another `clickwit index` or `clickwit follow` is at work in {}", folder.display());
        let draft = Draft { path: folder.join("clickwit.draft"), _lock: try_lock(folder)?.with_context(busy)? };
        if draft.path.exists() {
            fs_err::remove_dir_all(&draft.path)?;
        }
        fs_err::create_dir_all(draft.path.join("segments"))?;
        let rows = BufWriter::new(fs_err::File::create(draft.path.join("rows"))?);

        let mut given: BTreeMap<_, _> = keywords.iter().map(|name| (name.clone(), Kind::Keyword)).collect();
        for (name, &analysis) in &settings.analysis {
            given.entry(name.clone()).or_insert(if analysis == Analysis::Keyword { Kind::Keyword } else { Kind::Text });
        }
        given.extend(settings.time_field.clone().map(|name| (name, Kind::Time)));
        for (_, name, id_type) in settings.columns() {
            // The time field stays a time where it is a sharding column too.
            if !id_type.is_time() || settings.time_field.as_deref() != Some(name) {
                given.insert(name.to_owned(), Kind::of(id_type.stored_as()));
            }
        }
        Ok(Self { settings, folder, draft, rows, given, seen: BTreeMap::new(), counts: Counts::default() })
    }

    /// Takes the rows of `input`, which messages call `name`.
    pub(crate) fn read(&mut self, name: &str, mut input: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        for number in 1u64.. {
            line.clear();
            // There is room for a byte order mark, CRLF, and one byte that shows a line to be too long.
            let read = input.by_ref().take(MAX_LINE as u64 + 6).read_until(b'\n', &mut line);
            if read.with_context(|| format!("cannot read {name}"))? == 0 {
                break;
            }
            let place = || format!("{name}, line {number}");
            self.add(&line, &place).with_context(place)?;
        }
        Ok(())
    }

    fn add(&mut self, line: &[u8], place: &dyn Fn() -> String) -> Result<()> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
        ensure!(line.len() <= MAX_LINE, "it is longer than the limit of {} MiB; {ONE_PER_LINE}", MAX_LINE >> 20);
        let hint = "the text is not UTF-8; ClickHouse mends it with `output_format_json_validate_utf8 = 1`";
        let line = str::from_utf8(line).ok().context(hint)?;
        let line = line.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        if line.is_empty() {
            return Ok(());
        }
        let row = parse(line)?;
        if let Some(exception) = row.get("exception").filter(|_| row.as_object().is_some_and(|row| row.len() == 1)) {
            bail!("ClickHouse broke off the export: {:.600}", exception.to_string());
        }
        let mut has_id = false;
        flatten(&row, "", &mut |name, value| {
            has_id |= self.settings.id.columns().any(|(part, _)| part == name) && !value.is_null();
            self.learn(name, value, place)
        })?;
        if has_id {
            self.counts.documents += 1;
            writeln!(self.rows, "{line}")?;
        } else {
            self.counts.without_id += 1;
        }
        Ok(())
    }

    fn learn(&mut self, name: &str, value: &Json, place: &dyn Fn() -> String) -> Result<()> {
        if !self.seen.contains_key(name) {
            ensure!(self.seen.len() < MAX_COLUMNS, "`{name:.80}` is one field above the limit of {MAX_COLUMNS}");
            self.seen.insert(name.to_owned(), Guess::default());
        }
        let Some(text) = &text_of(value) else { return Ok(()) };
        self.seen.get_mut(name).expect("just added").learn(value, text, place);

        let field = |what: &str| format!("the {what} `{name}`");
        for (_, _, id_type) in self.settings.columns().filter(|column| column.1 == name) {
            // Such a number may have been rounded, so it is no String id either.
            ensure!(
                !value.is_f64() || id_type.is_time(),
                "{}: `{text:.80}` is not written as an integer of 64 bits",
                field("field")
            );
            id_type.encode(id::Value::Text(text), &mut Vec::new()).with_context(|| field("field"))?;
        }
        match self.given.get(name) {
            Some(Kind::Time) => {
                let forms = "a time such as `2026-01-31 23:59:59`, or Unix seconds";
                ensure!(
                    Cell::parse(Kind::Time, text).is_some(),
                    "{}: `{text:.80}` is not {forms}",
                    field("time field")
                );
                let is_exact = text.parse::<f64>().is_ok() || text.parse::<jiff::Timestamp>().is_ok();
                self.counts.without_zone += u64::from(!is_exact);
            }
            Some(Kind::Text) | None => self.counts.with_long_word += u64::from(has_long_word(text)),
            Some(_) => {
                ensure!(text.len() <= id::MAX_TEXT, "{} is longer than {} bytes", field("keyword"), id::MAX_TEXT)
            }
        }
        Ok(())
    }

    /// Indexes the rows, calling `progress` for each, and puts the index in place. Gives each field and its kind.
    pub(crate) fn finish(mut self, progress: impl Fn()) -> Result<Vec<String>> {
        self.rows.flush()?;
        let seen = || self.seen.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        if let Some(name) = self.given.keys().find(|name| !self.seen.is_empty() && !self.seen.contains_key(*name)) {
            bail!("no row has the field `{name}`; they have {:.400}", seen());
        }
        let unnamed = self.seen.iter().filter(|(name, _)| !self.given.contains_key(*name));
        let mut kinds =
            unnamed.map(|(name, guess)| Ok((name.clone(), guess.kind(name)?))).collect::<Result<BTreeMap<_, _>>>()?;
        let guessed = Vec::from_iter(kinds.keys().cloned());
        kinds.extend(self.given);
        // Queries in tantivy's own syntax go with its simple way of cutting text into words.
        let usual = (self.settings.syntax != Syntax::Native).then(Analysis::default);
        let columns = Columns::new(kinds.into_iter().map(|(name, kind)| {
            let analysis = self.settings.analysis.get(&name).copied().or(usual);
            (name, kind, analysis)
        }));
        let by_name: BTreeMap<_, _> = columns.iter().map(|column| (column.name, column)).collect();

        let segments = self.draft.path.join("segments");
        let index = Index::create_in_dir(&segments, columns.schema().build())?;
        columns.register_analyzers(index.tokenizers());
        let mut writer = index.writer(WRITER_MEMORY)?;
        // A search reads all its matches anyway, so fewer segments would not repay their merging.
        writer.set_merge_policy(Box::new(NoMergePolicy));
        for line in BufReader::new(fs_err::File::open(self.rows.get_ref().path())?).lines() {
            let mut document = TantivyDocument::new();
            flatten(&parse(&line?)?, "", &mut |name, value| {
                let (Some(text), column) = (text_of(value), by_name[name]) else { return Ok(()) };
                if text.is_empty() && column.kind != Kind::Text && guessed.iter().any(|own| own == name) {
                    return Ok(());
                }
                match column.cell(&text).with_context(|| format!("`{text:.80}` does not fit `{name}`"))? {
                    Cell::Unsigned(value) => document.add_u64(column.field, value),
                    Cell::Signed(value) => document.add_i64(column.field, value),
                    Cell::Float(value) => document.add_f64(column.field, value),
                    Cell::Text(text) => document.add_text(column.field, text),
                }
                Ok(())
            })?;
            writer.add_document(document)?;
            progress();
        }
        writer.commit()?;
        writer.wait_merging_threads()?;

        let fields = columns.iter().map(|column| format!("{} ({})", column.name, column.kind)).collect();
        let packed = self.draft.path.join(file::NAME);
        file::pack(&segments, columns, &packed)?;
        fs_err::rename(packed, self.folder.join(file::NAME))?;
        Ok(fields)
    }
}

fn parse(line: &str) -> Result<Json> {
    let row: Json = serde_json::from_str(line).map_err(|error| {
        // Its own line number would always be 1.
        let cause = error.to_string().replace("at line 1 column", "at column");
        anyhow!("{ONE_PER_LINE}: {cause}")
    })?;
    ensure!(row.is_object(), ONE_PER_LINE);
    Ok(row)
}

/// Visits each plain value under its dotted name. An array gives each element, and an empty one a null.
fn flatten(json: &Json, name: &str, visit: &mut impl FnMut(&str, &Json) -> Result<()>) -> Result<()> {
    match json {
        Json::Object(members) => members.iter().try_for_each(|(key, member)| match name {
            "" => flatten(member, key, visit),
            _ => flatten(member, &format!("{name}.{key}"), visit),
        }),
        Json::Array(items) if items.is_empty() => visit(name, &Json::Null),
        Json::Array(items) => items.iter().try_for_each(|item| flatten(item, name, visit)),
        plain => visit(name, plain),
    }
}

fn text_of(value: &Json) -> Option<std::borrow::Cow<'_, str>> {
    match value {
        Json::Null => None,
        Json::String(text) => Some(text.into()),
        other => Some(other.to_string().into()),
    }
}
