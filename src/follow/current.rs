//! What a search does before it reads a followed index: it makes sure that the index has all that the table has.
//!
//! Most often the table's [fingerprint](super::fingerprint) is the one that the index has saved, and that is all.
//! Otherwise the search needs a round that begins after it. It waits for the follower's, or makes one itself if the index
//! is embedded and nobody else is writing it. Searches that arrive together are all served by that one round.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};

use super::board::Board;
use super::fingerprint::{Clocks, Place, Sample};
use super::follower::Follower;
use super::layout::Layout;
use super::meter::{REPORT, Task};
use super::metrics::Metrics;
use super::untouched::is_untouched;
use super::wait::Wait;
use crate::clickhouse::server::{ErrorCode, Patience, Server};
use crate::config::Source;
use crate::deadline::Deadline;
use crate::engine::watermark::{Fingerprint, Followed};
use crate::engine::{self, Engine};
use crate::window::Window;

/// How often a search that waits looks at an embedded index, and at one on a search server.
const LOOKS: [Duration; 2] = [Duration::from_millis(3), Duration::from_millis(25)];

/// Returns once the index reflects every change within `window` that ended before the call, and gives the index's version.
pub(crate) fn await_current(source: &Source, engine: &dyn Engine, window: Window, deadline: Deadline) -> Result<u64> {
    let (began, before) = (SystemTime::now(), engine.followed()?);
    let unchecked =
        |error| explain_busy(error).context("a search checks the table through the source's key `clickhouse`");
    let servers: Arc<[Server]> = Server::all(&source.clickhouse, Patience::Until(deadline)).map_err(unchecked)?.into();
    let (place, sample) = sample(source, &servers, &before).map_err(unchecked)?;
    if let Some(version) = version_if(&before, |round| sample.is_same_as(round)) {
        return Ok(version);
    }
    let clocks = place.clocks(&servers).map_err(unchecked)?;
    let search = Search { source, engine, servers, sample, clocks, before, began, deadline };
    let name = &source.name;
    let behind = || format!("the index is behind its table, and `clickwit follow {name}` keeps it current");
    search.await_round(place, window).map_err(explain_busy).with_context(behind)
}

/// Samples the table where the last round found it, unless it is no longer there.
fn sample(source: &Source, servers: &[Server], followed: &Option<Followed>) -> Result<(Place, Sample)> {
    let at = |place: Place| place.sample(servers).map(|sample| (place, sample));
    let is_elsewhere = |code| code != ErrorCode::TOO_MANY_SIMULTANEOUS_QUERIES;
    match fingerprints(followed).next().flatten().and_then(Place::in_fingerprint).map(at) {
        Some(Ok(found)) => Ok(found),
        Some(Err(error)) if !ErrorCode::of(&error).is_some_and(is_elsewhere) => Err(error),
        _ => at(Layout::read(source, servers)?.place()),
    }
}

/// The version of the index, if the last round of each shard `will_do`.
fn version_if(followed: &Option<Followed>, will_do: impl Fn(&Fingerprint) -> bool) -> Option<u64> {
    let is_current = fingerprints(followed).all(|round| round.is_some_and(&will_do));
    followed.as_ref().filter(|_| is_current).map(|followed| followed.version)
}

fn explain_busy(error: anyhow::Error) -> anyhow::Error {
    match ErrorCode::of(&error) {
        Some(ErrorCode::TOO_MANY_SIMULTANEOUS_QUERIES) => {
            error.context("ClickHouse runs as many queries as it may, and a search needs two more beside its own")
        }
        _ => error,
    }
}

fn fingerprints(followed: &Option<Followed>) -> impl Iterator<Item = Option<&Fingerprint>> {
    followed.iter().flat_map(|followed| &followed.watermarks).map(|watermark| watermark.fingerprint.as_ref())
}

struct Search<'a> {
    source: &'a Source,
    engine: &'a dyn Engine,
    servers: Arc<[Server]>,
    sample: Sample,
    clocks: Clocks,
    /// The index as it was before the sample was taken.
    before: Option<Followed>,
    began: SystemTime,
    deadline: Deadline,
}

