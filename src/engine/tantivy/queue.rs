//! A bound on the bytes that wait for tantivy's indexing threads. tantivy itself bounds only the number of batches.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tantivy::{Document, TantivyDocument};

const MAX_BYTES: usize = 8 << 20;
/// The longest wait for room. Indexing threads that have failed never make room, and only the next write shows their
/// error.
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Queue(Arc<(Mutex<usize>, Condvar)>);

/// Bytes that count as waiting until this is dropped.
pub(super) struct Share {
    queue: Queue,
    bytes: usize,
}

impl Queue {
    /// Waits until there is room.
    pub(super) fn admit(&self, bytes: usize) -> Arc<Share> {
        let (waiting, freed) = &*self.0;
        *freed.wait_timeout_while(waiting.lock().unwrap(), MAX_WAIT, |all| *all > MAX_BYTES).unwrap().0 += bytes;
        Arc::new(Share { queue: self.clone(), bytes })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (waiting, freed) = &*self.queue.0;
        *waiting.lock().unwrap() -= self.bytes;
        freed.notify_one();
    }
}

/// tantivy drops a document once it has indexed it. The last of a batch holds the batch's share.
pub(super) struct Queued {
    pub(super) document: TantivyDocument,
    pub(super) _share: Option<Arc<Share>>,
}

impl Document for Queued {
    type Value<'a> = <TantivyDocument as Document>::Value<'a>;
    type FieldsValuesIter<'a> = <TantivyDocument as Document>::FieldsValuesIter<'a>;

    fn iter_fields_and_values(&self) -> Self::FieldsValuesIter<'_> {
        self.document.iter_fields_and_values()
    }
}
