//! Finds a run's processes without its files, through Linux's `/proc`.

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::process::{Pid, getsid};
use trimtab_schemas::{Id, canonical};

/// Names the boot, and the namespaces of processes and files. `None` where there is no `/proc` to
/// search.
pub(super) fn this_system() -> Option<String> {
    static NAME: LazyLock<Option<String>> = LazyLock::new(|| {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let [processes, files] = ["/proc/self/ns/pid", "/proc/self/ns/mnt"].map(fs::read_link);
        let all = format!(
            "{boot} {} {}",
            processes.ok()?.display(),
            files.ok()?.display()
        );
        Some(canonical::sha256_hex(all.as_bytes())[..16].to_owned())
    });
    NAME.clone()
}

/// Which of a run's processes is still alive.
pub(super) enum Trace {
    /// The supervisor, which has a file of the run open from before the start until after the end.
    Supervisor,
    /// A process with the run's id in its environment, and no supervisor.
    Process(Pid),
    None,
}

pub(super) fn of_run(run: Id, ledger_dir: &Path) -> io::Result<Trace> {
    let (variable, mut of_module) = (format!("TRIMTAB_RUN_ID={run}"), Vec::new());
    for process in fs::read_dir("/proc")?.flatten() {
        let pid = process
            .file_name()
            .to_str()
            .and_then(|name| Pid::from_raw(name.parse().ok()?));
        let variables = fs::read(process.path().join("environ")).unwrap_or_default();
        let mut open_files = fs::read_dir(process.path().join("fd"))
            .into_iter()
            .flatten()
            .flatten();
        if variables
            .split(|byte| *byte == 0)
            .any(|one| one == variable.as_bytes())
        {
            of_module.extend(pid);
        } else if open_files
            .any(|file| fs::read_link(file.path()).is_ok_and(|name| name.starts_with(ledger_dir)))
        {
            return Ok(Trace::Supervisor);
        }
    }
    // A module runs in its supervisor's session. If one of the module's own processes leads the
    // session, that is a daemon, which does not count.
    let is_daemon = |pid: Pid| getsid(Some(pid)).is_ok_and(|leader| of_module.contains(&leader));
    Ok(of_module
        .iter()
        .find(|pid| !is_daemon(**pid))
        .map_or(Trace::None, |pid| Trace::Process(*pid)))
}
