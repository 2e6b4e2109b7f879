//! Carrying out a plan.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::claims::{self, Claim};
use super::plan::{Plan, Recipe, Searches};
use super::relay::{self, Relayed};
use super::{Answer, Call, Outcome, join, search, ticket};
use crate::bridge::Extent;
use crate::cache::Key;

/// So many more files fit the table of descriptors that a process starts with.
const FEW_FILES: usize = 48;

/// The plan's answer: from the cache, from another caller's fill, or from a fill of this call's own.
pub(super) fn run(call: &Call, plan: &Plan) -> Outcome<Answer> {
    let fill = |claims: &mut [Claim]| {
        let _admission = call.host.admit()?;
        let obtain = |searches: &Searches| {
            make_room_for_files(searches.targets.len());
            claims::obtain(call, &searches.targets, |claims| Ok(search::fill(call, claims, searches.slice_len)?))
        };
        match &plan.recipe {
            Recipe::Search => search::fill(call, claims, None)?,
            Recipe::Union(searches) => join::union(call, &obtain(searches)?, &mut claims[0])?,
            Recipe::Snapshot(searches) => join::snapshot(call, &obtain(searches)?, &mut claims[0])?,
            Recipe::Ticket(searches) => ticket::fill(call, &obtain(searches)?, &mut claims[0])?,
            Recipe::Relay(fallback) => {
                if let Relayed::NoBridge(why) = relay::fill(call, &mut claims[0])? {
                    let answer = relay::without_bridges(call, &why, || run(call, fallback))?;
                    relay::copy(call, &answer, &mut claims[0])?;
                }
            }
        }
        Ok(())
    };
    Ok(claims::obtain(call, std::slice::from_ref(&plan.target), fill)?.remove(0))
}

/// Makes sure that `searches` are fresh, without joining them. Gives the keys of the entries that this host should
/// now have, which are none if a bridge did the work.
pub(super) fn search_only(call: &Call, searches: Searches) -> Outcome<Vec<Key>> {
    if relay::ask_briefly(call, Extent::Nothing)?.is_some() {
        return Ok(Vec::new());
    }
    make_room_for_files(searches.targets.len());
    claims::obtain(call, &searches.targets, |claims| {
        let _admission = call.host.admit()?;
        Ok(search::fill(call, claims, searches.slice_len)?)
    })?;
    Ok(searches.targets.into_iter().map(|target| target.key).collect())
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
