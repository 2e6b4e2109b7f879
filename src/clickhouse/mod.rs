//! A client for ClickHouse's HTTP interface, what it learns of a table, and the spelling of SQL.

pub(crate) mod server;
pub(crate) mod sql;
pub(crate) mod table;
