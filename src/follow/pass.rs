//! One attempt to catch up with a shard, as far as it is the same for every kind of table.

use anyhow::Result;

use super::copy::Copier;
use super::parts::{Changes, Listing};
use super::progress::Progress;
use super::survey::Survey;

/// A comparison that can wait is put off for this many times as long as the last one took.
pub(super) const REST: u32 = 9;

/// One attempt to bring the index up to one listing of a shard's parts.
pub(super) struct Pass<'a> {
    pub(super) survey: Survey<'a>,
    pub(super) copier: Copier<'a>,
    pub(super) progress: &'a mut Progress,
    /// Whether searches take the end of the round as proof that the index has no lag at all.
    pub(super) is_exact: bool,
}

impl Pass<'_> {
    /// Lists the parts, and finds what has happened to the known ones.
    pub(super) fn begin(&mut self) -> Result<(Listing, Changes)> {
        let (mut listing, progress) = (self.survey.list()?, &mut *self.progress);
        progress.listed = Some(listing.digest);
        if let Some(times) = progress.note.times.clone() {
            self.survey.measure(&mut listing.parts, &progress.known, &times)?;
            if progress.widen_pending(&listing.parts) {
                self.copier.writer.announce(&[progress.text()].into())?;
            }
        }
        let changes = self.survey.changes(&mut progress.known, &listing.parts)?;
        Ok((listing, changes))
    }
}
