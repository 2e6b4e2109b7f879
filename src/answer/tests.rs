//! Races between calls, on a real cache folder and an engine that the test steers.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tempfile::TempDir;

use super::*;
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::engine::watermark::{Followed, Watermark};
use crate::engine::{Batch, Cell, Collected, Cover, Description, Engine, Settings, Sink};
use crate::id::Value;
use crate::request::{Collect, Request, Search};
use crate::rows::Rows;
use crate::window::Window;

const PATIENCE: Duration = Duration::from_secs(30);

/// A search that has begun. It ends when the test replies to it.
struct Pending {
    window: Window,
    reply: Sender<Result<(), &'static str>>,
}

/// Each second of a window has one match, whose id is that second.
struct Steered<'a> {
    settings: &'a Settings,
    deadline: Deadline,
    searches: Sender<Pending>,
    complete_until: Option<SystemTime>,
}

impl Engine for Steered<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        let (reply, replies) = channel();
        self.searches.send(Pending { window: search.window, reply })?;
        while !replies
            .recv_timeout(Duration::from_millis(5))
            .map_or(Ok(false), |end| end.map(|()| true))
            .map_err(anyhow::Error::msg)?
        {
            self.deadline.remaining()?;
        }
        if let Collect::Cover(_) = collect {
            let seconds = Some(search.window.since.into()..=search.window.until.into());
            return Ok(Collected::Table(serde_json::to_vec(&Cover::Cells(vec![Cell {
                values: Vec::new(),
                seconds,
            }]))?));
        }
        let mut batch = Batch::new(self.settings);
        for second in search.window.since..search.window.until {
            batch.push(Value::Int(second.into()), None, sink.step.map(|_| second.into()))?;
        }
        batch.flush(sink).map(|()| Collected::Ids(None))
    }

    fn followed(&self) -> Result<Option<Followed>> {
        let watermarks =
            self.complete_until.map(|until| vec![Watermark { until, shards: 1, fingerprint: None, parity: None }]);
        Ok(watermarks.map(|watermarks| Followed { watermarks, version: 0, is_abandoned: false }))
    }

    fn explain(&self, _: &Search) -> Result<crate::query::Explanation> {
        unreachable!("an answer needs no explanation")
    }

    fn describe(&self) -> Result<Description> {
        anyhow::bail!("these tests need no description")
    }
}

struct Discard;

impl Output for Discard {
    fn streams(&self) -> bool {
        false
    }

    fn rows(&mut self, _: &Rows) -> Outcome {
        Ok(())
    }
}

struct Scene {
    folder: TempDir,
    host: Arc<Host>,
    source: Source,
    searches: Receiver<Pending>,
}

struct Caller {
    call: Arc<Call>,
    thread: JoinHandle<Outcome<Answer>>,
}

impl Scene {
    /// A source on two shards, with slices of 100 seconds.
    fn new(keys: &str, max_fills: usize, complete_until: Option<SystemTime>) -> Self {
        let folder = TempDir::new().unwrap();
        let text = format!(
            "[cache]\ndir = 'cache'\n[source.s]\nengine = 'quickwit'\nurl = 'http://engine'\nindex = 'i'\nid_type = 'UInt32'\n\
             sharding_key = 'id'\nshard_weights = [1, 1]\ntime_slice = '100s'\n{keys}"
        );
        let config = Config::parse(&text, &folder.path().join("c.toml")).unwrap();
        let (mut host, (sender, searches)) = (Host::of_bridge(&config, max_fills), channel());
        host.connect = Box::new(move |settings, deadline| {
            Ok(Box::new(Steered { settings, deadline, searches: sender.clone(), complete_until }))
        });
        Self { host: host.into(), source: config.source("s").unwrap(), searches, folder }
    }

    fn ask(&self, since: u32, until: u32, shard: u32) -> Caller {
        self.ask_with(since, until, PATIENCE, |request| request.shard = shard)
    }

    fn ask_with(&self, since: u32, until: u32, timeout: Duration, change: impl Fn(&mut Request)) -> Caller {
        let mut request = self.source.request(Search::new("", Window { since, until }), Collect::Ids, 0, None);
        change(&mut request);
        let call = Call::new(self.host.clone(), self.source.clone().into(), request, Deadline::after(timeout)).unwrap();
        Caller { call: call.clone(), thread: std::thread::spawn(move || call.respond(&mut Discard)) }
    }

    /// The next search, which must be for this window.
    fn search(&self, since: u32, until: u32) -> Pending {
        let pending = self.searches.recv_timeout(PATIENCE).unwrap();
        assert_eq!(pending.window, Window { since, until });
        pending
    }
}

impl Pending {
    fn succeed(self) {
        self.reply.send(Ok(())).unwrap();
    }
}

impl Caller {
    /// Returns once it waits for another caller's fill.
    fn waiting(self) -> Self {
        while self.call.counts().waits == 0 {
            assert!(!self.thread.is_finished());
            sleep(Duration::from_millis(1));
        }
        self
    }

    fn count(self) -> u64 {
        self.thread.join().unwrap().unwrap().count()
    }

    fn failure(self) -> String {
        format!("{:#}", self.thread.join().unwrap().err().unwrap().into_error())
    }
}

#[test]
fn two_shards_share_one_search_and_its_failure() {
    let scene = Scene::new("", 9, None);
    let (first, search) = (scene.ask(100, 110, 1), scene.search(100, 110));
    let second = scene.ask(100, 110, 2).waiting();
    search.reply.send(Err("no such field")).unwrap();
    assert!(first.failure().contains("no such field") && second.failure().contains("no such field"));

    let (first, search) = (scene.ask(100, 111, 1), scene.search(100, 111));
    let second = scene.ask(100, 111, 2).waiting();
    search.succeed();
    assert_eq!((first.count(), second.count(), scene.searches.try_iter().count()), (6, 5, 0));
}

