//! Adopts and reaps orphaned processes.
//!
//! On Linux a supervisor becomes the parent of every process that its module leaves behind. If it
//! has no child, nothing is left. That check avoids reading every process's status, which costs
//! more than a short run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, wait};

pub(super) fn adopt() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

pub(super) fn are_adopted() -> bool {
    #[cfg(target_os = "linux")]
    return rustix::process::child_subreaper().is_ok_and(|reaper| reaper.is_some());
    #[cfg(not(target_os = "linux"))]
    false
}

/// Waits for `child` to exit. This also reaps the orphans that end meanwhile, so only a process
/// with no other children of its own may call it.
pub(super) fn wait_for(child: &Child) -> io::Result<ExitStatus> {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == Pid::from_child(child) => {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Reaps the children that have ended, and returns whether no child is left.
pub(super) fn none_lives() -> bool {
    std::iter::repeat_with(|| wait(WaitOptions::NOHANG))
        .find(|found| !matches!(found, Ok(Some(_))))
        .is_some_and(|found| matches!(found, Err(Errno::CHILD)))
}

/// Returns the children of this process's first thread. Only Linux lists them.
pub(super) fn children() -> Vec<Pid> {
    let list = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()))
        .unwrap_or_default();
    list.split_whitespace()
        .filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
        .collect()
}
