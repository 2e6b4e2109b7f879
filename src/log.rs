//! The log of failures and warnings, as JSON Lines. ClickHouse often hides stderr, so this is where a DBA looks.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::syslog::{Facility, Priority, Severity, syslog};
use serde::{Deserialize, Serialize};

use crate::secret;

/// Overrides `[log] file`, and works when there is no configuration at all.
const FILE_VARIABLE: &str = "CLICKWIT_LOG";
/// At this size the file is renamed to `FILE.1`, replacing the one before.
const MAX_SIZE: u64 = 8 << 20;

static FILE: Mutex<Option<PathBuf>> = Mutex::new(None);
static TO_STDERR: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) time: String,
    pub(crate) level: Level,
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shard: Option<u32>,
    /// On a bridge: who asked, how long the answer took, and its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peer: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) seconds: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    /// A request failed.
    Error,
    /// A request was answered, but at a cost.
    Warning,
    /// Not kept in the file, where it would push the failures out.
    Info,
}

/// The file in use, given the one that the configuration names.
pub(crate) fn file(configured: &Path) -> PathBuf {
    std::env::var_os(FILE_VARIABLE).map_or_else(|| configured.to_owned(), PathBuf::from)
}

pub(crate) fn open(configured: &Path) {
    *FILE.lock().unwrap() = Some(file(configured));
}

/// For a service, whose manager keeps its stderr.
pub(crate) fn copy_to_stderr() {
    TO_STDERR.store(true, Ordering::Relaxed);
}

pub(crate) fn is_open() -> bool {
    FILE.lock().unwrap().is_some()
}

/// An error and its causes on one line, without secrets. Every message that leaves the program is made here.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let text = secret::redact(&format!("{error:#}"));
    let lines: Vec<&str> = text.split(char::is_control).map(str::trim).filter(|line| !line.is_empty()).collect();
    format!("{:.2000}", lines.join(" "))
}

pub(crate) fn warn(error: &anyhow::Error) {
    Record::new(Level::Warning, describe(error)).write();
}

impl Record {
    pub(crate) fn new(level: Level, message: String) -> Self {
        let time = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();
        Self { time, level, message, source: None, query: None, shard: None, peer: None, seconds: None, bytes: None }
    }

    /// `request` is the query and the shard that asked.
    pub(crate) fn about(self, source: &str, request: Option<(&str, u32)>) -> Self {
        let query = request.map(|(query, _)| format!("{query:.500}"));
        Self { source: Some(format!("{source:.80}")), query, shard: request.map(|(_, shard)| shard), ..self }
    }

    /// Appends the record to the log, or gives it to syslog where the log cannot be written.
    pub(crate) fn write(&self) {
        let line = serde_json::to_string(self).expect("a record is plain data");
        if TO_STDERR.load(Ordering::Relaxed) {
            let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
        }
        let Some(path) = FILE.lock().unwrap().clone().filter(|_| self.level != Level::Info) else { return };
        if append(&path, &line).is_err() {
            // There is no third place to report to.
            let _ = syslog(Priority::new(Severity::LOG_ERR, Facility::LOG_USER), &line);
        }
    }
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        // It is often the cache's folder, which other users may not enter.
        std::fs::DirBuilder::new().recursive(true).mode(0o750).create(folder)?;
    }
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    file.write_all(format!("{line}\n").as_bytes())?;
    // Of several writers that pass the size together, only the one that finds it still in place renames it.
    if file.metadata()?.len() >= MAX_SIZE && file.try_lock().is_ok() && path.metadata()?.len() >= MAX_SIZE {
        std::fs::rename(path, path.with_added_extension("1"))?;
    }
    Ok(())
}
