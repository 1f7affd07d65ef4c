//! A parent in another source.

use crate::support::{Sandbox, after, path, resource};

const SHARES: &str = "readable_by: {apps: ['**/net']}";

fn write(sandbox: &Sandbox, name: &str, settings: &str, resources: &[String]) {
    sandbox.write(
        &format!("{name}/module.yaml"),
        &sandbox.read("source/module.yaml"),
    );
    sandbox.write(
        &format!("{name}/all.yaml"),
        &format!(
            "kind: Source\nname: {name}\n{settings}\n---\n{}",
            resources.concat()
        ),
    );
}

fn app() -> String {
    resource(
        "app",
        &format!("spec: {{net: {{$output: {}, key: run}}}}", path("net")),
    )
}

fn linked() -> Sandbox {
    let sandbox = Sandbox::local();
    write(
        &sandbox,
        "base",
        SHARES,
        &[resource("net", ""), resource("private", "")],
    );
    write(&sandbox, "apps", "reads_from: [base]", &[app()]);
    sandbox.exits(1, "apply apps").says("no other has applied");
    sandbox.ok("up base");
    sandbox.ok("up apps");
    sandbox
}

#[test]
fn a_dependant_reads_and_follows_a_parent_that_is_shared_with_its_source() {
    let sandbox = linked();
    let _worker = sandbox.worker();
    write(
        &sandbox,
        "base",
        SHARES,
        &[resource("net", "spec: {size: 2}"), resource("private", "")],
    );
    sandbox.ok("plan base").says(&path("app"));
    sandbox.ok("apply base");
    sandbox.wait(0);
    assert_eq!(sandbox.runs()[3..], ["net Apply 2", "app Apply 1"]);
    assert_eq!(
        sandbox.input("app")["data"]["net"],
        sandbox.json(&format!("outputs {}", path("net")))["run"]
    );
}

#[test]
fn what_is_not_shared_is_refused_and_taking_the_share_back_blocks_its_reader() {
    let sandbox = linked();
    write(
        &sandbox,
        "apps",
        "reads_from: [base]",
        &[app(), resource("spy", &after("private"))],
    );
    sandbox
        .exits(1, "apply apps")
        .says("does not let `apps` read");
    write(
        &sandbox,
        "base",
        "",
        &[resource("net", "spec: {size: 2}"), resource("private", "")],
    );
    let _worker = sandbox.worker();
    sandbox.ok("apply base").says("is blocked unless");
    sandbox.wait(1);
    assert_eq!(sandbox.status("app")["reason_code"], "parent_forbidden");
    sandbox.edit(
        "base/all.yaml",
        "name: base",
        &format!("name: base\n{SHARES}"),
    );
    sandbox.ok("apply base");
    sandbox.wait(0);
    assert_eq!(sandbox.runs()[3..], ["net Apply 2", "app Apply 1"]);
}

#[test]
fn a_cycle_and_the_deletion_of_a_needed_parent_are_refused_across_sources() {
    let sandbox = linked();
    write(
        &sandbox,
        "apps",
        "reads_from: [base]\nreadable_by: {base: ['**']}",
        &[app()],
    );
    sandbox.ok("up apps");
    let settings = format!("{SHARES}\nreads_from: [apps]");
    write(
        &sandbox,
        "base",
        &settings,
        &[resource("net", &after("app")), resource("private", "")],
    );
    sandbox.exits(1, "apply base").says("cycle");
    write(
        &sandbox,
        "base",
        &settings,
        &[resource("net", "delete: true"), resource("private", "")],
    );
    sandbox.exits(1, "apply base").says(&path("app"));
    assert_eq!(sandbox.status("net")["phase"], "ready");
}

#[test]
fn two_sources_that_depend_on_each_other_can_both_delete_everything() {
    let sandbox = Sandbox::local();
    let declare = |with_leaves: bool, rest: &str| {
        for (own, other) in [("a", "b"), ("b", "a")] {
            let parents = format!(
                "depends_on: [{}, {}]",
                path(&format!("{own}-mid")),
                path(&format!("{other}-mid"))
            );
            let resources = [
                resource(&format!("{own}-root"), rest),
                resource(
                    &format!("{own}-mid"),
                    &format!("{}\n{rest}", after(&format!("{own}-root"))),
                ),
                resource(&format!("{own}-leaf"), &format!("{parents}\n{rest}")),
            ];
            let settings = format!("reads_from: [{other}]\nreadable_by: {{{other}: ['**']}}");
            write(
                &sandbox,
                own,
                &settings,
                &resources[..2 + usize::from(with_leaves)],
            );
        }
    };
    for with_leaves in [false, true] {
        declare(with_leaves, "");
        sandbox.ok("up a");
        sandbox.ok("up b");
    }
    declare(true, "delete: true");
    sandbox
        .exits(1, "apply a")
        .says("have source `b` delete that dependant")
        .says("1 marked for deletion");
    sandbox.ok("apply b");
    sandbox.ok("apply a");
    let _worker = sandbox.worker();
    sandbox.wait(0);
    let destroys = sandbox
        .runs()
        .into_iter()
        .filter(|run| run.contains("Destroy"));
    let levels = Vec::from_iter(destroys.map(|run| run[2..5].to_owned()));
    assert_eq!(
        (levels.len(), &levels[..2]),
        (6, &["lea".to_owned(), "lea".to_owned()][..])
    );
}

#[test]
fn neither_exec_nor_a_preview_reads_a_secret_that_is_no_longer_shared() {
    let (sandbox, net) = (Sandbox::local(), path("net"));
    let output = |value: &str| {
        sandbox.script("net", &format!(r#"echo '{{"run": {{"value": "{value}", "sensitive": true}}}}' >"$WORK/output.json""#))
    };
    let apps = |size: u8| {
        [
            resource("own", &format!("spec: {{size: {size}}}")),
            app().replace("spec:", &format!("{}\nspec:", after("own"))),
        ]
    };
    output("hunter2-old");
    write(&sandbox, "base", SHARES, &[resource("net", "")]);
    write(&sandbox, "apps", "reads_from: [base]", &apps(1));
    sandbox.ok("up base");
    sandbox.ok("up apps");
    output("hunter2-new");
    write(&sandbox, "base", "", &[resource("net", "spec: {size: 2}")]);
    sandbox.ok("up base");
    sandbox.write("show.sh", r#"cat "$INPUT_FILE""#);
    let shown = sandbox.run(&format!(
        "exec {} -- sh {}",
        path("app"),
        sandbox.file("show.sh").display()
    ));
    assert!(!shown.out.contains("hunter2-new"), "{shown:?}");
    write(&sandbox, "apps", "reads_from: [base]", &apps(2));
    sandbox.exits(1, "plan apps --run").says(&net);
    assert_eq!(sandbox.input("app")["data"]["net"], "hunter2-old");
}
