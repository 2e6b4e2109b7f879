//! Asking the bridges: a query's owner first, and then the next when one is dead or silent.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::StatusCode;
use reqwest::blocking::Response;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::frame::{Codec, End, Frame};
use super::message::{Ask, MISMATCH, Selection, SharedSettings, VERSION};
use crate::cache::{Cache, Size};
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::http::{self, Access, Refusal};
use crate::log;
use crate::request::Request;
use crate::rows::{Rows, Shape};

/// Six missed beats.
const SILENCE: Duration = Duration::from_millis(1500);
const BUSY_PAUSE: Duration = Duration::from_millis(200);
/// For the routes that have no beats.
const PLAIN_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Arrival<'a> {
    Rows(&'a Rows),
    /// The bridge did not finish, so the rows before do not count.
    Restart,
}

pub(crate) enum Reply {
    Whole(End),
    /// No bridge gave an answer or an engine's error. The text says what each did.
    NoBridge(String),
}

type Take<'a> = dyn FnMut(Arrival) -> Result<()> + 'a;

pub(crate) struct Bridges {
    urls: Vec<Url>,
    access: Access,
    /// Where a host's processes note the bridges that have gone silent.
    notes: Option<Cache>,
}

/// The ways in which a bridge can leave a request unanswered, without it being the request's own failure.
enum Trouble {
    /// Ask the next.
    Dead(anyhow::Error),
    /// Ask the same again: the next would repeat its search.
    Busy(String),
}

impl Bridges {
    pub(crate) fn of(config: &Config) -> Option<Self> {
        let urls = config.bridges.urls.clone();
        (!urls.is_empty()).then(|| Self { urls, access: config.bridges.access(), notes: None })
    }

    /// Only the first request then waits for a bridge that has gone silent.
    pub(crate) fn noting_silence_in(self, cache: &Cache) -> Self {
        Self { notes: Some(cache.clone()), ..self }
    }

    pub(crate) fn urls(&self) -> &[Url] {
        &self.urls
    }

    /// Gives `take` the answer's rows, or only the first of them.
    pub(crate) fn ask(
        &self,
        source: &Source,
        request: &Request,
        first_row_only: bool,
        deadline: Deadline,
        take: &mut Take,
    ) -> Result<Reply> {
        let (shape, mut dead) = (request.collect.shape(source.id_type()), Vec::new());
        let order = order_for(&self.urls, &source.name, &request.search.query);
        let (silent, mut order): (Vec<_>, Vec<_>) = order.into_iter().partition(|url| self.is_still_silent(url));
        // Waiting for a silent bridge is still better than failing.
        match source.engine.is_reachable() {
            true => dead.extend(silent.iter().map(|url| format!("{url}: it has gone silent"))),
            false => order.extend(silent),
        }
        for url in order {
            loop {
                let (timeout, start) = (deadline.remaining()?, Instant::now());
                let ask = Ask { source: SharedSettings::of(source), request: request.clone(), first_row_only, timeout };
                let outcome = match self.post(url, "answer", &ask, SILENCE)? {
                    Ok(mut response) => receive(&mut response, shape, take),
                    Err(error) => judge(error).map(Err),
                };
                match outcome.with_context(|| format!("the bridge {url}"))? {
                    Ok(end) if dead.is_empty() => return Ok(Reply::Whole(end)),
                    Ok(end) => {
                        log::warn(&anyhow!("passed over a bridge ({})", dead.join("; ")));
                        return Ok(Reply::Whole(end));
                    }
                    Err(Trouble::Busy(_)) if deadline.remaining()? > BUSY_PAUSE * 2 => {}
                    Err(Trouble::Busy(busy)) => bail!("the bridge {url} stayed busy until the `timeout`: {busy}"),
                    Err(Trouble::Dead(error)) => {
                        if let Some(notes) = self.notes.as_ref().filter(|_| start.elapsed() >= SILENCE) {
                            notes.note_silence(url.as_str());
                        }
                        break dead.push(format!("{url}: {error:#}"));
                    }
                }
                take(Arrival::Restart)?;
                std::thread::sleep(BUSY_PAUSE);
            }
            take(Arrival::Restart)?;
        }
        Ok(Reply::NoBridge(dead.join("; ")))
    }

    /// Whether the bridge is noted as silent. If so, another thread asks for its health, and withdraws the note if it
    /// answers. Nobody waits for that thread.
    fn is_still_silent(&self, url: &Url) -> bool {
        let Some(notes) = self.notes.clone().filter(|notes| notes.is_silent(url.as_str())) else { return false };
        let (builder, url) = (self.access.builder(url), url.clone());
        std::thread::spawn(move || {
            builder?.timeout(SILENCE).build()?.get(http::join(&url, &["health"])).send()?.error_for_status()?;
            notes.forget_silence(url.as_str());
            anyhow::Ok(())
        });
        true
    }

    /// Has the bridge at `url` compare `source` with its own and reach the engine. Gives the engine's version.
    pub(crate) fn check(&self, url: &Url, source: &Source) -> Result<String> {
        self.call(url, "check", &SharedSettings::of(source))
    }

    /// Gives the number of entries that the bridge at `url` removed.
    pub(crate) fn clear(&self, url: &Url, selection: &Selection) -> Result<usize> {
        self.call(url, "clear", selection)
    }

