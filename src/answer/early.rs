//! The ids that a filler's own reader gets before the answer is whole.

use std::borrow::Cow;
use std::sync::Mutex;

use super::output::{Outcome, Output};
use crate::id::set;
use crate::rows::{Rows, Shape};

/// The most bytes that wait for the reader. A fill that brings more between two rounds is soon over anyway.
const MAX_PENDING: usize = 256 << 10;
/// The most bytes that are sent early, since each such id must be remembered until the answer is whole.
const MAX_SENT: usize = 8 << 20;

/// Ids on their way from the fill to the reader. It drops what does not fit: the entry will have it.
#[derive(Default)]
pub(super) struct Early(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    ids: Vec<u8>,
    budget: usize,
}

impl Early {
    /// Until this is called, every offer is dropped.
    pub(super) fn open(&self) {
        self.0.lock().unwrap().budget = MAX_SENT;
    }

    pub(super) fn offer(&self, ids: &[u8]) {
        let mut pending = self.0.lock().unwrap();
        if pending.budget > 0 && pending.ids.len() < MAX_PENDING {
            pending.budget = pending.budget.saturating_sub(ids.len());
            pending.ids.extend_from_slice(ids);
        }
    }

    pub(super) fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap().ids)
    }
}

/// The set of ids sent early, kept so that none is sent twice.
pub(super) struct Sent {
    shape: Shape,
    ids: Vec<u8>,
}

impl Sent {
    pub(super) fn new(shape: Shape) -> Self {
        Self { shape, ids: Vec::new() }
    }

    /// Sends those of `ids` that were not sent yet, and remembers them.
    pub(super) fn send_new(&mut self, mut ids: Vec<u8>, out: &mut dyn Output) -> Outcome {
        if ids.is_empty() {
            return Ok(());
        }
        let id_type = self.shape.id_type();
        set::sort(id_type, &mut ids);
        let new = set::subtract(id_type, &ids, &mut &self.ids[..]).into_owned();
        if new.is_empty() {
            return Ok(());
        }
        self.ids = set::merge(id_type, &self.ids, &new);
        out.rows(&Rows::new(self.shape, new))
    }

    /// Sends the rest of a whole section.
    pub(super) fn send_rest(&self, section: &Rows, out: &mut dyn Output) -> Outcome {
        if self.ids.is_empty() {
            return out.rows(section);
        }
        let mut sent = &self.ids[..];
        section.chunks(self.shape, 1 << 16).try_for_each(|rows| {
            match set::subtract(self.shape.id_type(), &rows.bytes, &mut sent) {
                Cow::Borrowed(_) => out.rows(&rows),
                Cow::Owned(new) => out.rows(&Rows::new(self.shape, new)),
            }
        })
    }
}
