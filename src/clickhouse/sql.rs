//! Writing names and text into SQL.

pub(crate) use crate::id::spelling::{identifier, literal};

/// The clause that follows a function's name, if the statement is for a cluster.
pub(crate) fn on_cluster(cluster: Option<&str>) -> String {
    cluster.map(|cluster| format!(" ON CLUSTER {}", identifier(cluster))).unwrap_or_default()
}

/// `name`, in quotes only if it needs them.
pub(crate) fn plain_identifier(name: &str) -> String {
    let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let is_keyword = ["null", "true", "false", "inf", "nan", "not", "all", "distinct", "select", "interval", "case"];
    if is_word && !is_keyword.contains(&&*name.to_lowercase()) { name.to_owned() } else { identifier(name) }
}

/// A table that is named as in the configuration, for SQL.
pub(crate) fn table_name(name: &str) -> String {
    Vec::from_iter(name.splitn(2, '.').map(plain_identifier)).join(".")
}

/// The name of the executable function that has this `role` for a source.
pub(crate) fn executable_function(role: &str, source: &str) -> String {
    format!("clickwit_run_{role}_{source}")
}
