//! A process group, described well enough that a later process with its number is left alone.

use std::fs;
use std::io;
use std::process::Command;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use serde::{Deserialize, Serialize};

const KILL_TRIES: u32 = 1000;
const KILL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Group {
    id: u32,
    leader_started: Option<String>,
    /// The boot and the PID namespace, outside which the number means nothing.
    world: String,
}

#[derive(Debug, PartialEq)]
struct Process {
    pid: u32,
    group: u32,
    is_zombie: bool,
    started: String,
}

impl Group {
    pub(super) fn led_by(pid: u32) -> Self {
        Self { id: pid, leader_started: process(pid).map(|leader| leader.started), world: world() }
    }

    /// `None` once the number is no longer this group's. It cannot be given out again while the group
    /// has a member, so a different leader means that the group is gone.
    fn pid(&self) -> Option<Pid> {
        let pid = Pid::from_raw(i32::try_from(self.id).ok().filter(|id| *id > 1)?)?;
        let is_ours = test_kill_process_group(pid) != Err(Errno::SRCH)
            && self.world == world()
            && process(self.id).is_none_or(|leader| Some(leader.started) == self.leader_started);
        is_ours.then_some(pid)
    }

    pub(super) fn ask_to_stop(&self) {
        if let Some(pid) = self.pid() {
            let _ = kill_process_group(pid, Signal::TERM);
        }
    }

    /// Returns once no member is alive. Zombies count as dead, since a container may have no reaper.
    pub(super) fn kill(&self) -> io::Result<()> {
        for _ in 0..KILL_TRIES {
            let Some(pid) = self.pid() else { return Ok(()) };
            let _ = kill_process_group(pid, Signal::KILL);
            if !processes()?.iter().any(|process| process.group == self.id && !process.is_zombie) {
                return Ok(());
            }
            std::thread::sleep(KILL_PAUSE);
        }
        Err(io::Error::other(format!("process group {} does not die", self.id)))
    }
}

fn world() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").unwrap_or_default().display())
}

fn process(pid: u32) -> Option<Process> {
    if cfg!(target_os = "linux") {
        from_proc(pid)
    } else {
        from_ps().ok()?.into_iter().find(|process| process.pid == pid)
    }
}

fn processes() -> io::Result<Vec<Process>> {
    if !cfg!(target_os = "linux") {
        return from_ps();
    }
    Ok(fs::read_dir("/proc")?
        .filter_map(|entry| from_proc(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .collect())
}

/// See proc_pid_stat(5). The command's name comes first and may hold anything.
fn from_proc(pid: u32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    Some(Process {
        pid,
        group: fields.get(2)?.parse().ok()?,
        is_zombie: *fields.first()? == "Z",
        started: (*fields.get(19)?).to_owned(),
    })
}

fn from_ps() -> io::Result<Vec<Process>> {
    let mut ps = Command::new("ps");
    let listing = ps
        .args(["-A", "-o", "pid=", "-o", "pgid=", "-o", "stat=", "-o", "lstart="])
        .envs([("LC_ALL", "C"), ("TZ", "UTC")])
        .output()?;
    if !listing.status.success() {
        return Err(io::Error::other("ps failed"));
    }
    let process_of = |line: &str| {
        let mut words = line.split_whitespace();
        let (pid, group) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Process {
            pid,
            group,
            is_zombie: words.next()?.starts_with('Z'),
            started: words.collect::<Vec<_>>().join(" "),
        })
    };
    Ok(String::from_utf8_lossy(&listing.stdout).lines().filter_map(process_of).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;

    use super::*;

    #[test]
    fn a_group_is_killed_only_if_its_leader_is_the_one_recorded() {
        let mut child = Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let group = Group::led_by(child.id());
        assert!(from_ps().unwrap().iter().any(|process| process.group == group.id && !process.is_zombie));

        Group { leader_started: Some("earlier".into()), ..group.clone() }.kill().unwrap();
        Group { world: "another boot".into(), ..group.clone() }.kill().unwrap();
        assert!(child.try_wait().unwrap().is_none());
        group.kill().unwrap();
        assert!(!child.wait().unwrap().success());
    }
}
