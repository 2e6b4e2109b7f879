//! One attempt to catch up with a shard, as far as it is the same for every kind of table.

use anyhow::Result;

use super::copy::Copier;
use super::parts::{self, Changes, Known, Listing};
use super::progress::Progress;
use super::survey::Survey;

/// A comparison that can wait is put off for this many times as long as the last one took.
pub(super) const REST: u32 = 9;

/// One attempt to bring the index up to one listing of a shard's parts.
pub(super) struct Pass<'a> {
    pub(super) survey: Survey<'a>,
    pub(super) copier: Copier<'a>,
    pub(super) progress: &'a mut Progress,
    /// The listing of an earlier pass of this round, which did not get through.
    pub(super) owed: Option<Known>,
    /// Whether searches take the end of the round as proof that the index has no lag at all.
    pub(super) is_exact: bool,
}

impl Pass<'_> {
    /// Lists the parts, and finds what has happened to the known ones.
    pub(super) fn begin(&mut self) -> Result<(Listing, Changes)> {
        let (mut listing, progress) = (self.survey.list()?, &mut *self.progress);
        let count = listing.parts.len();
        // Parts that are newer than the round are left to the next one. Otherwise steady inserts, whose parts are merged
        // away at once, could keep this one from ever ending.
        match self.owed.as_ref().and_then(|owed| parts::heirs(owed, &listing.parts)) {
            Some(heirs) => listing.parts = heirs,
            None => self.owed = Some(parts::known(listing.parts.clone())),
        }
        progress.listed = (listing.parts.len() == count).then_some(listing.digest);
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
