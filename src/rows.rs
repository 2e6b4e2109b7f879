//! Runs of an answer's rows, in RowBinary.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::id::IdType;

/// What a row holds: an id and, if ranked, `rank UInt32, score Float32`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) id_type: IdType,
    pub(crate) ranked: bool,
}

impl Shape {
    pub(crate) fn len_after_id(self) -> usize {
        if self.ranked { 8 } else { 0 }
    }

    pub(crate) fn width(self) -> Option<usize> {
        Some(self.id_type.width()? + self.len_after_id())
    }

    /// Each whole row in `rows`.
    pub(crate) fn split(self, mut rows: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || rows.split_off(..self.id_type.first_len(rows)? + self.len_after_id()))
    }

    /// The number of rows in `rows`. `None` if they end inside one.
    pub(crate) fn count(self, rows: &[u8]) -> Option<u64> {
        let (count, len) = match self.width() {
            Some(width) => (rows.len() / width, rows.len() / width * width),
            None => self.split(rows).fold((0, 0), |(count, len), row| (count + 1, len + row.len())),
        };
        (len == rows.len()).then_some(count as u64)
    }

    /// The length of the first `count` of `rows`, or of all if there are fewer.
    pub(crate) fn len_of_first(self, count: usize, rows: &[u8]) -> usize {
        match self.width() {
            Some(width) => (count * width).min(rows.len()),
            None => self.split(rows).take(count).map(<[u8]>::len).sum(),
        }
    }

    /// A row's id, and its rank and score if it has them.
    pub(crate) fn fields(self, row: &[u8]) -> (&[u8], Option<(u32, f32)>) {
        use bytemuck::pod_read_unaligned as read;
        let (id, rest) = row.split_at(row.len() - self.len_after_id());
        (id, self.ranked.then(|| (read(&rest[..4]), read(&rest[4..]))))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rows {
    pub(crate) bytes: Bytes,
    pub(crate) count: u64,
    /// The file and offset that `bytes` map, from which the kernel can send them without a copy.
    pub(crate) origin: Option<(Arc<File>, u64)>,
}

impl Rows {
    /// `bytes` must be whole rows.
    pub(crate) fn new(shape: Shape, bytes: Vec<u8>) -> Self {
        Self { count: shape.count(&bytes).expect("whole rows"), bytes: bytes.into(), origin: None }
    }

    /// These rows in runs of at most `limit`, none of them empty.
    pub(crate) fn chunks(&self, shape: Shape, limit: usize) -> impl Iterator<Item = Rows> {
        let (mut start, mut left) = (0, self.count);
        std::iter::from_fn(move || {
            let count = left.min(limit as u64) as usize;
            let len = shape.len_of_first(count, &self.bytes[start..]);
            (start, left) = (start + len, left - count as u64);
            (count > 0).then(|| self.part(start - len..start, count as u64))
        })
    }

    /// These rows' bytes in `range`, which may cut a row.
    pub(crate) fn cut(&self, range: Range<usize>) -> Self {
        self.part(range, 0)
    }

    fn part(&self, range: Range<usize>, count: u64) -> Self {
        let origin = self.origin.clone().map(|(file, offset)| (file, offset + range.start as u64));
        Self { bytes: self.bytes.slice(range), count, origin }
    }
}
