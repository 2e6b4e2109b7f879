//! Pages: the ids of the first matches in an order, and where their rows lie in the table.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::output::Answer;
use super::parity;
use super::summary::{self, Cells};
use crate::cache::Key;
use crate::engine::{Collected, Engine, Hit, Merit, Sink};
use crate::log;
use crate::request::{Order, Search};
use crate::window::Window;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Page {
    pub(crate) hits: Vec<Hit>,
    pub(crate) cover: Option<Cells>,
}

impl Page {
    pub(crate) fn read(answer: &Answer) -> Result<Self> {
        Ok(serde_json::from_slice(answer.table())?)
    }
}

/// The page that the entry with `key` is to hold.
pub(super) fn find(call: &Call, engine: &dyn Engine, key: &Key, order: Order) -> Result<Page> {
    let finest = summary::finest_cover(&call.source);
    parity::during(call, engine, |_| {
        let sink = Sink { cover: finest.as_ref(), ..Sink::new(&|_| Ok(())) };
        let Collected::Ranked(hits, mut found) = engine.run(&key.search, &key.collect, &sink)? else {
            bail!("the engine did not answer with a page")
        };
        if hits.is_empty() || finest.is_none() {
            return Ok(Page { hits, cover: None });
        }
        // An engine that cannot tell where just these hits lie covers all matches of their times.
        let search = Search { window: window_of(&hits, order, key.search.window), ..key.search.clone() };
        let cover = summary::cover_of(&call.source, |request| {
            Ok(vec![found.take().map_or_else(|| engine.cover(&search, request), Ok)?])
        });
        let warn = |error: anyhow::Error| log::warn(&error.context("a page goes without its cover"));
        Ok(Page { hits, cover: cover.map_err(warn).unwrap_or_default() })
    })
}

/// A part of `window` that holds all `hits`, of which there is at least one.
fn window_of(hits: &[Hit], order: Order, window: Window) -> Window {
    let second = |merit: Merit| u32::try_from(merit.millis().div_euclid(1000)).ok().filter(|&second| second > 0);
    let ends = second(hits[hits.len() - 1].merit).zip(second(hits[0].merit).and_then(|last| last.checked_add(1)));
    ends.filter(|_| order != Order::Best).map_or(window, |(since, until)| Window { since, until })
}

/// The first `count` hits of the pages of several indexes.
pub(super) fn join(call: &Call, answers: &[Answer], count: u32) -> Result<Page> {
    let mut pages = answers.iter().map(Page::read).collect::<Result<Vec<_>>>()?;
    pages.retain(|page| !page.hits.is_empty());
    let join = |mut all: Page, page: Page| {
        all.hits.extend(page.hits);
        all.cover = all.cover.zip(page.cover).filter(|(a, b)| a.level == b.level).map(|(mut a, b)| {
            a.cells.extend(b.cells);
            a
        });
        all
    };
    let mut page = pages.into_iter().reduce(join).unwrap_or_default();
    Hit::keep_first(&mut page.hits, usize::MAX, call.source.id_type());
    let mut seen = std::collections::HashSet::new();
    page.hits.retain(|hit| seen.len() < count as usize && seen.insert(hit.id.clone()));
    Ok(page)
}
