//! Finds and kills a module's processes. Each is known by its id and its start time, so that a
//! later process which reuses the id is left alone.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, getsid, kill_process_group};
use serde::{Deserialize, Serialize};

const KILL_TRIES: u32 = 1000;
const KILL_PAUSE: Duration = Duration::from_millis(20);

/// Names this boot and PID namespace.
static PID_SCOPE: LazyLock<String> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!(
        "{} {}",
        boot.trim(),
        fs::read_link("/proc/self/ns/pid")
            .unwrap_or_default()
            .display()
    )
});
/// This process, if it leads a session. Caching that is safe, because a supervisor creates its
/// session before it does anything else.
static OWN_SESSION: LazyLock<Option<Leader>> = LazyLock::new(|| {
    let own = std::process::id();
    process(own)
        .filter(|found| found.session == Some(own))
        .map(|_| Leader::of(own))
});

/// A set of processes to kill together: a process group, a supervisor's session, or both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Group {
    leader: Option<Leader>,
    /// The supervisor, which leads the session. Tools such as `timeout` leave the module's process
    /// group, but stay in this session.
    session: Option<Leader>,
    /// The boot and the PID namespace, outside which the process ids mean nothing.
    world: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Leader {
    pid: u32,
    started: Option<String>,
}

#[derive(Debug, PartialEq)]
struct Process {
    pid: u32,
    parent: u32,
    group: u32,
    session: Option<u32>,
    is_zombie: bool,
    started: String,
}

fn pid_of(number: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(number).ok().filter(|number| *number > 1)?)
}

impl Leader {
    fn of(pid: u32) -> Self {
        Self {
            pid,
            started: process(pid).map(|leader| leader.started),
        }
    }

    /// Returns the process id, or `None` if another process now has it. An id is not reused while
    /// its group or session has a member, so `None` means that all the members are gone.
    fn id(&self) -> Option<u32> {
        Some(self.pid)
            .filter(|_| process(self.pid).is_none_or(|found| Some(found.started) == self.started))
    }
}

impl Group {
    pub(super) fn led_by(pid: u32) -> Self {
        Self {
            leader: Some(Leader::of(pid)),
            session: None,
            world: PID_SCOPE.clone(),
        }
    }

    /// Returns the group of all processes that this one will start. It can be recorded before any
    /// of them exists.
    pub(super) fn own_session() -> io::Result<Self> {
        let session = OWN_SESSION
            .clone()
            .ok_or_else(|| io::Error::other("the supervisor leads no session"))?;
        Ok(Self {
            leader: None,
            session: Some(session),
            world: PID_SCOPE.clone(),
        })
    }

    /// Returns the group of all processes that the supervisor with this id will start.
    pub(super) fn of_supervisor(pid: u32) -> Self {
        Self {
            leader: None,
            session: Some(Leader::of(pid)),
            world: PID_SCOPE.clone(),
        }
    }

    /// Returns the group of the module with this process id, and of all else in this supervisor's
    /// session.
    pub(super) fn of_module(pid: u32) -> io::Result<Self> {
        Ok(Self {
            leader: Some(Leader::of(pid)),
            ..Self::own_session()?
        })
    }

    /// The process groups that have a living member. Zombies count as dead, since a container may
    /// have no reaper.
    fn living(&self) -> io::Result<Vec<Pid>> {
        if self.world != *PID_SCOPE {
            return Ok(Vec::new());
        }
        let [own, session] = [&self.leader, &self.session].map(|leader| leader.as_ref()?.id());
        let belongs = |process: &Process| {
            let in_session =
                session.is_some() && process.session == session && Some(process.group) != session;
            !process.is_zombie && (in_session || Some(process.group) == own)
        };
        let groups: BTreeSet<u32> = processes()?
            .into_iter()
            .filter(belongs)
            .map(|process| process.group)
            .collect();
        Ok(groups.into_iter().filter_map(pid_of).collect())
    }

    pub(super) fn ask_to_stop(&self) {
        for group in self.living().unwrap_or_default() {
            let _ = kill_process_group(group, Signal::TERM);
        }
    }

