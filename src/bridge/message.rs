//! The messages that a host posts to a bridge.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Source;
use crate::request::Request;

/// The protocol's version, as it stands in each route. It changes with any message, frame or kind of answer.
pub(crate) const VERSION: &str = "v3";
/// Said by either side of a request in another version.
pub(crate) const MISMATCH: &str =
    "the host and the bridge run releases of clickwit that cannot talk to each other: install the same one on both";

/// The body of `answer`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ask {
    pub(crate) source: SharedSettings,
    pub(crate) request: Request,
    /// The caller wants any one row as soon as there is one, and will then hang up.
    pub(crate) first_row_only: bool,
    pub(crate) timeout: Duration,
}

/// A source's name, and the settings on which a caller and a bridge must agree. The body of `check`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SharedSettings {
    pub(crate) name: String,
    settings: BTreeMap<String, Value>,
}

impl SharedSettings {
    pub(crate) fn of(source: &Source) -> Self {
        Self { name: source.name.clone(), settings: source.shared_settings() }
    }

    /// Fails unless these settings, which are a caller's, are those of the bridge's `source`.
    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        let ours = source.shared_settings();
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
