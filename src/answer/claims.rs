//! Getting entries: use the fresh ones, fill those that nobody is filling, and wait for the rest.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};

use super::call::Call;
use super::output::{Answer, Outcome, Stop};
use super::plan::Wanted;
use crate::cache::{Draft, Entry, Meta, Stamp, Turn, WaitEnd};
use crate::log;

/// After so many waits that brought no answer, a caller fills for itself without waiting. Otherwise, on a full disk,
/// all callers would queue up and search one after another.
const MAX_FRUITLESS_WAITS: usize = 2;

/// An entry that this call has the right and the duty to fill.
pub(super) struct Claim<'a> {
    pub(super) wanted: &'a Wanted,
    draft: Option<Box<Draft>>,
    answer: Option<Answer>,
}

impl Claim<'_> {
    pub(super) fn draft(&self) -> &Draft {
        self.draft.as_ref().expect("a claim is written before it is published")
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.answer.is_none()
    }

    /// Makes the draft an entry, and hands it to the waiters.
    pub(super) fn publish(&mut self, call: &Call, meta: Meta, stamp: Stamp) -> Result<()> {
        let draft = self.draft.take().expect("a claim is published once");
        let entry = draft.publish(meta, stamp, !call.request.warming)?;
        self.answer = Some(Answer { rows: entry.rows(self.wanted.sections.clone())?, meta, stamp });
        Ok(())
    }

    /// Answers with the expired entry, if that was made from the same `version` of the index.
    pub(super) fn renew(&mut self, call: &Call, version: u64, stamp: Stamp) {
        let entry = call.host.cache.find(&self.wanted.key);
        if let Some(mut entry) = entry.filter(|entry| entry.meta().version == Some(version)) {
            call.host.cache.renew(&mut entry, stamp);
            self.answer = read(call, &entry, self.wanted);
        }
    }
}

/// An answer for each of `all`. `fill` must publish or renew each claim that it is given.
///
/// Two calls cannot wait for each other. Among these entries, a call fills those that it has claimed before it waits.
/// Meanwhile it may hold the claim to an entry that is made of them, but none of their fills needs such an entry.
pub(super) fn obtain(
    call: &Call,
    all: &[Wanted],
    mut fill: impl FnMut(&mut [Claim]) -> Outcome,
) -> Outcome<Vec<Answer>> {
    let mut answers: Vec<Answer> = Vec::with_capacity(all.len());
    let mut fruitless_waits = 0;
    while answers.len() < all.len() {
        // In the order of `all`: an answer, or None for the next of `claims`.
        let (mut found, mut claims, mut taken) = (Vec::new(), Vec::new(), None);
        for wanted in &all[answers.len()..] {
            let mut answer = fresh(call, wanted);
            if answer.is_none() {
                let cache = &call.host.cache;
                let alone = || cache.unshared_draft(&wanted.key).map(Turn::Fill);
                match if fruitless_waits < MAX_FRUITLESS_WAITS { cache.claim(&wanted.key) } else { alone() }? {
                    Turn::Fill(draft) => {
                        // Another filler may have finished since we looked.
                        answer = fresh(call, wanted);
                        claims.extend(answer.is_none().then_some(Claim { wanted, draft: Some(draft), answer: None }));
                    }
                    Turn::Wait(waiter) => {
                        answer = stale(call, wanted);
                        if answer.is_none() {
                            // Claiming on from here would cut one long search into many short ones.
                            taken = Some((wanted, waiter));
                            break;
                        }
                    }
                }
            }
            found.push(answer);
        }
        let mut filled = fill_all(call, claims, &mut fill)?.into_iter();
        answers.extend(found.into_iter().filter_map(|answer| answer.or_else(|| filled.next())));

        let Some((wanted, waiter)) = taken else { continue };
        call.count(|counts| counts.waits += 1);
        match waiter.wait(call.deadline)? {
            // The filler may have made it of older searches than this caller accepts.
            WaitEnd::Whole(entry) if !is_usable(call, &entry, call.request.freshness.stale) => fruitless_waits += 1,
            WaitEnd::Whole(entry) => answers.extend(read(call, &entry, wanted)),
            WaitEnd::Failed(message) => return Err(anyhow!(message).into()),
            WaitEnd::Vacant => {}
            WaitEnd::Unshared => fruitless_waits += usize::from(fresh(call, wanted).is_none()),
        }
    }
    Ok(answers)
}