    pub(super) fn ask_leader_to_stop(&self) {
        let _ = self
            .leader
            .as_ref()
            .and_then(Leader::id)
            .and_then(pid_of)
            .map(|leader| rustix::process::kill_process(leader, Signal::TERM));
    }

    /// Sends SIGKILL to every member, and returns once none is alive.
    pub(super) fn kill(&self) -> io::Result<()> {
        for _ in 0..KILL_TRIES {
            let groups = self.living()?;
            if groups.is_empty() {
                return Ok(());
            }
            for group in groups {
                let _ = kill_process_group(group, Signal::KILL);
            }
            std::thread::sleep(KILL_PAUSE);
        }
        Err(io::Error::other(format!(
            "process groups {:?} do not die",
            self.living()?
        )))
    }
}

/// Kills every descendant of this process, in any session, and returns once none is alive. This
/// process must adopt orphans, so that the children of each child that it kills become its own.
pub(super) fn kill_descendants() -> io::Result<()> {
    for _ in 0..KILL_TRIES {
        if super::orphans::none_lives() {
            return Ok(());
        }
        for child in processes()?
            .into_iter()
            .filter(|process| process.parent == std::process::id())
        {
            let _ =
                pid_of(child.pid).map(|child| rustix::process::kill_process(child, Signal::KILL));
        }
        std::thread::sleep(KILL_PAUSE);
    }
    Err(io::Error::other(
        "some of the module's processes do not die",
    ))
}

fn process(pid: u32) -> Option<Process> {
    if cfg!(target_os = "linux") {
        from_proc(pid)
    } else {
        from_ps()
            .ok()?
            .into_iter()
            .find(|process| process.pid == pid)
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

/// Parses `/proc/PID/stat`; see proc_pid_stat(5). The command's name comes before the other fields
/// and may hold any character, so fields are counted from the last `)`.
fn from_proc(pid: u32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    Some(Process {
        pid,
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        session: fields.get(3)?.parse().ok(),
        is_zombie: *fields.first()? == "Z",
        started: (*fields.get(19)?).to_owned(),
    })
}

fn from_ps() -> io::Result<Vec<Process>> {
    let mut ps = Command::new("ps");
    let listing = ps
        .args([
            "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat=", "-o", "lstart=",
        ])
        .envs([("LC_ALL", "C"), ("TZ", "UTC")])
        .output()?;
    if !listing.status.success() {
        return Err(io::Error::other("ps failed"));
    }
    let process_of = |line: &str| {
        let mut words = line.split_whitespace();
        let mut number = || words.next()?.parse::<u32>().ok();
        let (pid, parent, group) = (number()?, number()?, number()?);
        Some(Process {
            pid,
            parent,
            group,
            // On Linux a session may be 0, which `getsid` cannot give.
            session: pid_of(pid)
                .filter(|_| !cfg!(target_os = "linux"))
                .and_then(|pid| u32::try_from(getsid(Some(pid)).ok()?.as_raw_pid()).ok()),
            is_zombie: words.next()?.starts_with('Z'),
            started: words.collect::<Vec<_>>().join(" "),
        })
    };
    Ok(String::from_utf8_lossy(&listing.stdout)
        .lines()
        .filter_map(process_of)
        .collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;

    use super::*;

    #[test]
    fn a_group_is_killed_only_if_its_leader_is_the_one_recorded() {
        let mut child = Command::new("sleep")
            .arg("60")
            .process_group(0)
            .spawn()
            .unwrap();
        let group = Group::led_by(child.id());
        assert!(
            from_ps()
                .unwrap()
                .iter()
                .any(|process| process.pid == child.id() && !process.is_zombie)
        );

        Group {
            leader: Some(Leader {
                pid: child.id(),
                started: Some("earlier".into()),
            }),
            ..group.clone()
        }
        .kill()
        .unwrap();
        Group {
            world: "another boot".into(),
            ..group.clone()
        }
        .kill()
        .unwrap();
        assert!(child.try_wait().unwrap().is_none());
        group.kill().unwrap();
        assert!(!child.wait().unwrap().success());
    }
}
