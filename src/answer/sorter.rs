//! Turning a stream of ids into sorted sections, in a bounded amount of memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;

use super::merge::{self, Piece};
use crate::cache::{Cache, Draft, Inflow, Scratch, Size};
use crate::config::Source;
use crate::id::{IdType, set};
use crate::parallel;
use crate::rows::Shape;

/// The bytes that all sections together hold in memory while ids arrive. The rest goes to a scratch file.
const BUFFERED: usize = 16 << 20;
/// The most bytes that one thread sorts in memory. A longer section is sorted in runs, which are then merged.
const SORTED_AT_ONCE: usize = 32 << 20;
/// How many ids of a full buffer are tested for repeats.
const SAMPLE: usize = 1024;

pub(super) struct Sorter<'a> {
    cache: &'a Cache,
    source: &'a Source,
    id_type: IdType,
    buffer_len: usize,
    spill: OnceLock<std::io::Result<Scratch>>,
    state: Mutex<State>,
}

struct State {
    buffers: Vec<Vec<u8>>,
    /// Each section's pieces in the scratch file.
    spilled: Vec<Vec<Piece>>,
    /// An upper bound of the distinct ids, and the value at which they are next counted exactly.
    count: u64,
    next_count: u64,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(cache: &'a Cache, source: &'a Source, sections: usize) -> Self {
        let (buffers, spilled) = (vec![Vec::new(); sections], vec![Vec::new(); sections]);
        let state = Mutex::new(State { buffers, spilled, count: 0, next_count: source.max_ids });
        let buffer_len = (BUFFERED / sections).max(1024);
        Self { cache, source, id_type: source.id_type(), buffer_len, spill: OnceLock::new(), state }
    }

