//! Getting entries: use the fresh ones, fill those that nobody is filling, and wait for the rest.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};

use super::plan::Want;
use super::{Answer, Call};
use crate::bridge::Busy;
use crate::cache::{Draft, Entry, Outcome, Stamp, Summary, Turn};
use crate::log;

/// A caller whom this many fillers have left nothing stops waiting for others. On a full disk they would
/// otherwise search one after another.
const PATIENCE: usize = 2;

/// An entry that this call has the turn to fill.
pub(super) struct Claim<'a> {
    pub(super) want: &'a Want,
    draft: Option<Box<Draft>>,
    answer: Option<Answer>,
}

impl Claim<'_> {
    pub(super) fn draft(&self) -> &Draft {
        self.draft.as_ref().expect("a claim is written before it is published")
    }

    pub(super) fn is_open(&self) -> bool {
        self.answer.is_none()
    }
}

impl Call {
    /// An answer for each of `wants`. `fill` must [publish](Self::publish) or [renew](Self::renew) each claim.
    ///
    /// A call fills all that it has claimed before it waits for anything, so no two can wait for each other. And it
    /// claims nothing past an entry that is taken, so callers of one window do not share it out in scraps.
    pub(super) fn obtain(&self, wants: &[Want], fill: impl Fn(&mut [Claim]) -> Result<()>) -> Result<Vec<Answer>> {
        let mut answers: Vec<Answer> = Vec::with_capacity(wants.len());
        let mut let_down = 0;
        while answers.len() < wants.len() {
            // In the order of `wants`: an answer, or None for the next of `claims`.
            let (mut found, mut claims, mut waiter) = (Vec::new(), Vec::new(), None);
            for want in &wants[answers.len()..] {
                let mut answer = self.fresh(want);
                if answer.is_none() {
                    let cache = &self.host.cache;
                    let alone = || cache.unshared_draft(&want.key).map(Turn::Fill);
                    match if let_down < PATIENCE { cache.claim(&want.key) } else { alone() }? {
                        Turn::Fill(draft) => {
                            // Another filler may have finished since we looked.
                            answer = self.fresh(want);
                            claims.extend(answer.is_none().then_some(Claim { want, draft: Some(draft), answer: None }));
                        }
                        Turn::Wait(turn) => {
                            answer = self.stale(want);
                            if answer.is_none() {
                                waiter = Some((want, turn));
                                break;
                            }
                        }
                    }
                }
                found.push(answer);
            }
            let mut filled = self.fill(claims, &fill)?.into_iter();
            answers.extend(found.into_iter().filter_map(|answer| answer.or_else(|| filled.next())));

            let Some((want, turn)) = waiter else { continue };
            self.count(|counts| counts.waits += 1);
            match turn.wait(self.deadline)? {
                Outcome::Whole(entry) => answers.extend(self.open(&entry, want)),
                Outcome::Failed(message) => return Err(anyhow!(message)),
                Outcome::Vacant => {}
                Outcome::Unshared => let_down += usize::from(self.fresh(want).is_none()),
            }
        }
        Ok(answers)
    }

    fn fill(&self, mut claims: Vec<Claim>, fill: impl Fn(&mut [Claim]) -> Result<()>) -> Result<Vec<Answer>> {
        if claims.is_empty() {
            return Ok(Vec::new());
        }
        self.is_filling.store(true, Ordering::Relaxed);
        if let Err(error) = fill(&mut claims) {
            let message = log::describe(&error);
            // Waiters that a full bridge turns away are no failures: they ask for a place of their own.
            for draft in claims.iter_mut().filter_map(|claim| claim.draft.take()).filter(|_| !error.is::<Busy>()) {
                draft.fail(&message);
            }
            for claim in claims.iter_mut().filter(|claim| claim.is_open()) {
                let Some(stale) = self.stale(claim.want) else {
                    self.host.cache.tidy();
                    return Err(error);
                };
                claim.answer = Some(stale);
            }
            log::warn(&error.context("serving a stale answer"));
        }
        let answers = claims.into_iter().map(|claim| claim.answer.expect("a fill answers each claim")).collect();
        self.host.cache.tidy();
        Ok(answers)
    }

    pub(super) fn publish(&self, claim: &mut Claim, summary: Summary, stamp: Stamp) -> Result<()> {
        let draft = claim.draft.take().expect("a claim is published once");
        let entry = draft.publish(summary, stamp, !self.request.warming)?;
        claim.answer = Some(Answer { rows: entry.rows(claim.want.sections.clone())?, summary, stamp });
        Ok(())
    }

    /// Answers `claim` with its expired entry, if that was made from the same `version` of the index.
    pub(super) fn renew(&self, claim: &mut Claim, version: u64, stamp: Stamp) {
        let entry = self.host.cache.find(&claim.want.key);
        if let Some(mut entry) = entry.filter(|entry| entry.summary().version == Some(version)) {
            self.host.cache.renew(&mut entry, stamp);
            claim.answer = self.open(&entry, claim.want);
        }
    }

    pub(super) fn fresh(&self, want: &Want) -> Option<Answer> {
        self.find(want, Duration::ZERO)
    }

    fn stale(&self, want: &Want) -> Option<Answer> {
        self.find(want, self.request.freshness.stale)
    }

    /// The entry's rows, if it expired no longer than `overdue` ago.
    fn find(&self, want: &Want, overdue: Duration) -> Option<Answer> {
        let entry = self.host.cache.find(&want.key)?;
        let (stamp, freshness) = (entry.stamp(), self.request.freshness);
        let ttl = match self.source.settled {
            Some(settled) if entry.summary().settled => settled.ttl.max(freshness.ttl),
            _ => freshness.ttl,
        };
        let age = |time| self.started.duration_since(time).unwrap_or_default();
        // A stamp from the future was made before the clock was set back, and its age is unknown.
        let is_young = stamp.checked <= SystemTime::now() && age(stamp.checked) <= ttl.saturating_add(overdue);
        (is_young && freshness.max_age.is_none_or(|max_age| age(stamp.oldest) <= max_age))
            .then(|| self.open(&entry, want))?
    }

    pub(super) fn is_settled(&self, summary: Summary) -> bool {
        summary.settled && self.source.settled.is_some()
    }

    fn open(&self, entry: &Entry, want: &Want) -> Option<Answer> {
        let rows =
            entry.rows(want.sections.clone()).inspect_err(|damage| self.host.cache.discard(&want.key, damage)).ok()?;
        if !self.request.warming {
            entry.touch();
        }
        Some(Answer { rows, summary: entry.summary(), stamp: entry.stamp() })
    }
}
