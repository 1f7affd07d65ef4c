//! `ocm/*/cluster-upgrade/*`, with the real control plane for role Jobs and a stand-in for OCM.

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::Timestamp;

use crate::support::cluster::{Cluster, ended, name};
use crate::support::ocm::{GATES, Ocm, rosa};
use crate::support::{Sandbox, eventually};

pub(crate) fn path(name: &str) -> String {
    format!("ocm/test/cluster-upgrade/{name}")
}

/// It agrees to the OCP and STS gates; `more` is more of its spec.
pub(crate) fn upgrade(name: &str, version: &str, more: &str) -> String {
    format!(
        "kind: Resource\npath: {}\nspec: {{version: '{version}', agree_gates: [{}, {}], {more}}}\n---\n",
        path(name),
        GATES[0],
        GATES[1]
    )
}

pub(crate) fn with_clusters(clusters: &[(&str, &str)]) -> (Sandbox, Cluster, Ocm) {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    sandbox.env.remove("TRIMTAB_JOBS");
    let jobs = format!(
        "role_jobs: {{via: kubernetes/test, namespace: {}, service_account: default, role: automation}}",
        cluster.namespace
    );
    let ocm = Ocm::start(&sandbox, &jobs);
    let module = "kind: Module\ntype: ocm/cluster-upgrade\nretry: {initial: 50ms, attempts: 2}\n";
    sandbox.write(
        "source/module.yaml",
        &format!(
            "{module}---\nkind: Account\nname: kubernetes/test\nconnection: {{context: test}}"
        ),
    );
    clusters
        .iter()
        .for_each(|(name, kind)| ocm.add_cluster(name, kind, "shared"));
    (sandbox, cluster, ocm)
}

fn apply(sandbox: &Sandbox, resources: &[String]) {
    sandbox.declare(resources);
    sandbox.ok("apply source");
}

fn command_of(pod: &Value) -> String {
    let container = &pod["spec"]["containers"][0];
    Vec::from_iter(
        [&container["command"], &container["args"]]
            .into_iter()
            .flat_map(|words| words.as_array().unwrap())
            .filter_map(Value::as_str),
    )
    .join(" ")
}

#[track_caller]
fn await_step(sandbox: &Sandbox, name: &str, step: &str) -> Value {
    let mut why = Value::Null;
    eventually(step, || {
        why = sandbox.json(&format!("why {}", path(name)));
        why["reason"].as_str().unwrap().contains(step)
    });
    why
}