    pub(super) fn extend(&self, section: usize, ids: &[u8]) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        state.buffers[section].extend_from_slice(ids);
        self.settle(&mut state, self.count(ids))
    }

    /// Adds each of `ids` to its own of `sections`, and shows `tap` what each section gained.
    pub(super) fn scatter(&self, ids: &[u8], sections: &[u32], tap: impl Fn(usize, &[u8])) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        let buffers = &mut state.buffers[..];
        let before: Vec<usize> = buffers.iter().map(Vec::len).collect();
        match self.id_type.width() {
            Some(4) => scatter(ids.as_chunks::<4>().0.iter(), sections, buffers),
            Some(8) => scatter(ids.as_chunks::<8>().0.iter(), sections, buffers),
            Some(16) => scatter(ids.as_chunks::<16>().0.iter(), sections, buffers),
            _ => scatter(self.id_type.split(ids), sections, buffers),
        }
        for (section, (buffer, before)) in buffers.iter().zip(before).enumerate() {
            if buffer.len() > before {
                tap(section, &buffer[before..]);
            }
        }
        self.settle(&mut state, sections.len() as u64)
    }

    fn count(&self, ids: &[u8]) -> u64 {
        Shape::Ids(self.id_type).count(ids).expect("whole ids")
    }

    /// Spills the full buffers, and refuses an answer that has grown past `max_ids`.
    fn settle(&self, state: &mut State, added: u64) -> Result<()> {
        state.count += added;
        if state.count > state.next_count {
            return self.count_exactly(state);
        }
        for (buffer, spilled) in state.buffers.iter_mut().zip(&mut state.spilled) {
            if buffer.len() >= self.buffer_len && self.has_repeats(buffer) {
                set::sort(self.id_type, buffer);
                if buffer.len() < self.buffer_len / 2 {
                    continue;
                }
            } else if buffer.len() < self.buffer_len {
                continue;
            }
            spilled.push((self.spill()?.append(buffer)?, buffer.len()));
            buffer.clear();
            buffer.shrink_to(2 * self.buffer_len);
        }
        Ok(())
    }

    /// Repeats do not count towards `max_ids`, so they are removed before an answer is refused.
    fn count_exactly(&self, state: &mut State) -> Result<()> {
        let mut distinct = 0;
        for (buffer, spilled) in state.buffers.iter_mut().zip(&mut state.spilled) {
            let mut pieces = std::mem::take(spilled);
            pieces.push((self.spill()?.append(buffer)?, buffer.len()));
            buffer.clear();
            merge::sort(self.id_type, self.spill()?, &pieces, SORTED_AT_ONCE, |ids| {
                distinct += self.count(ids);
                spilled.push((self.spill()?.append(ids)?, ids.len()));
                self.source.check_size(distinct)
            })?;
        }
        (state.count, state.next_count) = (distinct, self.source.max_ids.max(distinct + distinct / 2));
        Ok(())
    }

    /// Many documents may share few ids, which should not fill the disk and then the memory.
    fn has_repeats(&self, ids: &[u8]) -> bool {
        let mut sample: Vec<u8> = self.id_type.split(ids).take(SAMPLE).flatten().copied().collect();
        let len = sample.len();
        set::sort(self.id_type, &mut sample);
        sample.len() < len / 8 * 7
    }

    fn spill(&self) -> Result<&Scratch> {
        let spill = self.spill.get_or_init(|| self.cache.scratch());
        spill.as_ref().map_err(|error| anyhow::anyhow!("cannot make a scratch file: {error}"))
    }

    /// The set of a section's ids. Those that were spilled are read into the memory of `spare`.
    fn sorted(&self, mut ids: Vec<u8>, spilled: &[Piece], spare: Vec<u8>) -> Result<Vec<u8>> {
        if !spilled.is_empty() {
            // In the order of their arrival, which is often sorted already.
            let last = std::mem::replace(&mut ids, spare);
            ids.clear();
            ids.reserve_exact(spilled.iter().map(|(_, len)| len).sum::<usize>() + last.len());
            spilled.iter().try_for_each(|&(offset, len)| anyhow::Ok(self.spill()?.read(offset, len, &mut ids)?))?;
            ids.extend_from_slice(&last);
        }
        set::sort(self.id_type, &mut ids);
        Ok(ids)
    }

    /// Writes each section as a set, and gives their sizes. `place` names the draft and its section for each.
    pub(super) fn finish<'d>(&self, place: impl Fn(usize) -> (&'d Draft, usize) + Sync) -> Result<Vec<Size>> {
        let mut state = self.state.lock().unwrap();
        let threads = if state.count > 50_000 { 2 } else { 1 };
        let sections = std::mem::take(&mut state.buffers).into_iter().zip(&state.spilled).enumerate();
        // Memory that is used again has no page faults.
        let (distinct, spares) = (AtomicU64::new(0), Mutex::new(Vec::new()));
        let count = |ids: &[u8]| {
            let count = self.count(ids);
            self.source.check_size(distinct.fetch_add(count, Ordering::Relaxed) + count).map(|()| count)
        };
        parallel::map(threads, sections, |(section, (buffer, spilled))| {
            let (draft, section) = place(section);
            let len = buffer.len() + spilled.iter().map(|(_, len)| len).sum::<usize>();
            if len <= SORTED_AT_ONCE {
                let spare = spares.lock().unwrap().pop().unwrap_or_default();
                let ids = self.sorted(buffer, spilled, spare)?;
                return draft.write(section, &ids, count(&ids)?).inspect(|_| spares.lock().unwrap().push(ids));
            }
            let pieces = [&spilled[..], &[(self.spill()?.append(&buffer)?, buffer.len())]].concat();
            drop(buffer);
            let mut inflow = Inflow::within(draft, section, len as u64);
            merge::sort(self.id_type, self.spill()?, &pieces, SORTED_AT_ONCE, |ids| inflow.extend(ids, count(ids)?))?;
            inflow.keep()
        })
    }
}

/// Generic over the id, so that one of fixed width is copied with a single move.
fn scatter(ids: impl Iterator<Item = impl AsRef<[u8]>>, sections: &[u32], buffers: &mut [Vec<u8>]) {
    for (id, &section) in ids.zip(sections) {
        buffers[section as usize].extend_from_slice(id.as_ref());
    }
}
