//! A run's input, and a dry run's processes, are gone however it ends.

use std::fs;

use rustix::process::Signal;

use crate::support::{Process, Sandbox, eventually, resource, signal};

fn with_secret() -> Sandbox {
    let mut sandbox = Sandbox::local();
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"key": "marker-key"}}"#,
    );
    sandbox.declare(&[resource("db", "spec: {key: {$secret: team, field: key}}")]);
    fs::create_dir(sandbox.file("tmp")).unwrap();
    sandbox.set("TMPDIR", sandbox.file("tmp").display());
    sandbox
}

/// The files with the secret, and the folders that cannot be searched.
fn leftovers(sandbox: &Sandbox) -> String {
    let output = sandbox
        .program("grep")
        .args(["-rl", "marker-key", ".trimtab/runs", "tmp"])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    let errors = errors
        .lines()
        .filter(|line| !line.contains("No such file"))
        .collect::<String>();
    String::from_utf8_lossy(&output.stdout).into_owned() + &errors
}

#[test]
fn a_runs_files_are_removed_although_its_module_locked_its_folders() {
    let sandbox = with_secret();
    let script = r#"mkdir -p "$WORK/cache/a" "$WORK/closed"; cp "$INPUT_FILE" "$WORK/cache/a"; cp "$INPUT_FILE" "$WORK/closed"
                    chmod -R a-w "$WORK/.."; chmod 0 "$WORK/closed""#;
    sandbox.script("db", script);
    for line in ["plan source --run", "up source"] {
        let mut command = sandbox.program("env");
        // Root ignores permissions unless it gives up the capabilities to.
        if rustix::process::geteuid().is_root() {
            command.args([
                "setpriv",
                "--bounding-set=-dac_override,-dac_read_search",
                "--inh-caps=-all",
            ]);
        }
        let output = command
            .arg(env!("CARGO_BIN_EXE_trimtab"))
            .args(line.split(' '))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(leftovers(&sandbox), "", "after {line}");
    }
    assert_eq!(sandbox.runs().len(), 2);
}

fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Starts `plan --run` on a module that hangs. Returns it with the ids of the module, of a child in a process group of
/// its own, and of a daemon in a session of its own.
fn hanging_dry_run(sandbox: &Sandbox) -> (Process, Vec<u32>) {
    let script = r#"timeout 120 sleep 120 & grouped=$!
                    (setsid sleep 120 & echo "$$ $grouped $!" >"$CONTROL/children"); sleep 120"#;
    sandbox.script("db", script);
    sandbox.write("control/children", "");
    let plan = sandbox.spawn("plan source --run");
    eventually("the children", || {
        sandbox.read("control/children").ends_with('\n')
    });
    let pids = Vec::from_iter(
        sandbox
            .read("control/children")
            .split_whitespace()
            .map(|pid| pid.parse().unwrap()),
    );
    let has_left = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
    };
    eventually("the daemon has left the session", || has_left(&pids[2]));
    assert!(leftovers(sandbox).contains("input.json"));
    (plan, pids)
}

#[test]
fn an_interrupted_plan_exits_only_when_its_children_and_their_input_are_gone() {
    let sandbox = with_secret();
    for which in [Signal::INT, Signal::TERM, Signal::HUP] {
        let (mut plan, pids) = hanging_dry_run(&sandbox);
        plan.signal(which);
        assert_eq!(plan.exit_code(), Some(1), "{which:?}");
        assert!(!pids.into_iter().any(is_alive), "{which:?}");
        assert_eq!(
            fs::read_dir(sandbox.file("tmp")).unwrap().count(),
            0,
            "{which:?}"
        );
    }
}

#[test]
fn a_killed_plan_takes_its_children_and_their_input_with_it() {
    let sandbox = with_secret();
    for supervisor_too in [None, Some(Signal::TERM)] {
        let (plan, pids) = hanging_dry_run(&sandbox);
        plan.signal(Signal::STOP);
        supervisor_too
            .into_iter()
            .for_each(|which| signal(sandbox.pids("db")[1], which));
        plan.signal(Signal::KILL);
        eventually("all is gone", || {
            !pids.iter().copied().any(is_alive) && leftovers(&sandbox).is_empty()
        });
    }
}

#[test]
fn the_input_of_a_killed_supervisor_is_removed_by_its_plan_or_the_next() {
    let sandbox = with_secret();
    let (mut plan, pids) = hanging_dry_run(&sandbox);
    sandbox.write("other/module.yaml", &sandbox.read("source/module.yaml"));
    sandbox.ok("plan other --run");
    assert!(
        leftovers(&sandbox).contains("input.json"),
        "another plan must leave a living run's files"
    );
    signal(sandbox.pids("db")[1], Signal::KILL);
    assert_eq!(plan.exit_code(), Some(1));
    assert!(!is_alive(pids[0]) && !is_alive(pids[1]));
    assert_eq!(leftovers(&sandbox), "");
    signal(pids[2], Signal::KILL);

    sandbox.write("tmp/trimtab-dry-run-left/run/input.json", "marker-key");
    sandbox.ok("plan other --run");
    assert_eq!(leftovers(&sandbox), "");
}
