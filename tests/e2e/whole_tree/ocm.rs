//! Machine pools and upgrade policies from a tree, against the stand-in for OCM.

use serde_json::{Value, json};

use super::{PROD, manage, with_example};
use crate::support::ocm::Ocm;
use crate::support::{Sandbox, eventually};

const STAGE: &str = "source/data/clusters/stage.yml";

fn with_ocm(integrations: &str, clusters: &[&str]) -> (Sandbox, Ocm) {
    let sandbox = Sandbox::local();
    let ocm = Ocm::start(&sandbox, "");
    let (sandbox, file) = (with_example(sandbox), "source/data/ocm/environment.yml");
    sandbox.write(
        file,
        &sandbox.read(file).replace("https://127.0.0.1:1", &ocm.url),
    );
    manage(&sandbox, integrations);
    clusters
        .iter()
        .for_each(|name| ocm.add_cluster(name, "rosa", ""));
    (sandbox, ocm)
}

fn upgrade(cluster: &str) -> String {
    format!("ocm/shops/cluster-upgrade/{cluster}")
}

fn policies(ocm: &Ocm, cluster: &str) -> Vec<Value> {
    ocm.state().lists[&format!("clusters/{cluster}-id/upgrade_policies")].clone()
}

/// Has the cluster's resource look again, and returns what it logs.
fn look(sandbox: &Sandbox, cluster: &str) -> String {
    let path = upgrade(cluster);
    sandbox.ok(&format!("request {path}"));
    sandbox.ok(&format!("wait {path} --timeout 60s"));
    sandbox.ok(&format!("logs {path}")).out
}

#[test]
fn pools_are_taken_over_as_they_are_and_more_than_one_is_deleted_only_with_approval() {
    let (sandbox, ocm) = with_ocm("ocm-machine-pools", &["prod"]);
    let add = |pool: Value| {
        ocm.state()
            .lists
            .get_mut("clusters/prod-id/machine_pools")
            .unwrap()
            .push(pool)
    };
    add(
        json!({"id": "worker", "instance_type": "m6i.xlarge", "autoscaling": {"min_replicas": 3, "max_replicas": 9}, "labels": {"by": "hand"}}),
    );
    add(
        json!({"id": "batch", "instance_type": "c6i.2xlarge", "replicas": 2, "labels": {"workload": "batch"}}),
    );
    sandbox.ok("apply source --max-deletes 0");
    sandbox.up(0);
    assert!(ocm.writes().is_empty());

    for (strays, code) in [(&["one"][..], 0), (&["two", "three"], 1)] {
        strays
            .iter()
            .for_each(|id| add(json!({"id": id, "instance_type": "m6i.xlarge", "replicas": 1})));
        sandbox.ok("request **");
        sandbox.up(code);
        assert_eq!(ocm.writes(), ["DELETE clusters/prod-id/machine_pools/one"]);
    }
    super::approve(&sandbox, "ocm/shops/machine-pools/prod");
    sandbox.up(0);
    assert_eq!(ocm.writes().len(), 3);
}

#[test]
fn a_cluster_takes_the_highest_version_that_is_unblocked_soaked_and_reached_by_earlier_sectors() {
    let (sandbox, ocm) = with_ocm("advanced-upgrade-scheduler", &["stage", "prod"]);
    sandbox.edit(
        STAGE,
        "sector: stage",
        r"sector: stage, blockedVersions: ['^4\.19']",
    );
    sandbox.edit(PROD, "soakDays: 0", "soakDays: 2");
    sandbox
        .ok("plan source --run")
        .says("would schedule the upgrade of the cluster to 4.18.12");
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    assert_eq!(ocm.await_policy("stage-id")["version"], "4.18.12");
    assert!(
        look(&sandbox, "prod")
            .contains("not 4.18.12: ocm/shops/cluster-upgrade/stage has not reported it yet")
    );

    ocm.finish_upgrade("stage-id");
    sandbox.await_phase(&upgrade("stage"), "ready");
    assert!(
        look(&sandbox, "prod")
            .contains("not 4.18.12: workload shop has run on it for 0.0 of 2 days")
    );
    assert!(policies(&ocm, "prod").is_empty());

    sandbox.edit(PROD, "soakDays: 2", "soakDays: 0");
    sandbox.ok("apply source");
    assert_eq!(ocm.await_policy("prod-id")["version"], "4.18.12");
    // Blocking a version cancels its upgrade, if that has not started.
    sandbox.edit(
        "source/data/ocm/organisation.yml",
        "blockedVersions: [",
        "blockedVersions: ['18.12', ",
    );
    sandbox.ok("apply source");
    eventually("the cancellation", || policies(&ocm, "prod").is_empty());
    sandbox.wait(0);
}

#[test]
fn clusters_that_share_a_mutex_upgrade_one_at_a_time_and_an_existing_policy_holds_it() {
    let names = ["a", "b", "c", "d"];
    let (sandbox, ocm) = with_ocm("ocm-upgrade-scheduler-org", &names);
    let policy = "{workloads: [shop], schedule: '0 * * * *', conditions: {soakDays: 0, mutexes: [one], blockedVersions: ['4.19']}}";
    let list = Vec::from_iter(
        names
            .iter()
            .chain(&["unknown"])
            .map(|name| format!("- {{name: {name}, upgradePolicy: {policy}}}")),
    );
    super::append(
        &sandbox,
        "source/data/ocm/organisation.yml",
        &format!("upgradePolicyClusters:\n{}", list.join("\n")),
    );
    let theirs = json!({"id": "theirs", "version": "4.18.12", "schedule_type": "manual", "hidden_state": {"value": "scheduled"}});
    ocm.state()
        .lists
        .get_mut("clusters/a-id/upgrade_policies")
        .unwrap()
        .push(theirs);
    ocm.add_cluster("unknown", "rosa", "");
    ocm.state()
        .lists
        .get_mut("clusters")
        .unwrap()
        .last_mut()
        .unwrap()["organization"]["id"] = json!("another");
    let _workers = [sandbox.worker(), sandbox.worker()];
    sandbox.ok("apply source");
    for name in &names[1..] {
        assert!(look(&sandbox, name).contains("mutex one is held by a"));
    }
    assert!(
        look(&sandbox, "unknown").contains("OCM has no such cluster") && ocm.writes().is_empty()
    );

    ocm.finish_upgrade("a-id");
    sandbox.wait(0);
    sandbox.ok("request **");
    eventually("all but one to rest", || {
        let phases = sandbox.column("status", "phase");
        !ocm.writes().is_empty()
            && phases.iter().filter(|phase| *phase == "ready").count() == names.len()
    });
    assert_eq!(ocm.writes().len(), 1, "{:?}", ocm.writes());
}
