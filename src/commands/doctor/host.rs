//! Checks of this host: the cache's folder, the disk and the log.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access, geteuid};

use super::report::Report;
use crate::cache::Cache;
use crate::commands::owner::{self, Account};
use crate::config::Config;
use crate::log::{self, Level, Record};

const SHOWN_FAILURES: usize = 5;

/// Root becomes the cache's owner here, so that every later check has only the rights that a search has.
pub(super) fn check(report: &Report, config: &Config, account: Option<&Account>) {
    let (dir, mend) = (&config.cache.dir, "run `clickwit install` as root");
    let Some(folder) = report.need("cache", mend, dir.metadata().with_context(|| dir.display().to_string())) else {
        return;
    };
    let admits = |uid: u32, gid: Option<u32>| {
        let is_open = gid == Some(folder.gid()) && folder.mode() & 0o030 == 0o030;
        uid == 0 || uid == folder.uid() || is_open
    };
    if let Some(account) = account.filter(|account| !admits(account.uid, account.gid)) {
        return report.fault("cache", &format!("the user {} cannot write to {}", account.name, dir.display()), mend);
    }
    if !admits(geteuid().as_raw(), Some(nix::unistd::getegid().as_raw())) {
        let finding = format!("{} is another user's, so it and the log were not checked", dir.display());
        return report.warn("cache", &finding, "run `clickwit doctor` as root or as that user");
    }
    if report.need("cache", mend, owner::adopt(dir)).is_none() {
        return;
    }
    let readable = Config::load(&config.path).map(|_| config.path.display().to_string());
    report.check("configuration", "make the file readable for the user who owns the cache's folder", readable);

    let mend = format!(
        "give the cache's files back to the folder's owner: `chown -R {}:{} {}`",
        folder.uid(),
        folder.gid(),
        dir.display()
    );
    if let Some(used) = report.need("cache", &mend, usable_size(dir)) {
        report.ok("cache", &format!("{} is writable and holds {}", dir.display(), ByteSize(used)));
        report.check("space", "free some disk space, or lower `max_size` in [cache]", space(config, used));
    }
    let counts = Cache::new(dir, config.cache.max_size.as_u64()).counts().unwrap_or_default();
    if counts.misplaced_lookups > 0 {
        let finding = format!("{} lookups so far were for rows of another shard", counts.misplaced_lookups);
        report.note("lookups", &format!("{finding}; if that number grows, see `placement` below"));
    }
    let file = log::file(&config.log_file);
    let nearest = file.ancestors().find(|path| path.exists()).unwrap_or(&file);
    let writable = access(nearest, AccessFlags::W_OK).with_context(|| format!("cannot write {}", nearest.display()));
    let mend = "let the cache's owner write there, or set `file` in [log]";
    report.check("log", mend, writable.map(|()| file.display().to_string()));
}

/// The bytes below `path`, all of which must be ours to read and write.
fn usable_size(path: &Path) -> Result<u64> {
    let allowed = access(path, AccessFlags::R_OK | AccessFlags::W_OK);
    // A running search may have removed the file since it was listed.
    let Ok(found) = path.metadata() else { return Ok(0) };
    allowed.with_context(|| format!("cannot write {}", path.display()))?;
    if !found.is_dir() {
        return Ok(found.len());
    }
    let children = fs_err::read_dir(path)?.flatten().filter(|child| child.file_name() != "lost+found");
    children.map(|child| usable_size(&child.path())).sum()
}

fn space(config: &Config, used: u64) -> Result<String> {
    let disk = statvfs(&config.cache.dir)?;
    let (free, max) = (ByteSize(disk.blocks_available() * disk.fragment_size()), config.cache.max_size);
    ensure!(free + used >= max, "the cache may grow to {max}, but its disk has only {free} free");
    Ok(format!("{free} free, for a cache of at most {max}"))
}

/// Shows the log's last failures. They do not count as faults, since a mistyped query is logged too.
pub(super) fn show_failures(report: &Report, config: &Config) {
    let file = log::file(&config.log_file);
    let texts = [file.with_added_extension("1"), file].map(|path| std::fs::read(path).unwrap_or_default());
    let records = texts.iter().flat_map(|text| text.split(|&byte| byte == b'\n')).rev();
    let records = records.filter_map(|line| serde_json::from_slice::<Record>(line).ok());
    let last: Vec<_> = records.filter(|record| record.level != Level::Info).take(SHOWN_FAILURES).collect();
    if !last.is_empty() {
        report.heading("last failures on this host");
    }
    for record in last.iter().rev() {
        let query = record.query.as_ref().map(|query| format!(" (query {query:.80?})")).unwrap_or_default();
        report.note(&record.time, &format!("{}{query}", record.message));
    }
}