#[test]
fn a_long_window_above_max_ids_does_not_fail_a_short_one_in_it() {
    let scene = Scene::new("max_ids = 150", 9, None);
    let (long, search) = (scene.ask(100, 400, 0), scene.search(100, 400));
    let short = scene.ask(200, 300, 0).waiting();
    search.succeed();
    assert!(long.failure().contains("more than 150 ids"));
    scene.search(200, 300).succeed();
    assert_eq!(short.count(), 100);
}

#[test]
fn a_callers_timeout_does_not_fail_those_who_wait_for_it() {
    let scene = Scene::new("", 9, None);
    let (hasty, _unanswered) = (scene.ask_with(100, 200, Duration::from_secs(1), |_| ()), scene.search(100, 200));
    let patient = scene.ask(100, 200, 0).waiting();
    assert!(hasty.failure().contains("no whole answer within 1s"));
    scene.search(100, 200).succeed();
    assert_eq!(patient.count(), 100);
}

#[test]
fn a_waiter_does_not_take_a_union_with_a_slice_older_than_its_max_age() {
    let scene = Scene::new("", 9, None);
    let earlier = scene.ask(100, 200, 0);
    scene.search(100, 200).succeed();
    assert_eq!(earlier.count(), 100);
    let (lenient, search) = (scene.ask(100, 300, 0), scene.search(200, 300));
    let strict =
        scene.ask_with(100, 300, PATIENCE, |request| request.freshness.max_age = Some(Duration::ZERO)).waiting();
    search.succeed();
    scene.search(100, 200).succeed();
    assert_eq!((lenient.count(), strict.count()), (200, 200));
}

#[test]
fn a_join_of_cached_slices_counts_as_a_fill() {
    let scene = Scene::new("", 1, None);
    let first = scene.ask(100, 300, 1);
    scene.search(100, 300).succeed();
    assert_eq!(first.count(), 100);
    let (other, search) = (scene.ask(500, 510, 0), scene.search(500, 510));
    assert!(matches!(scene.ask(100, 300, 2).thread.join().unwrap(), Err(Stop::Busy)));
    search.succeed();
    assert_eq!((other.count(), scene.ask(100, 300, 2).count()), (10, 100));
}

#[test]
fn a_snapshot_outlives_the_answer_that_it_was_made_of() {
    // Without slices the snapshot is the search's own entry, and with them it is joined.
    for slice in [None, Some(100)] {
        let mut scene = Scene::new("ttl = '0s'", 9, None);
        scene.source.time_slice = slice;
        let plain = |request: &mut Request| request.collect = Collect::Summary { scored: false };
        let first = scene.ask_with(100, 5000, PATIENCE, plain);
        scene.search(100, 5000).succeed();
        let digest = first.thread.join().unwrap().unwrap().meta.digest;
        let ask = |digest, shard| {
            scene.ask_with(100, 5000, PATIENCE, |request| (request.snapshot, request.shard) = (Some(digest), shard))
        };
        let half = 2450;
        assert_eq!(
            (ask(digest, 1).count(), ask(digest, 2).count(), scene.searches.try_iter().count()),
            (half, half, 0)
        );

        // An answer that stands in for a lost snapshot is not taken for it later.
        for _ in 0..2 {
            let lost = ask(digest + 1, 1);
            scene.search(100, 5000).succeed();
            assert_eq!(lost.count(), half);
        }
    }
}

#[test]
fn a_table_is_searched_once_and_cached_like_any_answer() {
    let scene = Scene::new("max_ids = 5", 9, None);
    let cover = Collect::Cover(scene.source.cover.request(0, 1));
    let ask =
        |shard| scene.ask_with(100, 300, PATIENCE, |request| (request.collect, request.shard) = (cover.clone(), shard));
    let (first, search) = (ask(1), scene.search(100, 300));
    let second = ask(2).waiting();
    search.succeed();
    for caller in [first, second, ask(0)] {
        let found: Cover = serde_json::from_slice(caller.thread.join().unwrap().unwrap().table()).unwrap();
        assert_eq!(found, Cover::Cells(vec![Cell { values: Vec::new(), seconds: Some(100..=300) }]));
    }
    assert_eq!(scene.searches.try_iter().count(), 0);
}

#[test]
fn an_answer_from_a_followed_index_expires_by_the_time_of_that_index() {
    let lagging = |lag: Option<u64>| {
        let mut scene = Scene::new("", 9, lag.map(|seconds| SystemTime::now() - Duration::from_secs(seconds)));
        scene.source.max_lag = Some(Duration::from_secs(3600));
        scene
    };
    assert!(lagging(None).ask(100, 110, 0).failure().contains("has not ended its first copy"));
    assert!(lagging(Some(7200)).ask(100, 110, 0).failure().contains("the index is 2h"));

    let scene = lagging(Some(3599));
    let (caller, search) = (scene.ask(100, 110, 0), scene.search(100, 110));
    sleep(Duration::from_millis(1500));
    search.succeed();
    assert!(caller.thread.join().unwrap().unwrap().stamp.checked.elapsed().unwrap() >= Duration::from_millis(500));
}

#[test]
fn a_fill_file_that_is_not_locked_yet_is_not_swept() {
    let scene = Scene::new("", 9, None);
    let fills = scene.folder.path().join("cache/v1/fills");
    std::fs::create_dir_all(&fills).unwrap();
    let [new, abandoned] = ["a", "b"].map(|digit| fills.join(digit.repeat(32)));
    std::fs::write(&new, "").unwrap();
    std::fs::File::create(&abandoned).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    scene.host.cache.tidy();
    assert_eq!((new.exists(), abandoned.exists()), (true, false));
}
