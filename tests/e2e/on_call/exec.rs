//! `exec`.

use rustix::process::Signal;

use crate::support::{Sandbox, Setup, eventually, path, resource};

fn no_run_starts_during_a_command_and_history_records_it(setup: Setup) {
    let (sandbox, a) = (Sandbox::new(setup), path("a"));
    sandbox.declare(&[resource("a", "spec: {size: 7}")]);
    sandbox.up(0);
    sandbox.write(
        "repair.sh",
        r#"cat "$INPUT_FILE"; until [ -e "$CONTROL/done" ]; do sleep 0.05; done; exit 4"#,
    );
    let mut command = sandbox.spawn(&format!(
        "exec {a} --reason repair -- sh {}",
        sandbox.file("repair.sh").display()
    ));
    command.await_log("size");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("request {a}"));
    assert_eq!(sandbox.status("a")["reason_code"], "waiting_for_exec");
    sandbox
        .exits(1, &format!("exec {a} -- true"))
        .says("is running a command");
    sandbox.declare(&[resource("a", "spec: {size: 7}"), resource("b", "")]);
    sandbox.ok("apply source");
    sandbox.await_phase(&path("b"), "ready");
    assert_eq!(sandbox.runs(), ["a Apply 1", "b Apply 1"]);

    sandbox.switch("done", true);
    assert_eq!(command.exit_code(), Some(4));
    sandbox.wait(0);
    assert_eq!(sandbox.runs().len(), 3);
    sandbox
        .ok(&format!("history {a}"))
        .says("repair.sh` (exit code 4)")
        .says(": repair");
}

on_every_setup!(no_run_starts_during_a_command_and_history_records_it);

#[test]
fn a_command_is_refused_during_a_run() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.switch("hold-a", true);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    sandbox.await_runs(1);
    sandbox
        .exits(1, &format!("exec {} -- true", path("a")))
        .says("is running; wait for the run");
    sandbox.switch("hold-a", false);
    sandbox.wait(0);
}

#[test]
fn no_process_of_a_command_outlasts_it_and_history_keeps_no_value() {
    let (sandbox, a) = (Sandbox::local(), path("a"));
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    sandbox.write(
        "repair.sh",
        r#"setsid sh -c 'echo "child $$ began"; exec sleep 600' & wait"#,
    );
    for signal in [Signal::TERM, Signal::KILL] {
        let command = sandbox.spawn(&format!(
            "exec {a} -- sh {} import -var=hunter2 password hunter2",
            sandbox.file("repair.sh").display()
        ));
        command.await_log("began");
        sandbox
            .exits(1, &format!("forget {a}"))
            .says("is running a command");
        let child = format!("/proc/{}", command.log().split(' ').nth(1).unwrap());
        command.signal(signal);
        eventually("the child's end", || !std::path::Path::new(&child).exists());
        if signal == Signal::TERM {
            eventually("its entry", || {
                sandbox
                    .ok(&format!("history {a}"))
                    .out
                    .contains("import -var=… password …` (exit code 143)")
            });
        }
    }
}
