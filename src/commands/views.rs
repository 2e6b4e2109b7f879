//! Views and tables whose definitions hold a search. ClickHouse stores a function's body and not its name, so they go
//! on calling the executable functions of the day on which they were created.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clickhouse::Row;
use serde::Deserialize;

use crate::clickhouse::server::Server;
use crate::clickhouse::sql::literal;
use crate::config::Source;
use crate::udf::{Executable, forms};

/// A row of `system.tables`, on one node.
#[derive(Row, Deserialize)]
struct Definition {
    database: String,
    name: String,
    /// Whether an INSERT runs it, as it does a materialized view that is not refreshed, or a table's constraint.
    is_run_by_inserts: bool,
    /// Each function of ours that it calls, without the `clickwit_`.
    calls: Vec<String>,
    /// The [edition](forms::edition) of each search in it.
    editions: Vec<String>,
    /// Its words, among which are the names of the views that it reads.
    words: Vec<String>,
}

const COLUMNS: &str = r"database, name,
    toBool(engine != 'View' AND NOT match(create_table_query, '^CREATE MATERIALIZED VIEW [^(]* REFRESH ')) AS is_run_by_inserts,
    arrayDistinct(extractAll(create_table_query, '\\bclickwit_([a-z]+_\\w+)[(]')) AS calls,
    arrayDistinct(extractAll(create_table_query, '\'(clickwit:\\w+:[0-9a-f]+)\'')) AS editions,
    arrayDistinct(arrayMap(word -> trim(BOTH '`' FROM word), extractAll(as_select, '`[^`]+`|\\w+'))) AS words";

impl Definition {
    /// The role of each executable function of `source` that it calls. An earlier release's names had no `run_`.
    fn roles<'a>(&'a self, source: &'a str) -> impl Iterator<Item = (&'a str, bool)> {
        self.calls.iter().filter_map(move |call| {
            let current = call.strip_prefix("run_");
            let (role, name) = current.unwrap_or(call).split_once('_')?;
            (name == source).then_some((role, current.is_some()))
        })
    }

    /// Whether it holds other bodies than those that `source` has now.
    fn is_outdated(&self, source: &Source) -> bool {
        let (prefix, edition) = (format!("clickwit:{}:", source.name), forms::edition(source));
        // Two of the earlier names live on as SQL functions.
        self.roles(&source.name).any(|(role, is_current)| !is_current && !["ids", "top"].contains(&role))
            || self.editions.iter().any(|held| held.starts_with(&prefix) && *held != edition)
    }

    fn calls(&self, function: Executable, source: &Source) -> bool {
        self.roles(&source.name).any(|(role, _)| role == function.role())
    }
}

/// The definitions on a node, or on every node of a cluster.
pub(super) struct Views(Vec<Definition>);

/// The names of some definitions, by what fails when they do.
#[derive(Default)]
pub(super) struct Affected {
    pub(super) inserts: BTreeSet<String>,
    pub(super) queries: BTreeSet<String>,
}

pub(super) fn listed(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}

impl Views {
    pub(super) fn read(server: &Server, cluster: Option<&str>) -> Result<Self> {
        let tables = match cluster {
            Some(cluster) => &format!("clusterAllReplicas({}, system.tables)", literal(cluster)),
            None => "system.tables",
        };
        let sql = format!(
            "SELECT DISTINCT {COLUMNS} FROM {tables}
             WHERE (engine LIKE '%View' OR notEmpty(calls)) AND lower(database) NOT IN ('system', 'information_schema')
             SETTINGS skip_unavailable_shards = 0"
        );
        server.rows(&sql).map(Self).with_context(|| format!("cannot list the views on {}", server.url))
    }

    /// Those that hold bodies which differ from the ones that `source` has now.
    pub(super) fn outdated(&self, source: &Source) -> Affected {
        self.affected(|view| view.is_outdated(source))
    }

    /// Those that an INSERT runs, and that ask the index of `source`, which does not have the inserted rows.
    pub(super) fn asking_the_index(&self, source: &Source) -> BTreeSet<String> {
        let asks = |view: &Definition| {
            let searches = view.calls(Executable::Summary, source) && !view.calls(Executable::Inserted, source);
            let others = [Executable::Ids, Executable::Top, Executable::Counts, Executable::Page];
            searches || others.into_iter().any(|function| view.calls(function, source))
        };
        self.affected(|view| asks(view) && !view.is_outdated(source)).inserts
    }

    /// Those that are `chosen`, and those that read a view which is.
    fn affected(&self, chosen: impl Fn(&Definition) -> bool) -> Affected {
        let (mut found, mut others): (Vec<_>, Vec<_>) = self.0.iter().partition(|view| chosen(view));
        let mut affected = Affected::default();
        while let Some(view) = found.pop() {
            let names = if view.is_run_by_inserts { &mut affected.inserts } else { &mut affected.queries };
            // Those that `install` makes are its own to replace or drop.
            if !view.words.iter().any(|word| word == "clickwit_answer") {
                names.insert(format!("{}.{}", view.database, view.name));
            }
            let reads_it = |other: &mut &Definition| {
                !view.is_run_by_inserts
                    && other.words.contains(&view.name)
                    && (other.database == view.database || other.words.contains(&view.database))
            };
            found.extend(others.extract_if(.., reads_it));
        }
        affected
    }
}

/// What `clickwit install` is about to do.
pub(super) enum Change<'a> {
    Install(&'a [Source]),
    Undo(&'a [&'a str]),
}

/// Names the views that `change` breaks, and fails if an INSERT would then fail.
pub(super) fn check(change: Change, servers: &[Server], cluster: Option<&str>) -> Result<()> {
    if servers.is_empty() {
        eprintln!("Without `--clickhouse`, views that this may break are not looked for: `clickwit doctor` finds them");
    }
    let mut views = Views(Vec::new());
    for server in servers {
        views.0.extend(Views::read(server, cluster)?.0);
    }
    let (Affected { inserts, queries }, remedy) = match change {
        Change::Install(sources) => (
            views.affected(|view| sources.iter().any(|source| view.is_outdated(source))),
            "create each again from its original statement",
        ),
        Change::Undo(names) => (
            views.affected(|view| names.iter().any(|name| view.roles(name).next().is_some())),
            "rewrite each without its search",
        ),
    };
    if !queries.is_empty() {
        eprintln!(
            "These views hold the functions as they were, and may fail afterwards: {}; {remedy}",
            listed(&queries)
        );
    }
    ensure!(
        inserts.is_empty(),
        "nothing was changed, since every INSERT that runs the search in {} would fail afterwards: drop each such view, \
         or take the search out of the table's definition, run this command again, and then {remedy}",
        listed(&inserts)
    );
    Ok(())
}
