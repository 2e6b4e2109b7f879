//! The cache across hosts: what a caller and a bridge say to each other, and the caller's side of it.
//!
//! Each message is a POST of JSON to `/clickwit/v1/ROUTE`. An answer comes back as [frames](frame).

mod client;
pub(crate) mod frame;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::client::{Arrival, Bridges};
use crate::config::Source;
use crate::request::Request;

/// A release that changes a message's meaning serves it below another version, beside this one.
pub(crate) const ROUTES: [&str; 2] = ["clickwit", "v1"];

/// The body of `answer`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ask {
    pub(crate) source: Terms,
    pub(crate) request: Request,
    pub(crate) extent: Extent,
    pub(crate) timeout: Duration,
}

/// How much of an answer the caller wants.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Extent {
    All,
    /// Any one row, as soon as there is one.
    First,
    /// Only that the bridge's entries be fresh.
    Nothing,
}

/// A source's name, and the settings on which a caller and a bridge must agree. The body of `check`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) name: String,
    settings: BTreeMap<String, Value>,
}

impl Terms {
    pub(crate) fn of(source: &Source) -> Self {
        Self { name: source.name.clone(), settings: source.identity().shared }
    }

    /// Fails unless these terms, a caller's, are those of the bridge's `source`.
    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        for (key, own) in Self::of(source).settings {
            let other = self.settings.get(&key).unwrap_or(&Value::Null);
            if *other != own {
                let name = &source.name;
                bail!(
                    "the caller and the bridge disagree on `{key}` of source `{name}`: {other} there, {own} on the bridge"
                );
            }
        }
        Ok(())
    }
}

/// The body of `clear`: every entry, or those of one source, or of one of its queries.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub(crate) source: Option<String>,
    pub(crate) query: Option<String>,
}

/// No bridge gave an answer or an engine's error. The text says what each did.
#[derive(Debug)]
pub(crate) struct Unreachable(String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no bridge answers ({})", self.0)
    }
}

/// A bridge is at one of its bounds. It is alive, so the caller tries it again.
#[derive(Debug)]
pub(crate) struct Busy(pub(crate) String);

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Busy {}
