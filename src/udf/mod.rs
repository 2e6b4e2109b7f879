//! The functions that ClickHouse is given for a source.
//!
//! Users call the [SQL functions](sql) and [views]. Those call executable functions, whose [signatures](signature) are one table. The
//! [XML](xml) that declares them to ClickHouse, and the decoding of their [arguments](Arguments), are made from that table.

mod arguments;
mod count;
mod cursor;
pub(crate) mod forms;
mod guards;
mod highlight;
mod inserted;
mod pages;
mod parameters;
mod signature;
pub(crate) mod sql;
pub(crate) mod tables;
pub(crate) mod views;
pub(crate) mod xml;

pub(crate) use self::arguments::Arguments;
pub(crate) use self::cursor::Cursor;
pub(crate) use self::guards::IN_MUTATION;
pub(crate) use self::inserted::NO_SEARCH;
pub(crate) use self::pages::MAX_ROWS;
pub(crate) use self::signature::{Argument, Executable};
