//! Asking the bridges: a query's owner first, and the next in line when one is dead or silent.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::StatusCode;
use reqwest::blocking::Response;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::frame::{End, Frame};
use super::{Ask, Busy, Extent, ROUTES, Selection, Terms, Unreachable};
use crate::cache::Size;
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

type Take<'a> = dyn FnMut(Arrival) -> Result<()> + 'a;

pub(crate) struct Bridges {
    urls: Vec<Url>,
    access: Access,
}

/// The ways in which a bridge can leave a request unanswered, without it being the request's own failure.
enum Trouble {
    /// Ask the next.
    Dead(anyhow::Error),
    /// Ask the same again: the next would repeat its search.
    Busy(Busy),
}

impl Bridges {
    pub(crate) fn of(config: &Config) -> Option<Self> {
        let urls = config.bridges.urls.clone();
        (!urls.is_empty()).then(|| Self { urls, access: config.bridges.access() })
    }

    pub(crate) fn urls(&self) -> &[Url] {
        &self.urls
    }

    /// Gives `take` the answer's rows. If every bridge is dead the error is [`Unreachable`].
    pub(crate) fn ask(
        &self,
        source: &Source,
        request: &Request,
        extent: Extent,
        deadline: Deadline,
        take: &mut Take,
    ) -> Result<End> {
        let (shape, mut dead) = (source.shape(request.question.top.is_some()), Vec::new());
        for url in in_line(&self.urls, &source.name, &request.question.query) {
            loop {
                let timeout = deadline.remaining()?;
                let ask = Ask { source: Terms::of(source), request: request.clone(), extent, timeout };
                let outcome = match self.post(url, "answer", &ask, SILENCE)? {
                    Ok(mut response) => receive(&mut response, shape, take),
                    Err(error) => judge(error).map(Err),
                };
                match outcome.with_context(|| format!("the bridge {url}"))? {
                    Ok(end) if dead.is_empty() => return Ok(end),
                    Ok(end) => {
                        log::warn(&anyhow!("passed over a bridge ({})", dead.join("; ")));
                        return Ok(end);
                    }
                    Err(Trouble::Busy(_)) if deadline.remaining()? > BUSY_PAUSE * 2 => {}
                    Err(Trouble::Busy(busy)) => bail!("the bridge {url} stayed busy until the `timeout`: {busy}"),
                    Err(Trouble::Dead(error)) => break dead.push(format!("{url}: {error:#}")),
                }
                take(Arrival::Restart)?;
                std::thread::sleep(BUSY_PAUSE);
            }
            take(Arrival::Restart)?;
        }
        bail!(Unreachable(dead.join("; ")))
    }

    /// Has the bridge at `url` compare `source` with its own and reach the engine. Gives the engine's version.
    pub(crate) fn check(&self, url: &Url, source: &Source) -> Result<String> {
        self.call(url, "check", &Terms::of(source))
    }

    /// Gives the number of entries that the bridge at `url` removed.
    pub(crate) fn clear(&self, url: &Url, selection: &Selection) -> Result<usize> {
        self.call(url, "clear", selection)
    }

    fn call<T: DeserializeOwned>(&self, url: &Url, route: &str, body: &impl Serialize) -> Result<T> {
        Ok(self.post(url, route, body, PLAIN_TIMEOUT)??.json()?)
    }

    /// The outer error is this host's, such as an unreadable token. `silence` bounds each read, not their sum.
    fn post(&self, url: &Url, route: &str, body: &impl Serialize, silence: Duration) -> Result<Result<Response>> {
        let client = self.access.builder(url)?.timeout(silence).build()?;
        let sent = client.post(http::join(url, &[ROUTES[0], ROUTES[1], route])).json(body).send();
        Ok(sent.map_err(|error| anyhow!(error.without_url())).and_then(Refusal::check))
    }
}

