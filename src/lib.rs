//! Full-text search for ClickHouse, with misspelt words, phrases and ranking in SQL.
//!
//! The product is the two programs; `ARCHITECTURE.md` says how a request travels through these modules.

mod access;
mod answer;
mod bridge;
mod cache;
mod clickhouse;
mod commands;
mod config;
mod deadline;
mod engine;
mod filter;
mod follow;
#[cfg(test)]
mod fuzz;
mod http;
mod id;
mod log;
mod parallel;
mod query;
mod request;
mod rows;
mod schema;
mod secret;
mod sharding;
mod udf;
mod window;
mod wire;

pub use self::commands::{cli_main, udf_main};
