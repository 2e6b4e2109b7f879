//! `clickwit follow`: copies a table into a source's index, and keeps up with it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::owner;
use crate::clickhouse::server::{Login, Server, URL_VARIABLE};
use crate::config::Config;
use crate::follow::{Board, Follower, LONG_ROUND, Lateness, Meter, Metrics, Round, Standing};
use crate::secret;

/// The bounds of the pause after a round that failed, which doubles each time.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// How long a round may go on after a signal to end. Ending in mid-round loses nothing that was saved.
const GRACE: Duration = Duration::from_secs(5);
/// How often the follower tries for the lock of an embedded index while a search has it, and when it says that it waits.
const LOCK_TRIES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_secs(5));
/// While the index catches up, rounds begin at least this often, however long `--interval` is.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(1);

/// Copy a table into a source's index, and keep up with its changes
#[derive(clap::Args)]
pub(super) struct Args {
    /// A source that has the key `follow`, as `clickwit init --text` writes it
    source: String,
    /// The HTTP address of any node of the cluster; repeat it to read each node directly instead [default: the source's
    /// `clickhouse`]
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true)]
    clickhouse: Vec<String>,
    /// Bring the index up to date and exit, for example from cron; it fails if the lag stays above `max_lag`
    #[arg(long)]
    once: bool,
    /// How often to look for changes in the table; a search of an embedded index does not wait for this
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Copy only this shard, and leave the rest to other `clickwit follow` processes; may be repeated
    #[arg(long = "shard", value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
    shards: Vec<u32>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:7381
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    login: Login,
}

/// What ends the pause between two rounds.
#[derive(PartialEq)]
enum Event {
    Signal,
    Search,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&args.source)?;
    let servers: Arc<[Server]> =
        Server::all(&args.login.or(args.clickhouse.clone(), &source.clickhouse), args.login.patience())?.into();
    let bar = ProgressBar::no_length();
    bar.set_style(ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left")?);
    let (metrics, meter) = (Metrics::default(), Meter::new(bar.clone(), source.engine.path().map(Board::of)));
    let mut follower = Follower::new(&source, &servers, &args.shards, &metrics, &meter)?;
    let (sender, events) = mpsc::channel();
    watch(&args, &metrics, sender.clone())?;
    let _occupied = source.engine.path().map(|folder| occupy(folder, sender)).transpose()?;

    // Where searches check the table, no lag makes them fail.
    let max_lag = source.max_lag.unwrap_or(Duration::MAX);
    if !args.once && args.interval >= max_lag {
        say(io::stderr(), "clickwit: `--interval` is not below `max_lag`, so searches will fail between rounds".into());
    }
    let (mut lateness, mut said, mut was_outdated) = (Lateness::new(max_lag), None, false);
    let (mut shortened, mut pause, mut has_warned) = (0, args.interval, false);
    loop {
        let mut began = Instant::now();
        let outcome = lock(&mut follower)
            .and_then(|()| if args.once { round_and_close(&mut follower) } else { follower.round() });
        let has_failed = outcome.is_err();
        shortened = report_shortened(&metrics, shortened);
        match outcome {
            Ok(round) => {
                bar.finish_and_clear();
                bar.set_draw_target(ProgressDrawTarget::hidden());
                if let Some(flaw) = round.id_flaw.as_ref().filter(|_| !has_warned) {
                    say(io::stderr(), format!("Warning: {}: {}.", flaw.finding, flaw.remedy));
                    has_warned = true;
                }
                report_rebuild(std::mem::replace(&mut was_outdated, round.is_outdated), round.is_outdated);
                let lag = round.watermark.elapsed().unwrap_or_default();
                let standing = lateness.judge(lag);
                let report = Report { args: &args, metrics: &metrics, round, lag, max_lag };
                match standing {
                    Standing::Stuck if args.once => bail!(report.stuck()),
                    // Searches are still answered, so there is nothing to tell yet.
                    Standing::CatchingUp if lag <= max_lag => {}
                    Standing::Current if was_outdated => said = None,
                    _ if said.replace(standing) != Some(standing) => report.tell(standing),
                    _ => {}
                }
                pause = match standing {
                    _ if was_outdated || standing == Standing::CatchingUp => args.interval.min(CATCH_UP_INTERVAL),
                    _ if args.once => return Ok(()),
                    _ => args.interval,
                };
            }
            Err(error) if args.once || !follower.may_recover(&error) => return Err(error),
            Err(error) => {
                metrics.errors.inc();
                bar.suspend(|| say(io::stderr(), format!("clickwit: {error:#}; trying again")));
                (said, began, pause) = (None, Instant::now(), (pause * 2).clamp(MIN_PAUSE, MAX_PAUSE));
            }
        }
        if is_told_to_end(&events, began + pause, has_failed) {
            ensure!(!args.once, "stopped before the index was current; the next start goes on from what was saved");
            return follower.close();
        }
    }
}

/// Pauses until the next round is `due`, or a search asks for one. After a round that `has_failed`, searches are not
/// heard: the index is then free for them to try by themselves, and so to learn the cause.
fn is_told_to_end(events: &Receiver<Event>, due: Instant, has_failed: bool) -> bool {
    while let Ok(event) = events.recv_timeout(due.saturating_duration_since(Instant::now())) {
        if event == Event::Signal || !has_failed {
            // One round serves all the searches that have asked by now.
            return event == Event::Signal || events.try_iter().any(|event| event == Event::Signal);
        }
    }
    false
}

