//! The cache across hosts: what a caller and a bridge say to each other, and the caller's side of it.
//!
//! Each [message](message) is a POST of JSON to `/clickwit/VERSION/ROUTE`. An answer comes back as [frames](frame).

mod client;
pub(crate) mod frame;
mod message;

pub(crate) use self::client::{Arrival, Bridges, Reply};
pub(crate) use self::message::{Ask, MISMATCH, Selection, SharedSettings, VERSION};
