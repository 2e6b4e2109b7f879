//! A replica's table at one moment, and what its definition means for following it.

use std::collections::BTreeSet;

use clickhouse::Row;
use serde::Deserialize;

use super::expression::names_in;
use super::fields::Fields;
use crate::clickhouse::sql::plain_identifier;
use crate::clickhouse::table::folds_rows;
use crate::id::spelling::arguments_of;

/// The hidden column in which a lightweight DELETE marks rows.
const ROW_EXISTS: &str = "_row_exists";

#[derive(Row, Deserialize)]
pub(super) struct Facts {
    pub(super) engine: String,
    pub(super) engine_full: String,
    create_table_query: String,
    pub(super) sorting_key: String,
    pub(super) total_rows: u64,
    /// Changes when another server answers, and when the table is made anew or altered.
    pub(super) identity: String,
    /// The types and expressions of the columns that are copied.
    copied: String,
    /// Each column's name, type and expression, and whether the table is sorted by it.
    columns: Vec<(String, String, String, bool)>,
    /// When the server started, in Unix seconds, give or take one.
    pub(super) started: i64,
}

impl Facts {
    pub(super) fn folds_rows(&self) -> bool {
        folds_rows(&self.engine_full)
    }

    /// Whether a merge can change values: by the TTL of a column, by a TTL that groups rows, or by Graphite's rules.
    pub(super) fn merges_change_values(&self) -> bool {
        let ttls = |text: &str| text.matches(" TTL ").count();
        ttls(&self.create_table_query) > ttls(&self.engine_full)
            || self.engine_full.contains(" GROUP BY ")
            || self.engine.contains("Graphite")
    }

    /// Whether rows are folded by keeping one of them. Other engines combine them, under the oldest's block number.
    pub(super) fn folds_by_choosing(&self) -> bool {
        self.engine.contains("Replacing") || self.engine.contains("Collapsing")
    }

    /// Whether a new row can cancel an old one, so that a merge keeps neither.
    pub(super) fn rows_can_cancel(&self) -> bool {
        // The second column of a ReplacingMergeTree marks deletions. The arguments for replication are strings.
        let arguments = arguments_of(&self.engine_full, &self.engine).unwrap_or_default();
        let marks_deletions = arguments.iter().filter(|argument| !argument.starts_with('\'')).count() > 1;
        self.engine.contains("Collapsing")
            || self.engine.contains("Summing")
            || self.engine.contains("Replacing") && marks_deletions
    }

    /// Whether the table takes its next block number from the parts that it finds when it is attached.
    pub(super) fn may_reuse_blocks(&self) -> bool {
        !self.engine.starts_with("Replicated") && !self.engine.starts_with("Shared")
    }

    /// The columns that are copied, and those from which they are computed.
    fn inputs(&self, fields: &Fields) -> BTreeSet<String> {
        let (mut found, mut open) = (BTreeSet::new(), Vec::from_iter(fields.all.iter().map(|own| own.column.clone())));
        while let Some(name) = open.pop() {
            if let Some((_, _, expression, _)) = self.columns.iter().find(|column| column.0 == name)
                && found.insert(name)
            {
                open.extend(names_in(expression));
            }
        }
        found
    }

    /// All that decides, beside a part's files and patches, which documents its rows have and where they are filed.
    pub(super) fn definitions(&self, fields: &Fields) -> String {
        let mut inputs = self.inputs(fields);
        inputs.retain(|name| fields.all.iter().all(|field| field.column != *name));
        let behind = self.columns.iter().filter(|column| inputs.contains(&column.0));
        let behind: String = behind.map(|(name, declared, sql, _)| format!(" {name} {declared} {sql}")).collect();
        format!("{}{behind}{}", self.copied, if self.folds_rows() { " FINAL" } else { "" })
    }

    /// The columns in which an update can change the documents.
    pub(super) fn watched(&self, fields: &Fields) -> BTreeSet<String> {
        let mut watched = self.inputs(fields);
        if self.folds_rows() {
            // The engine's arguments choose among rows, and a Summing table drops a row whose sums are all zero.
            let (named, takes_all) = (names_in(&self.engine_full), self.engine.contains("Summing"));
            let names = self.columns.iter().map(|column| column.0.clone());
            watched.extend(names.filter(|name| takes_all || named.contains(name)));
        }
        watched.insert(ROW_EXISTS.to_owned());
        watched
    }

    /// Whether a new row can change which rows the table has at other times of the `column` than its own.
    pub(super) fn folds_across(&self, column: &str) -> bool {
        let key = format!("f({})", self.sorting_key);
        self.folds_rows() && !arguments_of(&key, "f").is_some_and(|key| key.contains(&&plain_identifier(column)[..]))
    }

    pub(super) fn is_in_sorting_key(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.0 == name && column.3)
    }
}
