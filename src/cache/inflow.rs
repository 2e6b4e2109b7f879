//! A draft's only section, written as its rows arrive.

use anyhow::{Result, ensure};

use super::entry::{self, BLOCK, Section};
use super::{Draft, Size};

pub(crate) struct Inflow<'a> {
    draft: &'a Draft,
    /// What is in the file, but for the count, which includes `block`.
    section: Section,
    block: Vec<u8>,
}

impl<'a> Inflow<'a> {
    /// Starts the section, over whatever an earlier one wrote.
    pub(crate) fn new(draft: &'a Draft) -> Result<Self> {
        Ok(Self {
            draft,
            section: Section { offset: draft.scratch.rewind()?, ..Section::default() },
            block: Vec::new(),
        })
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

    /// Makes the rows the draft's section.
    pub(crate) fn keep(mut self) -> Result<()> {
        self.flush()?;
        self.draft.scratch.reserve(self.section.size.bytes);
        self.draft.record(0, self.section);
        Ok(())
    }

    /// Gives the rows back, and leaves the draft empty.
    pub(crate) fn take_back(mut self) -> Result<Vec<u8>> {
        self.flush()?;
        let mut rows = Vec::new();
        self.draft.scratch.read(self.section.offset, self.section.size.bytes as usize, &mut rows)?;
        ensure!(entry::checksum(&rows) == self.section.checksum, "the new entry was damaged");
        self.draft.scratch.rewind()?;
        Ok(rows)
    }
}
