//! Credentials, which the configuration names but does not hold.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Every secret that this process has read, so that a message can be cleaned of them all.
static KNOWN: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Where a secret is kept. It is read only when a request is about to be sent, so a hit needs no access to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Secret {
    File(PathBuf),
    Env(String),
}

impl Secret {
    pub(crate) fn read(&self) -> Result<String> {
        let (text, place) = match self {
            Self::File(path) => (fs_err::read_to_string(path)?, path.display().to_string()),
            Self::Env(name) => {
                let text = std::env::var(name).ok();
                (text.with_context(|| format!("the environment variable {name} is not set"))?, format!("${name}"))
            }
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(!text.is_empty(), "the secret in {place} is empty");
        ensure!(!text.contains(char::is_control), "the secret in {place} must be one line of text");
        remember(text);
        Ok(text.to_owned())
    }
}

/// Marks `text`, a secret or something made of one, for [`redact`].
pub(crate) fn remember(text: &str) {
    let mut known = KNOWN.lock().unwrap();
    if !known.iter().any(|secret| secret == text) {
        known.push(text.to_owned());
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
}

/// `text` without any secret that was read. Servers and proxies sometimes echo a header in their errors.
pub(crate) fn redact(text: &str) -> String {
    KNOWN.lock().unwrap().iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}
