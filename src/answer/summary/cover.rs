//! Asking the engine where the matches lie in the table's order, as finely as a summary has room for.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::config::Source;
use crate::engine::{Cell, Cover, Settings};
use crate::request::CoverRequest;

/// The most cells that an engine is asked for. Each costs ClickHouse some microseconds of planning.
pub(super) const MAX_CELLS: usize = 512;

/// Every match lies in one of the cells.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cells {
    /// How many of the cover's leading value columns the cells tell apart.
    pub(crate) level: usize,
    pub(crate) cells: Vec<Cell>,
}

/// Tries each level of the source's cover, finest first. `ask` gets the cover of one searcher. `None` if the matches have
/// too many different values at every level.
pub(super) fn find_cover(
    source: &Source,
    mut ask: impl FnMut(&Settings, &CoverRequest) -> Result<Cover>,
) -> Result<Option<Cells>> {
    'levels: for level in source.cover.levels() {
        let (request, mut cells) = (source.cover.request(level, MAX_CELLS), Vec::new());
        for settings in source.searchers() {
            match without_mended_text(ask(&settings, &request)?) {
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
