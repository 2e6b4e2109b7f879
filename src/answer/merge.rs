//! Sorting more ids than should be in memory at once: sorted runs go to a scratch file, and are then merged.

use std::collections::VecDeque;

use anyhow::Result;

use crate::cache::Scratch;
use crate::id::{IdType, set};
use crate::rows::Shape;

/// The offset and length of some whole ids in a scratch file.
pub(super) type Piece = (u64, usize);

/// A run is read back in so many pieces. A merge holds one piece of each run.
const PIECES_PER_RUN: usize = 256;

/// Gives `emit` the set of the ids in `pieces`, in order, a batch at a time. It sorts about `run_len` bytes at once.
pub(super) fn sort(
    id_type: IdType,
    scratch: &Scratch,
    pieces: &[Piece],
    run_len: usize,
    mut emit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut runs, mut ids) = (Vec::new(), Vec::new());
    for (index, &(offset, len)) in pieces.iter().enumerate() {
        scratch.read(offset, len, &mut ids)?;
        if pieces.get(index + 1).is_none_or(|(_, next_len)| ids.len() + next_len > run_len) {
            set::sort(id_type, &mut ids);
            runs.push(Run { rest: store(id_type, scratch, &ids)?, head: Vec::new() });
            ids.clear();
        }
    }
    loop {
        runs.iter_mut().try_for_each(|run| run.refill(scratch))?;
        runs.retain(|run| !run.head.is_empty());
        // No run has a further id up to the least of the heads' last ids, so all ids up to that one can go out.
        let lasts = runs.iter().filter_map(|run| last_id(id_type, &run.head));
        let Some(bound) = lasts.min_by(|a, b| set::compare(id_type, a, b)).map(<[u8]>::to_vec) else { return Ok(()) };
        ids.clear();
        for run in &mut runs {
            let mut above = &run.head[..];
            set::subtract(id_type, &bound, &mut above);
            let len = run.head.len() - above.len();
            ids.extend(run.head.drain(..len));
        }
        set::sort(id_type, &mut ids);
        emit(&ids)?;
    }
}

/// A set of ids, of which the least are in memory.
struct Run {
    head: Vec<u8>,
    rest: VecDeque<Piece>,
}

impl Run {
    fn refill(&mut self, scratch: &Scratch) -> Result<()> {
        if self.head.is_empty()
            && let Some((offset, len)) = self.rest.pop_front()
        {
            scratch.read(offset, len, &mut self.head)?;
        }
        Ok(())
    }
}

fn last_id(id_type: IdType, ids: &[u8]) -> Option<&[u8]> {
    match id_type.width() {
        Some(width) => ids.rchunks(width).next(),
        None => id_type.split(ids).last(),
    }
}

fn store(id_type: IdType, scratch: &Scratch, mut ids: &[u8]) -> Result<VecDeque<Piece>> {
    let shape = Shape::Ids(id_type);
    let per_piece = (shape.count(ids).expect("whole ids") as usize).div_ceil(PIECES_PER_RUN);
    let (mut offset, mut pieces) = (scratch.append(ids)?, VecDeque::new());
    while !ids.is_empty() {
        let len = shape.len_of_first(per_piece, ids);
        pieces.push_back((offset, len));
        (offset, ids) = (offset + len as u64, &ids[len..]);
    }
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::Cache;
    use crate::id::Value;

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(64))]

        #[test]
        fn merging_agrees_with_sorting_in_memory(
            id_type in prop::sample::select(&[IdType::UInt32, IdType::Int64, IdType::String][..]),
            batches in prop::collection::vec(prop::collection::vec(0..3000_i128, 0..700), 0..12),
            run_len in 1..9000_usize,
        ) {
            let scratch = Cache::new("/nonexistent".as_ref(), 0).scratch().unwrap();
            let (mut all, mut pieces, mut merged) = (Vec::new(), Vec::new(), Vec::new());
            for batch in batches {
                let mut ids = Vec::new();
                batch.into_iter().try_for_each(|id| id_type.encode(Value::Int(id), &mut ids)).unwrap();
                pieces.push((scratch.append(&ids).unwrap(), ids.len()));
                all.extend(ids);
            }
            let keep = |ids: &[u8]| {
                merged.extend_from_slice(ids);
                Ok(())
            };
            sort(id_type, &scratch, &pieces, run_len, keep).unwrap();
            set::sort(id_type, &mut all);
            prop_assert_eq!(merged, all);
        }
    }
}
