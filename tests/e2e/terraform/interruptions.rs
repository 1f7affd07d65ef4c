//! Runs that are stopped or killed, or cannot save their state.

use super::*;

#[test]
fn a_run_that_times_out_is_interrupted_and_saves_its_state() {
    let sandbox = with_tofu();
    declare_module(&sandbox, "timeout: 20s\napproval: never", SLOW);
    declare(&sandbox, "name: one, key: a", "");
    sandbox.up(1).says("timed out");
    sandbox
        .ok(&format!("logs {PATH}"))
        .says("interrupting `apply`");
    let saved = state(&sandbox)["resources"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["name"] == "thing")
        .unwrap()
        .clone();
    sandbox.ok("request **");
    sandbox.up(0);
    assert_eq!(id(&sandbox), saved["instances"][0]["attributes"]["id"]);
}

#[test]
fn a_killed_run_leaves_a_lock_that_unlock_frees_but_anothers_lock_stays() {
    let (sandbox, url) = (with_tofu(), server_variable("AWS_ENDPOINT_URL_SQS"));
    let module = in_s3(&url).replace(
        "env:\n",
        &format!(
            "approval: never\nenv:\n  CONTROL: {:?}\n",
            sandbox.file("control")
        ),
    );
    declare_module(&sandbox, &module, SLOW);
    declare(&sandbox, "name: one, key: a", "");
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    eventually("its apply", || sandbox.file("control/tofu").exists());
    sandbox
        .exits(1, &format!("unlock {PATH}"))
        .says("is running");
    signal(
        sandbox.read("control/tofu").trim().parse().unwrap(),
        Signal::KILL,
    );
    sandbox.wait(1);
    sandbox.ok("request **");
    sandbox.wait(1).says("its state is locked");
    sandbox.ok(&format!("unlock {PATH}"));
    sandbox.wait(1).says("may exist already");
    approve(&sandbox);
    sandbox.wait(0);

    let bucket = module
        .split([' ', ','])
        .find(|word| word.starts_with("state-"))
        .unwrap();
    let lock = json!({"ID": "11111111-2222-3333-4444-555555555555", "Who": "someone@laptop", "Created": SystemClock.now()});
    let request = reqwest::blocking::Client::new()
        .put(format!("{url}/{bucket}/{PATH}/terraform.tfstate.tflock"));
    request
        .json(&lock)
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();
    sandbox.ok("request **");
    sandbox.wait(1).says("someone@laptop");
    sandbox
        .exits(1, &format!("unlock {PATH}"))
        .says("its holder may live");

    sandbox.edit(
        "source/module.yaml",
        "connection: {",
        "connection: {account_id: '111122223333', ",
    );
    sandbox
        .exits(1, "apply source --wait")
        .says("not 111122223333");
}

#[test]
fn state_that_the_backend_did_not_take_is_saved_by_the_next_run() {
    let (sandbox, url) = (with_tofu(), server_variable("AWS_ENDPOINT_URL_SQS"));
    let module = in_s3(&url).replace(
        "env:\n",
        &format!("env:\n  CONTROL: {:?}\n", sandbox.file("control")),
    );
    let bucket = module
        .split([' ', ','])
        .find(|word| word.starts_with("state-"))
        .unwrap();
    let waits = SLOW.replace(
        "exec sleep 600",
        "until [ -e $CONTROL/go ]; do sleep 0.1; done",
    );
    declare_module(&sandbox, &module.replace(bucket, "mistyped"), &waits);
    declare(&sandbox, "name: one, key: a", "");
    sandbox.up(1).says("init failed");
    declare_module(&sandbox, &module, &waits);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    eventually("its apply", || sandbox.file("control/tofu").exists());
    let call = |method: &str, what: &str| {
        let request = reqwest::blocking::Client::new()
            .request(method.parse().unwrap(), format!("{url}/{bucket}{what}"));
        request.send().unwrap().error_for_status().unwrap();
    };
    [".tflock", ""]
        .iter()
        .for_each(|end| call("DELETE", &format!("/{PATH}/terraform.tfstate{end}")));
    call("DELETE", "");
    sandbox.switch("go", true);
    sandbox.wait(1).says("which is kept in");
    call("PUT", "");
    sandbox.ok("request **");
    sandbox.wait(0);
    sandbox
        .ok(&format!("logs {PATH}"))
        .says("saved the state that an earlier run could not");
    assert!(
        !sandbox
            .ok(&format!("logs {PATH}"))
            .out
            .contains("create terraform_data")
    );
}

#[test]
fn after_an_apply_was_killed_a_plan_that_creates_is_held_whatever_died() {
    for dies_with_its_driver in [false, true] {
        let sandbox = with_tofu();
        declare_module(&sandbox, "approval: never", SLOW);
        sandbox.edit(
            "source/module.yaml",
            "attempts: 1",
            "initial: 50ms, attempts: 3",
        );
        declare(&sandbox, "name: one, key: a", "");
        let _worker = sandbox.worker();
        sandbox.ok("apply source");
        eventually("its apply", || sandbox.file("control/tofu").exists());
        let tofu = sandbox.read("control/tofu").trim().parse().unwrap();
        if dies_with_its_driver {
            let stat = std::fs::read_to_string(format!("/proc/{tofu}/stat")).unwrap();
            signal(
                stat.split(' ').nth(3).unwrap().parse().unwrap(),
                Signal::KILL,
            );
        } else {
            signal(tofu, Signal::KILL);
        }
        sandbox.wait(1).says("held");
        sandbox
            .ok(&format!("why {PATH}"))
            .says("may exist already, outside the state")
            .says("create terraform_data.slow");
        approve(&sandbox);
        sandbox.wait(0);
    }
}

#[test]
fn neither_an_earlier_approval_nor_a_revert_lets_a_killed_apply_create_again() {
    let sandbox = with_tofu();
    let apply = |code: &str| {
        declare_module(&sandbox, "approval: always", code);
        sandbox.edit(
            "source/module.yaml",
            "attempts: 1",
            "initial: 50ms, attempts: 3",
        );
        sandbox.ok("apply source");
    };
    declare(&sandbox, "name: one, key: a", "");
    let _worker = sandbox.worker();
    for code in ["", SLOW] {
        apply(code);
        sandbox.wait(1);
        approve(&sandbox);
        code.is_empty().then(|| sandbox.wait(0));
    }
    eventually("its apply", || sandbox.file("control/tofu").exists());
    signal(
        sandbox.read("control/tofu").trim().parse().unwrap(),
        Signal::KILL,
    );
    sandbox.wait(1).says("may exist already");
    apply("");
    sandbox.wait(0);
    apply(SLOW);
    sandbox.wait(1).says("may exist already");
}
