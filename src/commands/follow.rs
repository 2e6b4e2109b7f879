//! `clickwit follow`: copies a table into a source's index, and keeps up with it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::owner;
use crate::clickhouse::server::{DEFAULT_URL, Login, Server, URL_VARIABLE};
use crate::config::Config;
use crate::follow::{Follower, Metrics};
use crate::secret;

/// The bounds of the pause after a round that failed, which doubles each time.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// How long a round may go on after a signal to end. Ending in mid-round loses nothing that was saved.
const GRACE: Duration = Duration::from_secs(5);
/// With `--once`, a round that took longer is followed by another, for the rows that came meanwhile.
const LONG_ROUND: Duration = Duration::from_secs(2);

/// Copy a table into a source's index, and keep up with its changes
#[derive(clap::Args)]
pub(super) struct Args {
    /// A source that has the key `follow`, as `clickwit init --text` writes it
    source: String,
    /// The HTTP address of any node of the cluster; repeat it to read each node directly instead
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true, default_value = DEFAULT_URL)]
    clickhouse: Vec<String>,
    /// Bring the index up to date and exit, for example from cron
    #[arg(long)]
    once: bool,
    /// How often to look for changes in the table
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

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&args.source)?;
    let servers = args.clickhouse.iter().map(|url| Server::new(url, &args.login)).collect::<Result<Vec<_>>>()?;
    let metrics = Metrics::default();
    let mut follower = Follower::new(&source, &servers, &args.shards, &metrics)?;
    let ending = watch(&args, &metrics)?;

    // Root leaves no file that the service's user could not replace.
    if let Some(folder) = source.engine.path().filter(|_| nix::unistd::geteuid().is_root()) {
        owner::adopt(folder)?;
    }
    let bar = ProgressBar::no_length();
    bar.set_style(ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left")?);

    let (mut is_current, mut shortened, mut pause) = (false, 0, args.interval);
    loop {
        let mut began = Instant::now();
        let mut outcome = follower.round(&bar);
        if args.once && outcome.is_ok() && began.elapsed() > LONG_ROUND {
            outcome = follower.round(&bar);
        }
        match outcome {
            Ok(()) if is_current => pause = args.interval,
            Ok(()) => {
                bar.finish_and_clear();
                bar.set_draw_target(ProgressDrawTarget::hidden());
                let (name, added, removed) = (&source.name, metrics.added.get(), metrics.removed.get());
                say(io::stdout(), format!("The index of `{name}` is current: {added} rows added, {removed} removed"));
                (is_current, pause) = (true, args.interval);
            }
            Err(error) if args.once || !follower.may_recover(&error) => return Err(error),
            Err(error) => {
                metrics.errors.inc();
                bar.suspend(|| say(io::stderr(), format!("clickwit: {error:#}; trying again")));
                (is_current, began, pause) = (false, Instant::now(), (pause * 2).clamp(MIN_PAUSE, MAX_PAUSE));
            }
        }
        shortened = report_shortened(&metrics, shortened);
        if args.once || ending.recv_timeout(pause.saturating_sub(began.elapsed())).is_ok() {
            return follower.close();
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
        say(io::stderr(), format!("{rows} rows have a word or a value so long that it can be found only by its start"));
    }
    now
}

/// Starts the thread that serves the metrics and waits for a signal. The result gets a message when one comes.
fn watch(args: &Args, metrics: &Metrics) -> Result<Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(address) = args.metrics {
        let listener =
            runtime.block_on(TcpListener::bind(address)).with_context(|| format!("cannot listen on {address}"))?;
        runtime.spawn(metrics.clone().serve(listener, args.source.clone()));
    }
    let signals = || Ok::<_, io::Error>((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?));
    let (mut terminate, mut interrupt) = runtime.block_on(async { signals() })?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
        });
        let _ = sender.send(());
        std::thread::sleep(GRACE);
        say(io::stderr(), "clickwit: stopped while copying; the next start goes on from what was saved".into());
        std::process::exit(1);
    });
    Ok(receiver)
}
