//! What a round needs to know before it reads a part: the table, its nodes, and the fields of the index that it writes.

use anyhow::{Context, Result, ensure};

use super::fields::Fields;
use super::fingerprint::{Outset, Place};
use super::hash_id;
use super::node::Node;
use crate::clickhouse::server::Server;
use crate::clickhouse::table::Table;
use crate::config::{Follow, Source};
use crate::engine::Backend;
use crate::engine::writer::Served;
use crate::query::{Analysis, MAP_WORDS};
use crate::schema::{Kind, NANOS, Schema};

/// The source's key `follow` and the name of its ClickHouse table, if it can be followed.
pub(super) fn followed(source: &Source) -> Result<(&Follow, &str)> {
    let remedy = "add it, or write the source with `clickwit init --text COLUMN`";
    let follow = source
        .follow
        .as_ref()
        .with_context(|| format!("`{}` has no key `follow` to say which columns are copied: {remedy}", source.name))?;
    let engine = &source.engine;
    ensure!(
        !matches!(engine.backend, Backend::Redisearch(_)),
        "`follow` cannot fill an index of {}: choose another `engine`",
        engine.name()
    );
    ensure!(!engine.is_per_shard(), "`follow` fills one index for all shards, so the source cannot have `{{shard}}`");
    Ok((follow, source.table.as_deref().context("`follow` needs the source's `table`")?))
}

/// A table and the replicas of its shards.
pub(super) struct Layout<'a> {
    pub(super) table: Table,
    pub(super) nodes: Vec<Node<'a>>,
}

impl<'a> Layout<'a> {
    pub(super) fn read(source: &Source, servers: &'a [Server]) -> Result<Self> {
        let (_, name) = followed(source)?;
        let mut tables = servers.iter().map(|server| Table::read(server, name));
        let first = tables.next().context("no ClickHouse server is given")?;
        let table = first.or_else(|error| tables.find(Result::is_ok).unwrap_or(Err(error)))?;
        Ok(Self { nodes: Node::all(servers, &table)?, table })
    }

    pub(super) fn place(&self) -> Place {
        Place::of(&self.table, &self.nodes)
    }

    /// The layout, and the outset from before it was read. `place` is where the table was last, and is kept up to date.
    /// `last` is the previous result, whose layout serves again while the definitions are the same.
    pub(super) fn with_outset(
        source: &Source,
        servers: &'a [Server],
        place: &mut Option<Place>,
        mut last: Option<(Self, Outset)>,
    ) -> Result<(Self, Outset)> {
        loop {
            let outset = place.as_ref().map(|place| Outset::take(place, servers));
            let layout = match (last.take(), &outset) {
                (Some((layout, before)), Some(Ok(now))) if before.has_definitions_of(now) => layout,
                _ => Self::read(source, servers)?,
            };
            if let (Some(outset), true) = (outset, place.replace(layout.place()) == *place) {
                return Ok((layout, outset?));
            }
        }
    }
}

/// The fields of one index.
#[derive(Clone, PartialEq)]
pub(super) struct Design {
    pub(super) fields: Fields,
    pub(super) schema: Schema,
    /// The SQL for an array of a row's times, if searches need to know when the rows of each part lie.
    pub(super) times: Option<String>,
}

impl Design {
    /// The index that the source asks for.
    pub(super) fn wanted(source: &Source, table: &Table) -> Result<Self> {
        Self::new(source, table, true)
    }

    fn new(source: &Source, table: &Table, may_have_nanos: bool) -> Result<Self> {
        let mut fields = Fields::new(source, followed(source)?.0, table)?;
        fields.stand_in = source.engine.path().and_then(|_| hash_id::stand_in(table, &source.id_column, &fields.all));
        let has_hash_id = hash_id::left_out(table, &source.id_column, &fields.all).is_some_and(|rest| rest.is_empty());
        let time = fields.all.iter().find(|field| Some(&field.name) == source.engine.time_field.as_ref());
        let times = time.filter(|_| source.checks_table()).map(|field| format!("arrayFlatten([{}])", field.sql));
        let nanos = time.filter(|_| may_have_nanos).and_then(|time| time.nanos(source, table));
        fields.all.extend(nanos);
        Ok(Self { schema: Schema { columns: fields.columns(), has_hash_id }, fields, times })
    }

    /// The index that an earlier configuration made. `None` if the table or the source's id no longer fits it.
    pub(super) fn served(source: &Source, table: &Table, served: &Served) -> Option<Self> {
        let mut earlier = source.clone();
        let (mut text, mut filters) = (Vec::new(), Vec::new());
        let is_map = |name: &str| served.columns.iter().any(|column| column.0 == name && column.1 == Kind::Map);
        earlier.engine.analysis.clear();
        let (nanos, columns): (Vec<_>, Vec<_>) = served.columns.iter().partition(|column| column.0 == NANOS);
        for (name, kind, analysis) in columns {
            let column = name.strip_suffix(MAP_WORDS).filter(|map| *kind == Kind::Text && is_map(map)).unwrap_or(name);
            if *kind == Kind::Text {
                earlier.engine.analysis.insert(column.to_owned(), *analysis);
                text.push(column.to_owned());
            } else {
                filters.push(column.to_owned());
            }
        }
        // A row's hash depends on the order of the fields. Another order only makes the first comparison of a part dearer.
        let now = source.follow.as_ref()?;
        for names in [&mut text, &mut filters] {
            names.sort_by_key(|name| {
                now.text.iter().chain(&now.filters).position(|own| own == name).unwrap_or(usize::MAX)
            });
        }
        if text.is_empty() {
            // Such an index was made with the analysis `keyword` for all its text.
            text = Vec::from_iter(now.text.iter().filter(|name| filters.contains(name)).cloned());
            earlier.engine.analysis.extend(text.iter().map(|name| (name.clone(), Analysis::Keyword)));
        }
        earlier.engine.time_field.take_if(|time| !filters.contains(time));
        earlier.follow = Some(Follow { text, filters });

        let design = Self::new(&earlier, table, !nanos.is_empty()).ok()?;
        // A search server holds a UUID as a keyword.
        let plain = |kind| if kind == Kind::Uuid && source.engine.path().is_none() { Kind::Keyword } else { kind };
        let has = |name: &str, kind| served.columns.iter().any(|column| column.0 == name && column.1 == plain(kind));
        let fits = design.schema.columns.iter().all(|column| has(&column.name, column.kind));
        (fits && design.schema.columns.len() == served.columns.len()).then_some(design)
    }
}
