//! Runs of an answer's rows, in RowBinary.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::id::IdType;

/// What the rows of an answer hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    Ids(IdType),
    /// An id, and then `rank UInt32, score Float32`.
    Ranked(IdType),
    /// A small table that is stored and sent without being read. Each of its bytes counts as a row.
    Table,
}

impl Shape {
    /// The type of the id with which a row begins.
    pub(crate) fn id_type(self) -> IdType {
        match self {
            Self::Ids(id_type) | Self::Ranked(id_type) => id_type,
            Self::Table => unreachable!("a table is never read as ids"),
        }
    }

    pub(crate) fn is_ranked(self) -> bool {
        matches!(self, Self::Ranked(_))
    }

    pub(crate) fn len_after_id(self) -> usize {
        if self.is_ranked() { 8 } else { 0 }
    }

    pub(crate) fn width(self) -> Option<usize> {
        if self == Self::Table { Some(1) } else { Some(self.id_type().width()? + self.len_after_id()) }
    }

    /// Each whole row in `rows`, which begin with ids.
    pub(crate) fn split(self, mut rows: &[u8]) -> impl Iterator<Item = &[u8]> {
        let (id_type, len_after_id) = (self.id_type(), self.len_after_id());
        std::iter::from_fn(move || rows.split_off(..id_type.first_len(rows)? + len_after_id))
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
        (id, self.is_ranked().then(|| (read(&rest[..4]), read(&rest[4..]))))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rows {
    pub(crate) bytes: Bytes,
    pub(crate) count: u64,
    /// The file and offset that `bytes` map, from which the kernel can send them without a copy.
    pub(crate) file: Option<(Arc<File>, u64)>,
}

impl Rows {
    /// `bytes` must be whole rows.
    pub(crate) fn new(shape: Shape, bytes: Vec<u8>) -> Self {
        Self { count: shape.count(&bytes).expect("whole rows"), bytes: bytes.into(), file: None }
    }

    /// These rows in runs of at most `limit`, none of them empty.
    pub(crate) fn chunks(&self, shape: Shape, limit: usize) -> impl Iterator<Item = Rows> {
        let (mut start, mut left) = (0, self.count);
        std::iter::from_fn(move || {
            let count = left.min(limit as u64) as usize;
            let len = shape.len_of_first(count, &self.bytes[start..]);
            (start, left) = (start + len, left - count as u64);
            (count > 0).then(|| self.slice(start - len..start, count as u64))
        })
    }

    /// These rows' bytes in `range`, which may cut a row.
    pub(crate) fn cut(&self, range: Range<usize>) -> Self {
        self.slice(range, 0)
    }

    fn slice(&self, range: Range<usize>, count: u64) -> Self {
        let file = self.file.clone().map(|(file, offset)| (file, offset + range.start as u64));
        Self { bytes: self.bytes.slice(range), count, file }
    }
}