/// Rendezvous hashing: every caller finds the same order, and a bridge that leaves moves only its own queries.
/// The window is left out, so that all of a query's slices lie on one bridge.
fn in_line<'a>(urls: &'a [Url], source: &str, query: &str) -> Vec<&'a Url> {
    let key = twox_hash::XxHash3_64::oneshot(format!("{source} {query}").as_bytes());
    let mut line: Vec<&Url> = urls.iter().collect();
    line.sort_by_cached_key(|url| twox_hash::XxHash3_64::oneshot_with_seed(key, url.as_str().as_bytes()));
    line
}

fn judge(error: anyhow::Error) -> Result<Trouble> {
    match error.downcast_ref::<Refusal>().map(|refusal| refusal.status) {
        Some(StatusCode::TOO_MANY_REQUESTS) => Ok(Trouble::Busy(Busy(error.to_string()))),
        // A wrong token or request would meet the same everywhere, and must not be hidden by asking the engine.
        Some(status) if status.is_client_error() && status != StatusCode::NOT_FOUND => Err(error),
        _ => Ok(Trouble::Dead(error)),
    }
}

fn receive(input: &mut impl Read, shape: Shape, take: &mut Take) -> Result<Result<End, Trouble>> {
    let mut received = Size::default();
    let trouble = loop {
        match Frame::read(input) {
            Ok(Frame::Beat) => {}
            Ok(Frame::Rows(rows)) => {
                let Some(ids) = shape.count(&rows) else { break anyhow!("it sent part of a row") };
                received = received + Size { ids, bytes: rows.len() as u64 };
                take(Arrival::Rows(&Rows { bytes: rows, count: ids, origin: None }))?;
            }
            Ok(Frame::End(end)) if end.sent == received => return Ok(Ok(end)),
            Ok(Frame::End(end)) => break anyhow!("{} of its {} ids arrived", received.ids, end.sent.ids),
            Ok(Frame::Error(message)) => bail!(message),
            Ok(Frame::Busy(message)) => return Ok(Err(Trouble::Busy(Busy(message)))),
            Err(error) => break error,
        }
    };
    Ok(Err(Trouble::Dead(trouble)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::IdType;

    /// The first released form of an answer: two UInt32 ids in two frames.
    const ANSWER: &[u8] = b".\0\0\0\0r\x04\0\0\0\x01\0\0\0r\x04\0\0\0\x02\0\0\0e\x6c\0\0\0\
        {\"sent\":{\"ids\":2,\"bytes\":8},\"whole\":{\"ids\":5,\"bytes\":20},\
        \"ages\":[{\"secs\":1,\"nanos\":0},{\"secs\":1,\"nanos\":0}]}";

    fn whole_answer(mut input: &[u8]) -> Option<Vec<u8>> {
        let mut rows = Vec::new();
        let mut take = |arrival: Arrival| {
            let Arrival::Rows(more) = arrival else { bail!("one answer has no restart") };
            rows.extend_from_slice(&more.bytes);
            Ok(())
        };
        let outcome = receive(&mut input, Shape { id_type: IdType::UInt32, ranked: false }, &mut take);
        matches!(outcome, Ok(Ok(_))).then_some(rows)
    }

    #[test]
    fn an_answer_that_is_cut_or_damaged_is_never_short() {
        assert_eq!(whole_answer(ANSWER).unwrap(), [1, 0, 0, 0, 2, 0, 0, 0]);
        assert!((0..ANSWER.len()).all(|len| whole_answer(&ANSWER[..len]).is_none()));
        for input in crate::fuzz::mutations(&[ANSWER]) {
            assert!(whole_answer(&input).is_none_or(|rows| rows.len() == 8), "{input:?}");
        }
    }

    #[test]
    fn a_new_bridge_takes_its_share_and_moves_no_other_query() {
        let urls: Vec<Url> = (1..=5).map(|n| format!("http://bridge-{n}:7380").parse().unwrap()).collect();
        let mut moved = 0;
        for query in (0..5_000).map(|n| format!("word{n}")) {
            let mut line = in_line(&urls, "events", &query);
            moved += usize::from(line[0] == &urls[4]);
            line.retain(|url| **url != urls[4]);
            assert_eq!(line, in_line(&urls[..4], "events", &query));
        }
        assert!((900..1100).contains(&moved), "{moved}");
    }
}
