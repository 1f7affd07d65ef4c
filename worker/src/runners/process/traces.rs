//! Finds a run's processes without its files, through Linux's `/proc`.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use trimtab_schemas::{Id, canonical};

/// Names the boot, and the namespaces of processes and files. `None` where there is no `/proc` to search.
pub(super) fn this_system() -> Option<String> {
    static NAME: LazyLock<Option<String>> = LazyLock::new(|| {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let [processes, files] = ["/proc/self/ns/pid", "/proc/self/ns/mnt"].map(fs::read_link);
        let all = format!("{boot} {} {}", processes.ok()?.display(), files.ok()?.display());
        Some(canonical::sha256_hex(all.as_bytes())[..16].to_owned())
    });
    NAME.clone()
}

/// Whether a process has the run's id among its variables, as a module does, or a file of `ledger_dir` open, as a
/// supervisor does from before the start until after the end.
pub(super) fn any_process_of(run: Id, ledger_dir: &Path) -> bool {
    let variable = format!("TRIMTAB_RUN_ID={run}");
    let is_of_run = |process: &Path| {
        let variables = fs::read(process.join("environ")).unwrap_or_default();
        let mut open_files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        variables.split(|byte| *byte == 0).any(|one| one == variable.as_bytes())
            || open_files
                .any(|file| fs::read_link(file.path()).is_ok_and(|name| name.starts_with(ledger_dir)))
    };
    fs::read_dir("/proc")
        .map_or(true, |processes| processes.flatten().any(|process| is_of_run(&process.path())))
}
