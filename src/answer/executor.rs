//! Carrying out a plan.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::call::Call;
use super::claims::{self, Claim};
use super::output::{Answer, Outcome};
use super::relay::{self, Relayed};
use super::{counts, join, lag, page, search, summary};
use crate::cache::Holds;
use crate::request::Collect;

/// So many more files fit the table of descriptors that a process starts with.
const FEW_FILES: usize = 48;

/// The request's answer: from the cache, from another caller's fill, or from a fill of this call's own.
pub(super) fn run(call: &Call) -> Outcome<Answer> {
    if call.host.bridges.is_none() {
        lag::rule_out(call)?;
    }
    let fill = |claims: &mut [Claim]| {
        let _admission = call.host.admit()?;
        if matches!(claims[0].wanted.key.holds, Holds::Search { .. }) {
            return Ok(search::fill(call, claims, None, None).map(drop)?);
        }
        let claim = &mut claims[0];
        match relay::fill(call, claim)? {
            Relayed::Filled => Ok(()),
            Relayed::HasNoBridges => make_of_searches(call, claim),
            Relayed::NoneAnswers(why) => relay::without_bridges(call, &why, || make_of_searches(call, claim)),
        }
    };
    Ok(claims::obtain(call, &[call.planner().answer()], fill)?.remove(0))
}

/// The answer, if the cache has one that the request accepts. It never waits.
pub(super) fn cached(call: &Call) -> Option<Answer> {
    let planner = call.planner();
    let snapshot = call.request.snapshot.and_then(|digest| claims::fresh(call, &planner.snapshot(digest)));
    snapshot.or_else(|| claims::fresh(call, &planner.answer()))
}

fn make_of_searches(call: &Call, claim: &mut Claim) -> Outcome {
    lag::rule_out(call)?;
    let searches = call.planner().searches();
    make_room_for_files(searches.entries.len());
    // A summary needs a cover of the whole answer, which a search that is the whole answer can find on its way.
    let (wanted_cover, mut found_cover) = (summary::wanted_cover(call).filter(|_| searches.entries.len() == 1), None);
    let answers = claims::obtain(call, &searches.entries, |claims| {
        found_cover = search::fill(call, claims, searches.slice_len, wanted_cover.as_ref())?;
        Ok(())
    })?;
    Ok(match call.request.collect {
        Collect::Summary { .. } => summary::fill(call, &searches, &answers, found_cover, claim),
        Collect::Counts(_) => join::table(call, &answers, &counts::join(&answers)?, claim),
        Collect::Page(_, count) => join::table(call, &answers, &page::join(call, &answers, count)?, claim),
        _ => join::union(call, &answers, claim),
    }?)
}

/// Each search's entry is an open file while they are joined. If this fails, opening one of them will say so.
fn make_room_for_files(count: usize) {
    if count <= FEW_FILES {
        return;
    }
    // The usual soft limit is 1,024.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    // In a process with threads, Linux pauses for some milliseconds each time that it doubles the table of
    // descriptors. Asking for a high descriptor grows it in one step.
    let high = nix::fcntl::FcntlArg::F_DUPFD_CLOEXEC((count + FEW_FILES) as i32);
    let _ = nix::fcntl::fcntl(std::io::stderr(), high).and_then(nix::unistd::close);
}
