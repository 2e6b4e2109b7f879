//! A key: who calls, when, and who may search.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::Allowed;
use super::seal::{Seal, seconds, unhex};
use crate::query::Rule;

/// A key is made for each query. This allows for a query that waits in a queue, and for clocks that differ.
const LIFE: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Key {
    source: String,
    /// ClickHouse's `currentUser()`. On a shard, that is whoever the initiator says it is.
    user: String,
    /// Who has logged in to this node, which on a shard is the cluster's user. Empty if ClickHouse does not say.
    authenticated: String,
    /// In Unix seconds.
    made: u64,
    pub(crate) allowed: Allowed,
}

impl Key {
    /// `text` is what the caller has passed, and is empty if that is nothing.
    pub(crate) fn open(seal: &Seal, text: &[u8]) -> Result<Self> {
        let source = &seal.source;
        ensure!(
            !text.is_empty(),
            "`{source}` is installed, so a search needs a key: pass clickwit_key_{source}() as the last value"
        );
        let plain = unhex(text).and_then(|bytes| seal.decrypt(bytes, source)).with_context(|| seal.mismatch("key"))?;
        Self::parse(source, &plain).context("the key comes from another release of clickwit: run `clickwit install`")
    }

    /// Reads what the [view](super::KeyView) has encrypted.
    fn parse(source: &str, plain: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(plain).ok()?.splitn(4, ' ');
        let mut name = || String::from_utf8(unhex(fields.next()?.as_bytes())?).ok();
        let (user, authenticated) = (name()?, name()?);
        let (made, allowed) = (fields.next()?.parse().ok()?, serde_json::from_str(fields.next()?).ok()?);
        Some(Self { source: source.to_owned(), user, authenticated, made, allowed })
    }

    /// What the caller may see, if they may search at all.
    pub(crate) fn admit(&self) -> Result<Rule> {
        let Self { source, user, authenticated, .. } = self;
        ensure!(
            seconds(SystemTime::now() - LIFE) <= self.made,
            "the key is more than {} old: run the query again, and compare the hosts' clocks",
            humantime::format_duration(LIFE)
        );
        ensure!(
            self.allowed.contains_key(user),
            "{user} may not search {source}: an administrator lets them in with `clickwit allow {source} {user}`"
        );
        // Whoever connects as a node can claim to ask for anybody, so they must be allowed everything themselves.
        let is_own = authenticated.is_empty() || authenticated == user;
        ensure!(
            is_own || self.allowed.get(authenticated).is_some_and(Rule::hides_nothing),
            "{authenticated} may not search {source} on behalf of {user}: if that is the cluster's own user, an \
             administrator lets it in with `clickwit allow {source} {authenticated}`"
        );
        Ok(self.allowed[user].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(user: &str, authenticated: &str, age: u64) -> Result<bool> {
        let [user, authenticated] = [user, authenticated].map(|name| super::super::seal::hex(name.as_bytes()));
        let made = seconds(SystemTime::now()) - age;
        let plain = format!(r#"{user} {authenticated} {made} {{"all": {{}}, "some": {{"filter": "team:a"}}}}"#);
        Ok(Key::parse("hr", plain.as_bytes()).unwrap().admit()?.hides_nothing())
    }

    #[test]
    fn the_callers_rule_holds_and_only_an_unrestricted_user_may_ask_for_another() {
        assert!(admit("all", "all", 0).unwrap() && admit("all", "", 0).unwrap());
        assert!(!admit("some", "some", 0).unwrap() && !admit("some", "all", 0).unwrap());
        for (user, authenticated) in [("all", "some"), ("all", "nobody"), ("nobody", "all"), ("", ""), ("", "all")] {
            assert!(admit(user, authenticated, 0).is_err(), "{user} through {authenticated}");
        }
    }

    #[test]
    fn a_key_grows_old() {
        assert!(admit("all", "all", LIFE.as_secs() - 60).is_ok() && admit("all", "all", LIFE.as_secs() + 60).is_err());
    }
}
