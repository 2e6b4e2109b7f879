//! Asking the engine where the matches lie in the table's order, as finely as a summary has room for.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::config::Source;
use crate::engine::{Cell, Cover};
use crate::request::CoverRequest;

/// The most cells that an engine is asked for. Each costs ClickHouse some microseconds of planning.
const MAX_CELLS: usize = 512;

/// Every match lies in one of the cells.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cells {
    /// How many of the cover's leading value columns the cells tell apart.
    pub(crate) level: usize,
    pub(crate) cells: Vec<Cell>,
}

/// The cover that tells all of the source's columns apart, if it has any.
pub(in crate::answer) fn finest_cover(Source { cover, .. }: &Source) -> Option<CoverRequest> {
    (!cover.columns.is_empty()).then(|| cover.request(cover.values.len(), MAX_CELLS))
}

/// Tries each level of the source's cover, finest first. `ask` gets the cover of each searcher. `None` if the matches have
/// too many different values at every level.
pub(in crate::answer) fn cover_of(
    source: &Source,
    mut ask: impl FnMut(&CoverRequest) -> Result<Vec<Cover>>,
) -> Result<Option<Cells>> {
    'levels: for level in source.cover.levels() {
        let (request, mut cells) = (source.cover.request(level, MAX_CELLS), Vec::new());
        for cover in ask(&request)? {
            match without_mended_text(cover) {
                Cover::Cells(more) if cells.len() + more.len() <= 4 * MAX_CELLS => cells.extend(more),
                Cover::Cells(_) | Cover::TooMany => continue 'levels,
                // A column that some matches lack may be one that the next level does without.
                Cover::Unproved(_) if level > 1 || level == 1 && request.time.is_some() => continue 'levels,
                Cover::Unproved(cause) => bail!(cause),
            }
        }
        let has_keys = |cell: &Cell| source.cover.time_keys(cell.seconds.as_ref()).is_some();
        ensure!(cells.iter().all(has_keys), "a match's time is not from 1970 to 2106");
        return Ok(Some(Cells { level, cells }));
    }
    Ok(None)
}

/// No engine holds bytes that are not UTF-8. They reach it as the replacement character, which no row has.
fn without_mended_text(cover: Cover) -> Cover {
    let is_mended = |value: &Vec<u8>| value.windows(3).any(|bytes| bytes == "\u{fffd}".as_bytes());
    match &cover {
        Cover::Cells(cells) if cells.iter().flat_map(|cell| &cell.values).any(is_mended) => {
            Cover::Unproved("a match has a value that is not UTF-8 in the table".into())
        }
        _ => cover,
    }
}
