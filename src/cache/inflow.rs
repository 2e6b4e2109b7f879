//! A section of a draft, written as its rows arrive.

use anyhow::{Result, ensure};

use super::entry::{self, BLOCK, Section};
use super::{Draft, Size};

pub(crate) struct Inflow<'a> {
    draft: &'a Draft,
    index: usize,
    /// What is in the file, but for the count, which includes `block`.
    section: Section,
    block: Vec<u8>,
}

impl<'a> Inflow<'a> {
    /// Starts the draft's only section, of any length, over whatever an earlier one wrote.
    pub(crate) fn only(draft: &'a Draft) -> Result<Self> {
        draft.scratch.rewind()?;
        Ok(Self::within(draft, 0, 0))
    }

    /// Starts the section `index`, which will have at most `max_len` bytes.
    pub(crate) fn within(draft: &'a Draft, index: usize, max_len: u64) -> Self {
        let section = Section { offset: draft.scratch.reserve(max_len), ..Section::default() };
        Self { draft, index, section, block: Vec::new() }
    }

    pub(crate) fn ids(&self) -> u64 {
        self.section.size.ids
    }

    pub(crate) fn extend(&mut self, mut rows: &[u8], count: u64) -> Result<()> {
        self.section.size.ids += count;
        while let Some(head) = rows.split_off(..BLOCK - self.block.len()) {
            self.block.extend_from_slice(head);
            self.flush()?;
        }
        self.block.extend_from_slice(rows);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Section { offset, size: Size { bytes, .. }, checksum } = &mut self.section;
        self.draft.scratch.write_at(&self.block, *offset + *bytes)?;
        *checksum = checksum.wrapping_add(entry::checksum_from(*bytes as usize / BLOCK, &self.block));
        *bytes += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }

    /// Makes the rows a section of the draft.
    pub(crate) fn keep(mut self) -> Result<Size> {
        self.flush()?;
        self.draft.scratch.reserve_through(self.section.offset + self.section.size.bytes);
        self.draft.record(self.index, self.section);
        Ok(self.section.size)
    }

    /// Gives the rows of a draft's only section back, and leaves the draft empty.
    pub(crate) fn take_back(&mut self) -> Result<Vec<u8>> {
        self.flush()?;
        let mut rows = Vec::new();
        self.draft.scratch.read(self.section.offset, self.section.size.bytes as usize, &mut rows)?;
        ensure!(entry::checksum(&rows) == self.section.checksum, "the new entry was damaged");
        self.draft.scratch.rewind()?;
        Ok(rows)
    }
}