fn fill_all(call: &Call, mut claims: Vec<Claim>, fill: impl FnOnce(&mut [Claim]) -> Outcome) -> Outcome<Vec<Answer>> {
    if claims.is_empty() {
        return Ok(Vec::new());
    }
    call.is_filling.store(true, Ordering::Relaxed);
    let filled = fill(&mut claims).or_else(|stop| give_up(call, &mut claims, stop));
    let answers = claims.into_iter().map(|claim| claim.answer);
    let answers = filled.map(|()| answers.map(|answer| answer.expect("a fill answers each claim")).collect());
    call.host.cache.tidy();
    answers
}

/// Frees the claims of a fill that stopped, and answers them with stale entries if the source allows that.
fn give_up(call: &Call, claims: &mut [Claim], stop: Stop) -> Outcome {
    // Waiters are told of a failure only if they would meet it too. They would not meet this caller's deadline, nor
    // a failure of a search over more slices than theirs. Told nothing, they fill for themselves.
    let is_shared = claims.len() == 1 && call.deadline.remaining().is_ok();
    for draft in claims.iter_mut().filter_map(|claim| claim.draft.take()) {
        if let (Stop::Failed(error), true) = (&stop, is_shared) {
            draft.fail(&log::describe(error));
        }
    }
    for claim in claims.iter_mut().filter(|claim| claim.is_unanswered()) {
        let Some(stale) = stale(call, claim.wanted) else { return Err(stop) };
        claim.answer = Some(stale);
    }
    log::warn(&stop.into_error().context("serving a stale answer"));
    Ok(())
}

pub(super) fn fresh(call: &Call, wanted: &Wanted) -> Option<Answer> {
    find(call, wanted, Duration::ZERO)
}

fn stale(call: &Call, wanted: &Wanted) -> Option<Answer> {
    find(call, wanted, call.request.freshness.stale)
}

fn find(call: &Call, wanted: &Wanted, overdue: Duration) -> Option<Answer> {
    let entry = call.host.cache.find(&wanted.key).filter(|entry| is_usable(call, entry, overdue))?;
    read(call, &entry, wanted)
}

/// Whether `entry` is within the caller's `max_age`, and expired no longer than `overdue` ago.
fn is_usable(call: &Call, entry: &Entry, overdue: Duration) -> bool {
    // A query keeps its snapshot for as long as it runs. An answer that stood in for a lost one expires as usual.
    if call.request.snapshot == Some(entry.meta().digest) {
        return true;
    }
    // An entry that was made of the index as this call has found it is as good as new.
    if call.current_version.get().is_some_and(|&version| entry.meta().version == Some(version)) {
        return true;
    }
    let (stamp, freshness) = (entry.stamp(), call.request.freshness);
    let ttl = match call.source.settled {
        Some(settled) if entry.meta().settled => settled.ttl.max(freshness.ttl),
        _ => freshness.ttl,
    };
    let age = |time| call.started.duration_since(time).unwrap_or_default();
    // A stamp from the future was made before the clock was set back, and its age is unknown.
    stamp.checked <= SystemTime::now()
        && age(stamp.checked) <= ttl.saturating_add(overdue)
        && freshness.max_age.is_none_or(|max_age| age(stamp.oldest) <= max_age)
}

pub(super) fn read(call: &Call, entry: &Entry, wanted: &Wanted) -> Option<Answer> {
    let discard = |damage: &_| call.host.cache.discard(&wanted.key, damage);
    let rows = entry.rows(wanted.sections.clone()).inspect_err(discard).ok()?;
    if !call.request.warming {
        entry.touch();
    }
    Some(Answer { rows, meta: entry.meta(), stamp: entry.stamp() })
}
