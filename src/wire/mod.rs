//! What passes through the pipes of a program that ClickHouse runs: its requests, and the formats of an answer.
//!
//! Under default settings ClickHouse ignores an executable's exit code, and takes whatever ends on a row's or a
//! block's boundary for a whole answer. So no writer here rests on such a boundary before the answer is whole.

pub(crate) mod array;
pub(crate) mod blocks;
pub(crate) mod input;
pub(crate) mod native;
mod pipe;
pub(crate) mod row_binary;
pub(crate) mod signals;

pub(crate) use self::pipe::{Pipe, await_input, widen_input};
