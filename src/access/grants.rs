//! What ClickHouse's grants and row policies let each user of one node read of what an index holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use clickhouse::Row;
use serde::Deserialize;

use super::KeyView;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::Table;
use crate::config::Source;
use crate::query::Rule;

pub(crate) struct Grants {
    /// The columns that were asked about.
    columns: BTreeSet<String>,
    users: BTreeMap<String, Reader>,
}

struct Reader {
    columns: BTreeSet<String>,
    has_row_policy: bool,
}

/// A row of `grants.sql`.
#[derive(Row, Deserialize)]
struct Granted {
    user: String,
    granted: Vec<String>,
    has_row_policy: u8,
}

impl Grants {
    /// The grants on the source's table and, if this node has it, on the local table below.
    pub(crate) fn on_table(server: &Server, source: &Source) -> Result<Self> {
        let table = Table::read(server, source.table.as_deref().context("the source names no `table`")?)?;
        let local = format!("SELECT database, name FROM system.tables WHERE {}", table.local().condition());
        let mut tables = BTreeSet::from_iter(server.rows(&local)?);
        tables.insert((table.definition.database.clone(), table.definition.name.clone()));
        let columns = match &source.follow {
            Some(follow) => {
                let copied = follow.text.iter().chain(&follow.filters).chain(&source.engine.time_field);
                copied.map(String::as_str).chain(source.revealed_columns()).map(str::to_owned).collect()
            }
            // An index that others fill may hold any column.
            None => table.columns.into_iter().map(|column| column.name).collect(),
        };
        Self::read(server, &tables, columns)
    }

    pub(crate) fn on_view(server: &Server, view: &KeyView) -> Result<Self> {
        Self::read(server, &[(view.database.clone(), view.name.clone())].into(), [KeyView::COLUMN.into()].into())
    }

    fn read(server: &Server, tables: &BTreeSet<(String, String)>, columns: BTreeSet<String>) -> Result<Self> {
        let wanted = tables.iter().flat_map(|(database, table)| {
            columns
                .iter()
                .map(move |column| format!("({}, {}, {})", literal(database), literal(table), literal(column)))
        });
        let sql = include_str!("grants.sql").replace("{wanted}", &format!("[{}]", Vec::from_iter(wanted).join(", ")));
        let rows = server.rows::<Granted>(&sql).context("cannot read the users' grants")?;
        let reader = |Granted { user, granted, has_row_policy }| {
            let is_in_all = |column: &&String| granted.iter().filter(|other| other == column).count() == tables.len();
            (
                user,
                Reader {
                    columns: columns.iter().filter(is_in_all).cloned().collect(),
                    has_row_policy: has_row_policy != 0,
                },
            )
        };
        Ok(Self { users: rows.into_iter().map(reader).collect(), columns })
    }

    /// The users who may read every row and every column.
    pub(crate) fn full_readers(&self) -> impl Iterator<Item = &String> {
        self.users.keys().filter(|user| self.excess(user, &Rule::default()).is_none())
    }

    /// Says why `rule` shows `user` more than their grants do, if it does. Any filter is taken to fit a row policy.
    pub(crate) fn excess(&self, user: &str, rule: &Rule) -> Option<String> {
        let Some(reader) = self.users.get(user) else { return Some("is unknown or has no grant on the table".into()) };
        let lacking = self.columns.difference(&reader.columns).map(String::as_str).filter(|column| rule.shows(column));
        match Vec::from_iter(lacking).join(", ") {
            lacking if !lacking.is_empty() => Some(format!("may not read {lacking}")),
            _ => (reader.has_row_policy && rule.filter.is_none()).then(|| "is under a row policy".into()),
        }
    }
}