impl Search<'_> {
    /// The version of the index, if it is current for this search.
    fn current_version(&self, followed: &Option<Followed>) -> Option<u64> {
        // A round that had ended before the sample can seem later only because a server's clock was set back.
        let is_new = |round: &Fingerprint| fingerprints(&self.before).flatten().all(|old| old.clocks != round.clocks);
        version_if(followed, |round| self.sample.is_same_as(round) || self.clocks.are_before(round) && is_new(round))
    }

    fn await_round(&self, place: Place, window: Window) -> Result<u64> {
        let folder = self.source.engine.path();
        let ask = || folder.map(|folder| Board::of(folder).ask()).unwrap_or_default();
        let (mut rows, mut asked, mut wait) = (ask(), Instant::now(), Wait::new(self.deadline));
        if !window.is_unbounded() && self.before.is_some() {
            let (notes, version) = self.engine.notes()?;
            if is_untouched(self.source, &Layout::read(self.source, &self.servers)?, &notes, window)? {
                return Ok(version);
            }
        }
        let (mut last_round, mut own) = (self.before.as_ref().map(Followed::until), None::<Task<()>>);
        let mut rounds = 0;
        loop {
            if let Some(outcome) = own.as_mut().and_then(Task::outcome) {
                outcome.context("no follower is at work, and this search could not catch up")?;
                own = None;
            }
            // A round of our own is given a moment to close the index, but a long merge after it is not waited for.
            if own.is_none() {
                // The lock comes first, so that nobody can end a round between the look at the index and one of our own.
                let lock = folder.map(engine::try_lock).transpose()?.flatten();
                let followed = self.engine.followed()?;
                if let Some(version) = self.current_version(&followed) {
                    return Ok(version);
                }
                let until = followed.as_ref().map(Followed::until);
                if let Some((folder, lock)) = folder.zip(lock) {
                    self.check_servers(&followed)?;
                    own = Some(self.start_round(folder, lock, place.clone())?);
                } else {
                    self.check_follower(&followed)?;
                }
                if std::mem::replace(&mut last_round, until) != until {
                    (rows, rounds) = (ask(), rounds + 1);
                }
            }
            if asked.elapsed() >= REPORT {
                if own.is_some()
                    && let Some(version) = self.current_version(&self.engine.followed()?)
                {
                    return Ok(version);
                }
                (rows, asked) = (ask(), Instant::now());
            }
            wait.judge(rows).map_err(|error| match last_round.and_then(|until| until.elapsed().ok()) {
                // The second round to end began after this search, and would have done but for a replica's delay.
                Some(lag) if rounds > 2 => anyhow!(
                    "the replica that is read is {} seconds behind the others: see its system.replication_queue",
                    lag.as_secs()
                ),
                _ => error,
            })?;
            std::thread::sleep(LOOKS[usize::from(folder.is_none())]);
        }
    }

    /// Fails if waiting for another's round cannot help.
    fn check_follower(&self, followed: &Option<Followed>) -> Result<()> {
        let Some(index) = followed else {
            return self.source.engine.path().map(drop).context("its first copy has not ended");
        };
        ensure!(!index.is_abandoned, "no follower is at work: start it");
        if index.until() > self.began {
            let has_all = fingerprints(followed).all(|round| round.is_some());
            ensure!(has_all, "the follower was started while the source had `ttl` or `max_lag`: restart it");
            self.check_servers(followed)?;
        }
        Ok(())
    }

    /// A search must neither wait for, nor overwrite, the copy of a table on other servers.
    fn check_servers(&self, followed: &Option<Followed>) -> Result<()> {
        ensure!(
            fingerprints(followed).flatten().all(|round| self.clocks.share_a_server_with(round)),
            "it was copied from other servers than the source's key `clickhouse` leads to: correct that key, or if the \
             servers were renamed, run the follower"
        );
        Ok(())
    }

    fn start_round(&self, folder: &Path, lock: fs_err::File, place: Place) -> Result<Task<()>> {
        // Files of another user would be of no use to the follower.
        let is_own = lock.metadata()?.uid() == nix::unistd::geteuid().as_raw();
        ensure!(
            is_own,
            "no follower is at work, and a search cannot write to {}, which is another user's",
            folder.display()
        );
        let (source, servers) = (self.source.clone(), self.servers.clone());
        Ok(Task::start(Some(Board::of(folder)), move |meter| {
            let metrics = Metrics::default();
            let mut follower = Follower::new(&source, &servers, &[], &metrics, meter)?.hurried(lock, place);
            follower.round()?;
            follower.close()
        }))
    }
}
