//! Keeping an index in step with a ClickHouse table.
//!
//! A round lists each shard's parts, copies what is new, compares what has changed, and only then removes the
//! documents that have no row. Last it records the watermark: the time at which it began, before which the index now
//! has every row. The [`follower`] makes one round after another, and a search has one made when it [needs](current) it.

mod backlog;
mod board;
mod column_type;
mod copy;
mod current;
mod difference;
mod expression;
mod facts;
mod fields;
mod fingerprint;
mod folding;
mod follower;
mod hash_id;
mod id_check;
pub(crate) mod inserted;
mod keys;
mod lateness;
mod layout;
mod lineage;
mod meter;
mod metrics;
mod node;
mod parts;
mod pass;
mod plain;
mod progress;
mod replica;
mod rows;
mod session;
mod span;
mod survey;
mod untouched;
mod wait;

use anyhow::Result;

pub(crate) use self::board::Board;
pub(crate) use self::column_type::can_index;
pub(crate) use self::current::await_current;
pub(crate) use self::follower::{Follower, Round};
pub(crate) use self::hash_id::hash_of;
pub(crate) use self::id_check::{IdFlaw, id_flaw};
pub(crate) use self::keys::as_in_table;
pub(crate) use self::lateness::{Lateness, Standing};
pub(crate) use self::meter::Meter;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::session::LONG_ROUND;
use crate::clickhouse::table::Table;
use crate::config::Source;

/// Whether searches use an index that was made for other columns than the source has now, or in an earlier format.
pub(crate) fn is_outdated(source: &Source, table: &Table) -> Result<bool> {
    let served = source.engine.served(&layout::Design::wanted(source, table)?.schema, source.timeout)?;
    Ok(served.is_some_and(|served| served.is_outdated))
}

/// Checks, without touching the engine, that the source can be followed on this table.
pub(crate) fn check(source: &Source, table: &Table) -> Result<()> {
    layout::Design::wanted(source, table).map(drop)
}
