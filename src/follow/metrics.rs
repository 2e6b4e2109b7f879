//! A follower's counters, and the server from which Prometheus reads them.

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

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

    /// Answers every request with the metrics of `source`, and never ends.
    pub(crate) async fn serve(self, listener: TcpListener, source: String) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (metrics, source) = (self.clone(), source.clone());
            let answer = service_fn(move |_| {
                let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                let reply = hyper::Response::builder().header(CONTENT_TYPE, format).body(metrics.text(&source));
                std::future::ready(Ok::<_, Infallible>(reply.expect("the header is valid")))
            });
            tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), answer));
        }
    }

    fn text(&self, source: &str) -> String {
        let labels = [("source".into(), source.to_owned().into())];
        let mut registry = Registry::with_prefix_and_labels("clickwit_follow", labels.into_iter());
        for (name, help, counter) in [
            ("added_rows", "Rows added to the index", &self.added),
            ("removed_rows", "Documents removed from the index", &self.removed),
            ("compared_rows", "Rows whose hash was compared with the index", &self.compared),
            ("shortened_rows", "Rows with a word or a value of which only the start is indexed", &self.shortened),
            ("rounds", "Times that the index was brought up to date", &self.rounds),
            ("errors", "Times that bringing the index up to date failed", &self.errors),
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
