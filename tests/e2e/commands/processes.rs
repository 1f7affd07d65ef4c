//! How many module processes run at once.

use crate::support::{Sandbox, resource};

#[test]
fn dry_runs_keep_to_max_processes() {
    let sandbox = Sandbox::local();
    let names = ["a", "b", "c"];
    names
        .iter()
        .for_each(|name| sandbox.script(name, "sleep 0.2"));
    sandbox.declare(&names.map(|name| resource(name, "")));
    sandbox.ok("plan source --run --max-processes 1");
    let events = Vec::from_iter(
        sandbox
            .journal()
            .iter()
            .map(|line| line.starts_with("start")),
    );
    assert_eq!(events, [true, false].repeat(3));
}

/// With one core allowed, the default is at most two.
#[cfg(feature = "servers")]
mod terraform_on_one_core {
    use super::*;

    const COUNT: usize = 4;

    /// Runs the command, and returns the most Terraform processes that were alive at once. `hold` is shell that each
    /// one runs first.
    fn most_at_once(line: &str, hold: &str) -> usize {
        let mut sandbox = crate::terraform::with_tofu();
        let (journal, path) = (sandbox.file("control/journal"), sandbox.env["PATH"].clone());
        let wrapper = format!(
            "#!/bin/sh\nJ={journal:?}; echo start >>$J; {hold}\nPATH={path:?} tofu \"$@\"; code=$?; echo end >>$J; exit $code\n"
        );
        sandbox.write("bin/tofu", &wrapper);
        assert!(
            sandbox
                .program("chmod")
                .args(["+x", "bin/tofu"])
                .status()
                .unwrap()
                .success()
        );
        sandbox.set("PATH", format!("{}:{path}", sandbox.file("bin").display()));
        sandbox.write(
            "source/code/main.tf",
            "resource \"terraform_data\" \"thing\" {}\n",
        );
        sandbox.write(
            "source/module.yaml",
            "{kind: Module, type: test/thing, terraform: code}",
        );
        sandbox.declare(&Vec::from_iter(
            (0..COUNT).map(|number| resource(&format!("r{number}"), "")),
        ));

        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let allowed = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
            .unwrap();
        let core = allowed.trim().split([',', '-']).next().unwrap();
        let mut command = sandbox.program("taskset");
        let output = command
            .args(["-c", core, env!("CARGO_BIN_EXE_trimtab")])
            .args(line.split(' '))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let journal = sandbox.journal();
        let alive = journal.iter().scan(0, |alive, line| {
            *alive = if line == "start" {
                *alive + 1
            } else {
                *alive - 1
            };
            Some(*alive)
        });
        alive.max().unwrap()
    }

    /// `init` takes a lock, so the plans are what can overlap.
    const LINGER: &str = "[ $1 != plan ] || sleep 2";

    #[test]
    fn a_worker_runs_at_most_two() {
        assert!(most_at_once("up source", LINGER) <= 2);
    }

    #[test]
    fn a_plan_runs_at_most_two() {
        assert!(most_at_once("plan source --run", LINGER) <= 2);
    }

    #[test]
    fn max_processes_wins() {
        let meet = format!(
            "[ $1 != plan ] || {{ echo >>$J.plans; for _ in $(seq 1200); do [ $(wc -l <$J.plans) -ge {COUNT} ] && break; sleep 0.1; done; }}"
        );
        for command in ["up source", "plan source --run"] {
            assert_eq!(
                most_at_once(&format!("{command} --max-processes {COUNT}"), &meet),
                COUNT,
                "{command}"
            );
        }
    }
}