/// Makes this process the follower of the embedded index in `folder`, for as long as the result lives.
fn occupy(folder: &Path, events: Sender<Event>) -> Result<fs_err::File> {
    // The index is closed to other users, and root leaves no file that the service's user could not replace.
    owner::adopt(folder)?;
    let board = Board::of(folder);
    let occupied = board.occupy()?;
    if let Err(error) = board.listen(move || drop(events.send(Event::Search))) {
        say(io::stderr(), format!("clickwit: searches will wait for up to `--interval`: {error:#}"));
    }
    Ok(occupied)
}

fn lock(follower: &mut Follower) -> Result<()> {
    let mut unsaid = Some(Instant::now());
    while !follower.lock()? {
        if unsaid.take_if(|since| since.elapsed() >= LOCK_TRIES.1).is_some() {
            say(io::stderr(), "clickwit: waiting for a search or another command that is writing the index".into());
        }
        std::thread::sleep(LOCK_TRIES.0);
    }
    Ok(())
}

/// One step of `--once`. Closing the index can take long, since it waits for merges, so the lag is judged after that.
fn round_and_close(follower: &mut Follower) -> Result<Round> {
    let began = Instant::now();
    let mut round = follower.round()?;
    follower.purge()?;
    if began.elapsed() > LONG_ROUND {
        round = follower.round()?;
    }
    if round.is_outdated { Ok(round) } else { follower.close().map(|()| round) }
}

fn report_rebuild(was_outdated: bool, is_outdated: bool) {
    match (was_outdated, is_outdated) {
        (false, true) => say(
            io::stdout(),
            "Building a new index. Until it is whole, searches use the old one, which stays current".into(),
        ),
        (true, false) => say(io::stdout(), "Searches now use the new index".into()),
        _ => {}
    }
}

/// What there is to tell the user at the end of a round.
struct Report<'a> {
    args: &'a Args,
    metrics: &'a Metrics,
    round: Round,
    lag: Duration,
    max_lag: Duration,
}

impl Report<'_> {
    fn tell(&self, standing: Standing) {
        match standing {
            Standing::Current => say(io::stdout(), self.current()),
            Standing::CatchingUp => say(io::stderr(), format!("clickwit: {}; catching up", self.behind())),
            Standing::Tight => {
                say(io::stdout(), self.current());
                say(io::stderr(), format!("clickwit: searches may soon fail: {}. {}", self.behind(), self.remedy()));
            }
            Standing::Stuck => say(io::stderr(), format!("clickwit: {}", self.stuck())),
        }
    }

    /// A follower of some shards cannot speak for the whole index.
    fn current(&self) -> String {
        let (name, added, removed) = (&self.args.source, self.metrics.added.get(), self.metrics.removed.get());
        let counts = format!("{added} rows added, {removed} removed");
        let shards = Vec::from_iter(self.args.shards.iter().map(|shard| format!("shard {shard}"))).join(" and ");
        match &shards[..] {
            "" => format!("The index of `{name}` is current: {counts}"),
            _ => format!("Caught up with {shards} of `{name}`: {counts}. Searches need every shard to be current"),
        }
    }

    fn behind(&self) -> String {
        let (lag, max_lag) = (self.lag.as_secs_f64(), humantime::format_duration(self.max_lag));
        format!("the index is {lag:.3} seconds behind its table, and `max_lag` is {max_lag}")
    }

    fn stuck(&self) -> String {
        format!("searches fail, and more rounds do not help: {}. {}", self.behind(), self.remedy())
    }

    fn remedy(&self) -> String {
        match self.round.replica_delay {
            (delay, shard) if delay > self.lag / 2 => format!(
                "The replica that is read for shard {shard} is {} seconds behind the others: see its \
                 system.replication_queue, or raise `max_lag`",
                delay.as_secs()
            ),
            _ => "A round of copying takes that long: raise `max_lag` to more than twice that time".to_owned(),
        }
    }
}

/// The follower goes on even if its log lies on a full disk.
fn say(mut out: impl Write, line: String) {
    let _ = writeln!(out, "{}", secret::redact(&line));
}

/// Reports the rows that have come since there were `before`, and gives their present number.
fn report_shortened(metrics: &Metrics, before: u64) -> u64 {
    let now = metrics.shortened.get();
    if now > before {
        let rows = now - before;
        say(io::stderr(), format!("{rows} rows have a word or a value so long that not every search finds it"));
    }
    now
}

/// Starts the thread that serves the metrics and waits for a signal.
fn watch(args: &Args, metrics: &Metrics, events: Sender<Event>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(address) = args.metrics {
        let listener =
            runtime.block_on(TcpListener::bind(address)).with_context(|| format!("cannot listen on {address}"))?;
        runtime.spawn(metrics.clone().serve(listener, args.source.clone()));
    }
    let signals = || Ok::<_, io::Error>((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?));
    let (mut terminate, mut interrupt) = runtime.block_on(async { signals() })?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
        });
        let _ = events.send(Event::Signal);
        std::thread::sleep(GRACE);
        say(io::stderr(), "clickwit: stopped while copying; the next start goes on from what was saved".into());
        std::process::exit(1);
    });
    Ok(())
}
