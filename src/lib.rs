//! Full-text search for ClickHouse: one search, and each shard's own ids.
//!
//! The product is the two programs; `ARCHITECTURE.md` says how a request travels through these modules.
#![allow(dead_code)]

mod config;
mod deadline;
mod engine;
mod http;
mod id;
mod parallel;
mod secret;
mod sharding;
mod window;
