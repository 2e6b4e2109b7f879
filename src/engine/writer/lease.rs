//! Keeping a second follower out of a shard, in an engine that has no locks.
//!
//! The record of a shard names the process that wrote it, and when. Another may take over once that process is known
//! to have ended, or has not written for a while.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Fatal;

/// A lease that has not been renewed for this long has lapsed.
const LIFETIME: Duration = Duration::from_secs(30);
/// A follower in the midst of a long round writes its records again after this time.
pub(crate) const RENEWAL: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    host: String,
    /// The kernel's boot id and the PID namespace. Only a process that shares both can ask whether `pid` still runs.
    pid_space: Option<String>,
    pid: i32,
    renewed: SystemTime,
}

impl Lease {
    /// A lease of this process that begins now.
    pub(crate) fn own() -> Self {
        let read = |name: &str| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
        let pid_space = read("random/boot_id").zip(std::fs::read_link("/proc/self/ns/pid").ok());
        Self {
            host: read("hostname").unwrap_or_default().trim().to_owned(),
            pid_space: pid_space.map(|(boot, namespace)| format!("{} {}", boot.trim(), namespace.display())),
            pid: Pid::this().as_raw(),
            renewed: SystemTime::now(),
        }
    }

    /// Whether the follower that wrote it may still be at work.
    pub(crate) fn is_held(&self) -> bool {
        let is_near = self.pid_space.is_some() && self.pid_space == Self::own().pid_space;
        let has_ended = is_near && kill(Pid::from_raw(self.pid), None) == Err(Errno::ESRCH);
        !has_ended && !self.renewed.elapsed().is_ok_and(|age| age > LIFETIME)
    }

    /// Fails if the lease is another follower's, which may still be at work.
    pub(crate) fn check(&self, shard: u32) -> Result<()> {
        let own = Self::own();
        let is_own = (&self.host, &self.pid_space, self.pid) == (&own.host, &own.pid_space, own.pid);
        let (pid, host, wait) = (self.pid, &self.host, LIFETIME.as_secs());
        let busy = format!(
            "another `clickwit follow` copies shard {shard}: process {pid} on {host}. If it has ended, try again in {wait} seconds"
        );
        ensure!(is_own || !self.is_held(), Fatal(busy));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_lease_of_a_process_that_may_run_keeps_others_out() {
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let near = Lease { pid: child.id() as i32, ..Lease::own() };
        let far = Lease { pid_space: Some("elsewhere".into()), ..near.clone() };
        let old = Lease { renewed: SystemTime::now() - 2 * LIFETIME, ..far.clone() };
        let free = || [&Lease::own(), &near, &far, &old].map(|lease| lease.check(1).is_ok());
        assert_eq!(free(), [true, false, false, true]);
        child.wait().unwrap();
        assert_eq!(free(), [true, true, false, true]);
    }
}
