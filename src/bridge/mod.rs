//! The cache across hosts: what a caller and a bridge say to each other, and the caller's side of it.
//!
//! Each message is a POST of JSON to `/clickwit/VERSION/ROUTE`. An answer comes back as [frames](frame).

mod client;
pub(crate) mod frame;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::client::{Arrival, Bridges, Reply};
use crate::config::Source;
use crate::request::Request;

/// Said of a request that has a part which the bridge does not know.
pub(crate) const UPGRADE: &str = "the bridge is older than the host that asks it: upgrade clickwit on the bridge";

/// A version of the protocol. A bridge serves all, and a host speaks the newest that its bridge does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Version {
    /// Its frames have no checksums, and a bridge of that release ignores the fields that it does not know.
    V1,
    V2,
}

/// The body of `answer`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
#[serde(deny_unknown_fields)]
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
        let ours = Self::of(source).settings;
        for key in ours.keys().chain(self.settings.keys()) {
            let [other, own] = [&self.settings, &ours].map(|settings| settings.get(key).unwrap_or(&Value::Null));
            if other != own {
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
#[serde(deny_unknown_fields)]
pub(crate) struct Selection {
    pub(crate) source: Option<String>,
    pub(crate) query: Option<String>,
}
