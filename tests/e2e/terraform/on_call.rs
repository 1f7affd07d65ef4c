//! Following, cancelling and repairing Terraform, and being told of its plans.

use super::{PATH, SLOW, STATE, declare, declare_module, why, with_tofu};
use crate::support::receiver::Receiver;

#[test]
fn a_followed_apply_shows_each_object_and_a_cancel_saves_the_state() {
    let sandbox = with_tofu();
    declare_module(&sandbox, "approval: never", SLOW);
    declare(&sandbox, "name: one, key: a", "");
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    let mut follower = sandbox.spawn(&format!("logs {PATH} --follow"));
    follower.await_log("terraform_data.thing: Creation complete");
    follower.await_log("terraform_data.slow: Creating");
    sandbox.ok(&format!("cancel {PATH}"));
    sandbox.wait(1).says("cancelled by");
    assert_eq!(follower.exit_code(), Some(0));
    assert!(sandbox.read(STATE).contains("\"thing\""));
    sandbox.write("control/tofu", "");
    sandbox.ok(&format!("request {PATH}"));
    sandbox.wait(0);
}

#[test]
fn exec_has_the_state_and_variables_and_drift_and_a_held_plan_are_told() {
    let (mut sandbox, receiver) = (with_tofu(), Receiver::start());
    sandbox.set("TRIMTAB_NOTIFY", &receiver.url);
    declare_module(&sandbox, "drift: report\ndrift_interval: 3s", "");
    declare(&sandbox, "name: one, key: a", "");
    sandbox.up(0);
    let exec = |line: &str| sandbox.ok(&format!("exec {PATH} -- tofu {line}"));
    assert_eq!(exec("state list").out, "terraform_data.thing\n");
    exec("plan -detailed-exitcode");
    exec("state rm terraform_data.thing");
    let worker = sandbox.worker();
    assert_eq!(receiver.await_post("trimtab.drift").body["subject"], PATH);

    declare_module(&sandbox, "approval: always", "");
    declare(&sandbox, "name: two, key: a", "");
    sandbox.exits(1, "apply source --wait --timeout 120s");
    assert_eq!(
        receiver.await_post("trimtab.held").body["data"]["plan_id"],
        why(&sandbox)["plan_id"]
    );
    drop(worker);
    exec("import terraform_data.thing found-again");
    assert!(sandbox.read(STATE).contains("found-again"));
}
