//! The way of a request, the same for the UDF, the command line and the bridge.
//!
//! [`plan`] decides which cache entry answers a request and what that entry is made of. [`executor`] carries a plan
//! out. [`reader`] sends the answer, and looks after the reader while the executor works on another thread.

mod call;
mod claims;
mod counts;
mod early;
mod executor;
mod host;
mod join;
mod lag;
mod merge;
mod output;
mod page;
mod parity;
mod plan;
mod reader;
mod relay;
mod router;
mod search;
mod sorter;
mod summary;
#[cfg(test)]
mod tests;

pub(crate) use self::call::Call;
pub(crate) use self::host::Host;
pub(crate) use self::output::{Answer, Outcome, Output, Stop};
pub(crate) use self::page::Page;
pub(crate) use self::reader::GRACE;
pub(crate) use self::summary::{Cells, Summary, widest_id_range};
