//! A follower's counters, for Prometheus.

use std::sync::atomic::AtomicU64;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) added: Counter,
    pub(crate) removed: Counter,
    pub(super) compared: Counter,
    pub(crate) shortened: Counter,
    pub(super) rounds: Counter,
    pub(crate) errors: Counter,
    /// In Unix seconds. It is 0 until this process has finished a round, which makes the lag plainly too large.
    complete_until: Gauge<f64, AtomicU64>,
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl Metrics {
    pub(super) fn complete(&self, until: SystemTime) {
        self.rounds.inc();
        self.complete_until.set(seconds(until));
    }

    pub(crate) fn text(&self, source: &str) -> String {
        let labels = [("source".into(), source.to_owned().into())];
        let mut registry = Registry::with_prefix_and_labels("clickwit_follow", labels.into_iter());
        for (name, help, counter) in [
            ("added_rows", "Rows added to the index", &self.added),
            ("removed_rows", "Documents removed from the index", &self.removed),
            ("compared_rows", "Rows whose hash was compared with the index", &self.compared),
            ("shortened_rows", "Rows with a word or a value of which only the start is indexed", &self.shortened),
            ("rounds", "Rounds that were finished", &self.rounds),
            ("errors", "Rounds that failed", &self.errors),
        ] {
            registry.register(name, help, counter.clone());
        }
        let lag = Gauge::<f64, AtomicU64>::default();
        lag.set(seconds(SystemTime::now()) - self.complete_until.get());
        registry.register("lag_seconds", "Every row that was inserted longer ago than this is in the index", lag);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String takes any write");
        text
    }
}