#[test]
fn a_classic_sts_cluster_gets_gates_then_roles_then_its_policy() {
    let (sandbox, cluster, ocm) = with_clusters(&[("a", "sts")]);
    sandbox.declare(&[upgrade("a", "4.19.7", "")]);
    let plan = sandbox.ok("plan source --run");
    plan.says("would agree to gate api.openshift.com/gate-sts")
        .says("would run rosa upgrade roles")
        .says("would schedule the upgrade");
    assert_eq!((ocm.writes().len(), cluster.list("jobs").len()), (0, 0));

    sandbox.ok("apply source");
    let _worker = sandbox.worker();
    let pod = cluster.await_pod(&path("a"));
    assert_eq!(
        command_of(&pod),
        "rosa upgrade roles -c a --cluster-version 4.19.7 --policy-version 4.19 --channel-group stable -y -m=auto"
    );
    assert_eq!(
        pod["spec"]["initContainers"][0]["args"],
        json!(["login", "--env", ocm.url])
    );
    let input = cluster.secret(name(&cluster.list("secrets")[0]));
    assert!(
        ocm.state()
            .tokens
            .iter()
            .any(|token| input["OCM_TOKEN"] == *token)
            && !pod.to_string().contains("marker")
    );
    assert!(
        input["aws-config"]
            .as_str()
            .unwrap()
            .contains("role_arn = arn:aws:iam::111122223333:role/automation\n")
    );
    assert_eq!(ocm.writes(), ["POST clusters/a-id/gate_agreements"; 2]);
    assert_eq!(
        await_step(&sandbox, "a", "upgrading its roles")["step"],
        "upgrading its roles"
    );

    let roles_ended = SystemClock.now();
    cluster.set_status(&pod, ended(0, "Completed"));
    let next_run: Timestamp = ocm.await_policy("a-id")["next_run"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(next_run >= roles_ended + Duration::from_secs(359));
    assert_eq!(
        await_step(&sandbox, "a", "is scheduled for")["phase"],
        "waiting"
    );
    ocm.state().tokens.clear();
    ocm.set_policy_state("a-id", "started");
    assert_eq!(
        await_step(&sandbox, "a", "upgrading the cluster to 4.19.7")["phase"],
        "running"
    );
    ocm.finish_upgrade("a-id");
    sandbox.wait(0);

    assert_eq!(
        sandbox.column(&format!("history {}", path("a")), "result"),
        ["succeeded"]
    );
    assert_eq!(
        sandbox.json(&format!("outputs {}", path("a"))),
        json!({"version": "4.19.7", "cluster_id": "a-id"})
    );
    sandbox.ok("request **");
    sandbox.wait(0);
    assert_eq!((ocm.writes().len(), cluster.list("jobs").len()), (3, 0));
}

#[test]
fn account_and_operator_roles_come_before_the_sts_gate_and_a_killed_worker_repeats_no_step() {
    let (sandbox, cluster, ocm) = with_clusters(&[("a", "sts")]);
    apply(
        &sandbox,
        &[upgrade(
            "a",
            "4.19.7",
            "role_upgrade: account-and-operator-roles",
        )],
    );
    // A killed worker's lease would keep the next one waiting for most of a minute.
    let next_worker = || {
        sandbox.end_lease(&path("a"));
        sandbox.worker()
    };
    let die_after_write = |number| {
        ocm.state().hangs_at = Some(number);
        let _worker = next_worker();
        eventually("the write", || ocm.writes().len() == number);
    };
    die_after_write(1);
    for command in [
        "account-roles --prefix shared --channel-group stable",
        "operator-roles --cluster a-id --version 4.19.7",
    ] {
        let worker = next_worker();
        let pod = cluster.await_pod(&path("a"));
        drop(worker);
        assert_eq!(
            (command_of(&pod), ocm.writes().len()),
            (format!("rosa upgrade {command} -y -m=auto"), 1)
        );
        cluster.set_status(&pod, ended(0, "Completed"));
    }
    die_after_write(2);
    die_after_write(3);

    let _worker = next_worker();
    await_step(&sandbox, "a", "is scheduled for");
    ocm.finish_upgrade("a-id");
    sandbox.wait(0);
    let agreed = |number: usize| ocm.state().writes[number].1["version_gate"]["id"].clone();
    assert_eq!(
        (
            [0, 1].map(agreed),
            ocm.writes().len(),
            cluster.living_pods().len()
        ),
        ([json!("ocp"), json!("sts")], 3, 0)
    );
    assert_eq!(
        sandbox.column(&format!("history {}", path("a")), "result"),
        ["succeeded"]
    );
}

#[test]
fn clusters_without_sts_and_hosted_ones_get_no_job_and_node_pools_follow_their_control_plane() {
    let (sandbox, cluster, ocm) =
        with_clusters(&[("osd", "osd"), ("plain", "rosa"), ("hosted", "hosted")]);
    for (pool, version) in [
        ("behind", "openshift-v4.18.9"),
        ("ahead", "openshift-v4.19.7-candidate"),
    ] {
        let mut state = ocm.state();
        state
            .lists
            .get_mut("clusters/hosted-id/node_pools")
            .unwrap()
            .push(json!({"id": pool, "version": {"id": version}}));
        state.lists.insert(
            format!("clusters/hosted-id/node_pools/{pool}/upgrade_policies"),
            Vec::new(),
        );
    }
    ocm.state().faults.extend([429, 500, 503]);
    apply(
        &sandbox,
        &[
            upgrade("osd", "4.18.12", ""),
            upgrade("plain", "4.19.7", ""),
            upgrade("hosted", "4.19.7", ""),
        ],
    );
    let _worker = sandbox.worker();
    let control_plane = ocm.await_policy("hosted-id/control_plane");
    assert_eq!(
        [&control_plane["upgrade_type"], &control_plane["cluster_id"]],
        ["ControlPlane", "hosted-id"]
    );
    ["osd-id", "plain-id"]
        .iter()
        .for_each(|owner| ocm.finish_upgrade(owner));
    assert!(!ocm.writes().concat().contains("node_pools"));

    ocm.finish_upgrade("hosted-id/control_plane");
    assert_eq!(
        ocm.await_policy("hosted-id/node_pools/behind")["upgrade_type"],
        "NodePool"
    );
    assert_eq!(
        await_step(
            &sandbox,
            "hosted",
            "node pool behind to 4.19.7 is scheduled"
        )["attempts"],
        0
    );
    ocm.finish_upgrade("hosted-id/node_pools/behind");
    sandbox.wait(0);
    let writes_to = |cluster: &str| {
        ocm.writes()
            .iter()
            .filter(|call| call.contains(cluster))
            .count()
    };
    assert_eq!(
        (
            ["osd", "plain", "hosted"].map(writes_to),
            cluster.list("jobs").len()
        ),
        ([1, 2, 4], 0)
    );
}

#[test]
fn clusters_that_share_roles_take_turns_and_a_failed_job_schedules_nothing() {
    let (sandbox, cluster, ocm) = with_clusters(&[("a", "sts"), ("b", "sts")]);
    ocm.add_cluster("apart", "sts", "own");
    let _workers = [sandbox.worker(), sandbox.worker()];
    apply(&sandbox, &[upgrade("a", "4.18.12", "")]);
    let first = cluster.await_pod(&path("a"));
    apply(
        &sandbox,
        &["a", "b", "apart"].map(|name| upgrade(name, "4.18.12", "")),
    );
    cluster.succeed(&path("apart"), Value::Null);
    ocm.await_policy("apart-id");
    let why = await_step(
        &sandbox,
        "b",
        "waiting for its turn at the roles 111122223333/shared",
    );
    assert_eq!(
        (&why["phase"], cluster.living_pods().len()),
        (&json!("waiting"), 1)
    );

    cluster.set_status(&first, ended(1, "Error"));
    cluster.await_pod(&path("b"));
    await_step(&sandbox, "a", "waiting for its turn");
    cluster.succeed(&path("b"), Value::Null);
    cluster.set_status(&cluster.await_pod(&path("a")), ended(1, "Error"));
    assert!(
        sandbox
            .await_phase(&path("a"), "parked")
            .starts_with("upgrading its roles failed: exit code 1")
    );
    ocm.await_policy("b-id");
    assert!(!ocm.writes().concat().contains("/a-id/"));
}

#[test]
fn bad_input_parks_and_an_unlisted_gate_holds_and_neither_writes() {
    let (sandbox, cluster, ocm) =
        with_clusters(&[("down", "sts"), ("gated", "sts"), ("skip", "sts")]);
    let gated = upgrade("gated", "4.19.7", "").replace(&format!(", {}", GATES[1]), "");
    sandbox.declare(&[
        upgrade("absent", "4.19.7", ""),
        upgrade("down", "4.17.1", ""),
        gated,
        upgrade("skip", "4.20.0", ""),
    ]);
    sandbox.up(1);
    assert_eq!(
        sandbox.column("status", "phase"),
        ["parked", "parked", "held", "parked"]
    );
    assert_eq!(
        sandbox.column("status", "reason"),
        [
            "unknown cluster: OCM has none named `absent`",
            "it is at 4.18.9, and 4.17.1 would be a downgrade",
            "4.19 needs agreement to api.openshift.com/gate-sts, which is not in agree_gates",
            "4.20.0 is not an available upgrade from 4.18.9; these are: 4.18.12, 4.19.7",
        ]
    );
    assert_eq!(
        (
            sandbox.column("status", "attempts"),
            sandbox.column("dlq list", "id").len()
        ),
        (vec![json!(1), json!(1), json!(0), json!(1)], 3)
    );
    assert_eq!((ocm.writes().len(), cluster.list("jobs").len()), (0, 0));

    for (spec, error) in [
        ("4.19", "not an exact version"),
        ("4.19.7', schedule: 'daily", "not a cron expression"),
    ] {
        sandbox.declare(&[upgrade("gated", spec, "")]);
        sandbox
            .exits(1, "validate source")
            .says("resources.yaml:3")
            .says(error);
    }
    sandbox.edit(
        "source/account.yaml",
        "service_account: default, role: automation",
        "",
    );
    sandbox
        .exits(1, "validate source")
        .says("role_jobs lacks service_account, role");
}

#[test]
fn a_new_version_or_delete_cancels_only_an_unstarted_upgrade() {
    let (sandbox, _cluster, ocm) = with_clusters(&[("a", "rosa"), ("begun", "rosa")]);
    let _worker = sandbox.worker();
    apply(
        &sandbox,
        &[upgrade("a", "4.19.7", ""), upgrade("begun", "4.18.12", "")],
    );
    ocm.await_policy("a-id");
    ocm.await_policy("begun-id");
    ocm.set_policy_state("begun-id", "started");

    apply(
        &sandbox,
        &[upgrade("a", "4.18.12", ""), upgrade("begun", "4.18.12", "")],
    );
    await_step(&sandbox, "a", "to 4.18.12 is scheduled");
    assert_eq!(ocm.await_policy("a-id")["version"], "4.18.12");
    assert_eq!(
        sandbox.column(&format!("history {}", path("a")), "result"),
        ["superseded"]
    );

    apply(
        &sandbox,
        &["a", "begun"]
            .map(|name| upgrade(name, "4.18.12", "").replace("spec:", "delete: true\nspec:")),
    );
    sandbox.wait(0);
    assert_eq!(sandbox.json("status"), json!([]));
    assert_eq!(
        ["a", "begun"]
            .map(|name| ocm.state().lists[&format!("clusters/{name}-id/upgrade_policies")].len()),
        [0, 1]
    );
}

#[test]
fn waiting_for_a_schedule_or_through_an_outage_spends_no_attempt_and_no_timeout() {
    let (sandbox, _cluster, ocm) = with_clusters(&[("later", "sts"), ("now", "osd")]);
    sandbox.edit(
        "source/module.yaml",
        "retry: {initial: 50ms, attempts: 2}",
        "timeout: 5s\nretry: {attempts: 1}",
    );
    let hour = (SystemClock.now().millis() / 3_600_000 + 12) % 24;
    apply(
        &sandbox,
        &[
            upgrade("later", "4.19.7", &format!("schedule: '0 {hour} * * *'")),
            upgrade("now", "4.18.12", ""),
        ],
    );
    let _worker = sandbox.worker();
    let why = await_step(&sandbox, "later", &format!("T{hour:02}:00:00Z"));
    assert!(
        why["next_at"]
            .as_str()
            .unwrap()
            .contains(&format!("T{:02}:00:00", (hour + 22) % 24)),
        "{why}"
    );

    let scheduled_at = SystemClock.now();
    await_step(&sandbox, "now", "is scheduled for");
    ocm.state().is_down = true;
    await_step(
        &sandbox,
        "now",
        "last look failed: OCM: GET clusters: 503 Service Unavailable: As the test asked",
    );
    eventually("its timeout's length", || {
        SystemClock.now() > scheduled_at + Duration::from_secs(6)
    });
    ocm.state().is_down = false;
    ocm.set_policy_state("now-id", "failed");
    assert_eq!(
        sandbox.await_phase(&path("now"), "parked"),
        "OCM reports the upgrade of the cluster to 4.18.12 as failed: As the test asked"
    );
    assert_eq!(
        (
            sandbox.column("status --phase waiting", "attempts"),
            ocm.writes().len()
        ),
        (vec![json!(0)], 1)
    );
}

#[test]
fn a_workers_flags_can_give_role_jobs_or_hold_sts_clusters() {
    let (mut sandbox, cluster, _) = with_clusters(&[]);
    let ocm = Ocm::start(&sandbox, "");
    ocm.add_cluster("a", "sts", "shared");
    sandbox.declare(&[upgrade("a", "4.18.12", "")]);
    sandbox.up(1).says("give its Account `role_jobs`");
    sandbox.ok("request **");
    sandbox
        .exits(1, "up source --ignore-sts-clusters")
        .says("held")
        .says("--ignore-sts-clusters");

    sandbox.set("JOB_CONTROLLER_CLUSTER", "test");
    sandbox.set("ROSA_ROLE", "");
    sandbox
        .exits(2, "worker --rosa-job-service-account default")
        .says("need --job-controller-namespace (JOB_CONTROLLER_NAMESPACE), --rosa-role");
    sandbox.set("JOB_CONTROLLER_NAMESPACE", &cluster.namespace);
    let _worker = sandbox.spawn("worker --rosa-job-service-account default --rosa-role automation --rosa-job-image test.invalid/rosa:1");
    sandbox.ok("request **");
    assert_eq!(
        cluster.await_pod(&path("a"))["spec"]["containers"][0]["image"],
        "test.invalid/rosa:1"
    );
}

#[test]
fn a_withdrawn_upgrade_goes_no_further_even_if_its_successor_cannot_run() {
    let (sandbox, cluster, ocm) = with_clusters(&[("scheduled", "rosa"), ("roles", "sts")]);
    sandbox.edit(
        "source/account.yaml",
        "connection:",
        "max_concurrent_runs: 1\nconnection:",
    );
    let _worker = sandbox.worker();
    apply(&sandbox, &[upgrade("scheduled", "4.18.12", "")]);
    await_step(&sandbox, "scheduled", "is scheduled for");
    apply(
        &sandbox,
        &["scheduled", "roles"].map(|name| upgrade(name, "4.18.12", "")),
    );
    cluster.await_pod(&path("roles"));

    apply(
        &sandbox,
        &["scheduled", "roles"].map(|name| upgrade(name, "4.18.99", "")),
    );
    cluster.succeed(&path("roles"), Value::Null);
    sandbox.wait(1).says("2 parked");
    assert_eq!(
        ocm.writes(),
        [
            "POST clusters/scheduled-id/upgrade_policies",
            "DELETE clusters/scheduled-id/upgrade_policies/item-0"
        ]
    );
}

#[test]
fn either_form_of_role_upgrade_works_below_the_newest_minor_and_in_a_versioned_channel() {
    for (form, jobs) in [("roles", 1), ("account-and-operator-roles", 2)] {
        let (sandbox, cluster, ocm) = with_clusters(&[("a", "sts")]);
        let version = json!({
            "raw_id": "4.18.9", "available_upgrades": ["4.18.12"], "available_channels": ["fast-4.18", "fast-4.19"],
            "hidden_upgrades": {"fast-4.19": ["4.19.7"]},
        });
        let own = json!({"channel": "fast-4.18", "version": version});
        ocm.state().lists.get_mut("clusters").unwrap()[0]
            .as_object_mut()
            .unwrap()
            .extend(own.as_object().unwrap().clone());
        let _worker = sandbox.worker();
        apply(&sandbox, &[upgrade("a", "4.20.1", "")]);
        sandbox
            .wait(1)
            .says("is in the channel fast-4.20, which OCM does not offer");
        assert_eq!(ocm.writes().len(), 0);

        apply(
            &sandbox,
            &[upgrade("a", "4.19.7", &format!("role_upgrade: {form}"))],
        );
        let mut commands = Vec::new();
        for _ in 0..jobs {
            let pod = cluster.await_pod(&path("a"));
            commands.push(command_of(&pod));
            assert_eq!(rosa(&commands, "fast"), Ok(()), "{commands:?}");
            cluster.set_status(&pod, json!({"phase": "Succeeded"}));
        }
        assert_eq!(ocm.await_policy("a-id")["version"], "4.19.7");
        assert_eq!(
            ocm.state().writes[0],
            (
                "PATCH clusters/a-id".to_owned(),
                json!({"channel": "fast-4.19"})
            )
        );
    }
}

#[test]
fn a_gate_that_ocm_chooses_by_its_condition_holds_only_its_clusters_with_nothing_written() {
    let (sandbox, _cluster, ocm) = with_clusters(&[("a", "osd"), ("b", "osd")]);
    ocm.state()
        .lists
        .get_mut("version_gates")
        .unwrap()
        .last_mut()
        .unwrap()["hidden_clusters"] = json!(["a"]);
    let _worker = sandbox.worker();
    apply(
        &sandbox,
        &["a", "b"].map(|name| upgrade(name, "4.19.7", "")),
    );
    assert!(
        sandbox
            .await_phase(&path("a"), "held")
            .contains("example.test/gate")
    );
    ocm.await_policy("b-id");
    assert!(ocm.writes().iter().all(|write| write.contains("b-id")));
}