    fn call<T: DeserializeOwned>(&self, url: &Url, route: &str, body: &impl Serialize) -> Result<T> {
        Ok(self.post(url, route, body, PLAIN_TIMEOUT)??.json()?)
    }

    /// The outer error is one that no other bridge should hide, such as an unreadable token. `silence` bounds each
    /// read, not their sum.
    fn post(&self, url: &Url, route: &str, body: &impl Serialize, silence: Duration) -> Result<Result<Response>> {
        let client = self.access.builder(url)?.timeout(silence).build()?;
        let sent = client.post(http::join(url, &["clickwit", VERSION, route])).json(body).send();
        let reply = sent.map_err(|error| anyhow!(error.without_url())).and_then(Refusal::check);
        // A bridge refuses a version that it does not know with 400, before it reads the message.
        Ok(reply.map_err(|error| match Refusal::status_of(&error) {
            Some(400) => error.context(MISMATCH),
            _ => error,
        }))
    }
}

/// Rendezvous hashing: every caller finds the same order, and a bridge that leaves moves only its own queries.
/// The window is left out, so that all of a query's slices lie on one bridge.
fn order_for<'a>(urls: &'a [Url], source: &str, query: &str) -> Vec<&'a Url> {
    let key = twox_hash::XxHash3_64::oneshot(format!("{source} {query}").as_bytes());
    let mut order: Vec<&Url> = urls.iter().collect();
    order.sort_by_cached_key(|url| twox_hash::XxHash3_64::oneshot_with_seed(key, url.as_str().as_bytes()));
    order
}

fn judge(error: anyhow::Error) -> Result<Trouble> {
    match error.downcast_ref::<Refusal>().map(|refusal| refusal.status) {
        Some(StatusCode::TOO_MANY_REQUESTS) => Ok(Trouble::Busy(error.to_string())),
        // A wrong token or request would meet the same everywhere, and must not be hidden by asking the engine.
        Some(status) if status.is_client_error() && status != StatusCode::NOT_FOUND => Err(error),
        _ => Ok(Trouble::Dead(error)),
    }
}

fn receive(input: &mut impl Read, shape: Shape, take: &mut Take) -> Result<Result<End, Trouble>> {
    let (mut codec, mut received) = (Codec::default(), Size::default());
    let trouble = loop {
        match codec.read(input) {
            Ok(Frame::Beat) => {}
            Ok(Frame::Rows(rows)) => {
                let Some(ids) = shape.count(&rows) else { break anyhow!("it sent part of a row") };
                received = received + Size { ids, bytes: rows.len() as u64 };
                take(Arrival::Rows(&Rows { bytes: rows, count: ids, file: None }))?;
            }
            Ok(Frame::End(end)) if end.sent == received => return Ok(Ok(end)),
            Ok(Frame::End(end)) => break anyhow!("{} of its {} ids arrived", received.ids, end.sent.ids),
            Ok(Frame::Error(message)) => bail!(message),
            Ok(Frame::Busy(message)) => return Ok(Err(Trouble::Busy(message))),
            Err(error) => break error,
        }
    };
    Ok(Err(Trouble::Dead(trouble)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::{Meta, Stamp};
    use crate::id::IdType;

    fn whole_answer(mut input: &[u8]) -> Option<Vec<u8>> {
        let mut rows = Vec::new();
        let mut take = |arrival: Arrival| {
            let Arrival::Rows(more) = arrival else { bail!("one answer has no restart") };
            rows.extend_from_slice(&more.bytes);
            Ok(())
        };
        matches!(receive(&mut input, Shape::Ids(IdType::UInt32), &mut take), Ok(Ok(_))).then_some(rows)
    }

    #[test]
    fn an_answer_that_is_cut_or_damaged_is_never_taken() {
        let right = [1, 0, 0, 0, 2, 0, 0, 0];
        let encode = |ids| {
            let end = End::new(Size { ids, bytes: 4 * ids }, Meta::default(), Stamp::now());
            let [first, second] = [&right[..4], &right[4..]].map(|id| Frame::Rows(id.to_vec().into()));
            let mut codec = Codec::default();
            [Frame::Beat, first, second, Frame::End(end)].map(|frame| codec.encode(frame).concat())
        };
        let (mut frames, answer) = (encode(2), encode(2).concat());
        assert_eq!(whole_answer(&answer).unwrap(), right);
        assert!((0..answer.len()).all(|len| whole_answer(&answer[..len]).is_none()));
        for input in crate::fuzz::mutations(&[&answer]) {
            assert!(whole_answer(&input).is_none_or(|rows| rows == right), "{input:?}");
        }
        frames[2] = frames[1].clone();
        assert_eq!((whole_answer(&frames.concat()), whole_answer(&encode(3).concat())), (None, None));
    }

    #[test]
    fn a_new_bridge_takes_its_share_and_moves_no_other_query() {
        let urls: Vec<Url> = (1..=5).map(|n| format!("http://bridge-{n}:7380").parse().unwrap()).collect();
        let mut moved = 0;
        for query in (0..5_000).map(|n| format!("word{n}")) {
            let mut order = order_for(&urls, "events", &query);
            moved += usize::from(order[0] == &urls[4]);
            order.retain(|url| **url != urls[4]);
            assert_eq!(order, order_for(&urls[..4], "events", &query));
        }
        assert!((900..1100).contains(&moved), "{moved}");
    }
}
