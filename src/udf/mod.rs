//! The functions that ClickHouse is given for a source.
//!
//! Users call the [SQL functions](sql). Those call executable functions, whose [signatures](signature) are one table. The
//! [XML](xml) that declares them to ClickHouse, and the decoding of their [arguments](Arguments), are made from that table.

mod arguments;
pub(crate) mod forms;
mod guards;
mod inserted;
mod signature;
pub(crate) mod sql;
pub(crate) mod xml;

pub(crate) use self::arguments::Arguments;
pub(crate) use self::guards::IN_MUTATION;
pub(crate) use self::inserted::NO_SEARCH;
pub(crate) use self::signature::{Argument, Executable};
