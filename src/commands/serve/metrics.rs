//! A bridge's counters, for Prometheus.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cache::Counts;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type BySource<Metric> = Family<[(&'static str, String); 1], Metric>;
type Reading = fn(&Counts) -> u64;

const COUNTERS: [(&str, &str, Reading); 8] = [
    ("hits", "Requests answered from the cache", |counts| counts.hits),
    ("misses", "Requests that asked the engine", |counts| counts.misses),
    ("waits", "Requests that waited for another request's search", |counts| counts.waits),
    ("searches", "Searches begun", |counts| counts.searches),
    ("errors", "Requests that failed", |counts| counts.errors),
    ("sent_bytes", "Bytes of ids in whole answers", |counts| counts.bytes_sent),
    ("fetched_bytes", "Bytes of ids taken from the engine", |counts| counts.bytes_fetched),
    ("misplaced_requests", "Requests for another shard's ids, by a shard that met a misplaced row", |counts| {
        counts.misplaced_lookups
    }),
];

pub(super) struct Metrics {
    registry: Registry,
    counters: [BySource<Counter>; COUNTERS.len()],
    seconds: BySource<Histogram>,
    pub(super) rejected: Counter,
    pub(super) connections: Gauge,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix("clickwit");
        let counters = COUNTERS.map(|(name, help, _)| {
            let counter = BySource::default();
            registry.register(name, help, counter.clone());
            counter
        });
        let seconds = BySource::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10)));
        let (rejected, connections) = (Counter::default(), Gauge::default());
        registry.register("request_seconds", "Time until an answer was whole", seconds.clone());
        registry.register("rejected", "Requests refused for a wrong token, a wrong form or a limit", rejected.clone());
        registry.register("connections", "Open connections", connections.clone());
        Self { registry, counters, seconds, rejected, connections }
    }

    pub(super) fn record(&self, source: &str, counts: &Counts, took: Duration) {
        let labels = [("source", source.to_owned())];
        for (counter, (.., read)) in self.counters.iter().zip(COUNTERS) {
            counter.get_or_create(&labels).inc_by(read(counts));
        }
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a String takes any write");
        text
    }
}
