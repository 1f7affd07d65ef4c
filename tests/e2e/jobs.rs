//! Jobs on the real control plane. It has no kubelet, so each test says what became of a Pod.

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, ended, name};
use crate::support::tree::vector;
use crate::support::{Sandbox, eventually, path, resource};

pub(crate) const IMAGE_MODULE: &str =
    "kind: Module\ntype: test/thing\nimage: test.invalid/thing\nversion: '1'\n";

/// One resource, `a`, which is parked after one failure. `rest` is more of its Module.
pub(crate) fn applied(rest: &str) -> (Sandbox, Cluster, String) {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    sandbox.write(
        "source/module.yaml",
        &format!("{IMAGE_MODULE}retry: {{attempts: 1}}\n{rest}"),
    );
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "hunter2-marker"}}"#,
    );
    sandbox.declare(&[resource(
        "a",
        "spec: {password: {$secret: team, field: password}}",
    )]);
    sandbox.ok("apply source");
    (sandbox, cluster, path("a"))
}

fn await_tidy(cluster: &Cluster) {
    eventually("no leftovers", || {
        ["jobs", "pods", "secrets"]
            .iter()
            .all(|kind| cluster.list(kind).is_empty())
    });
}

fn hold(cluster: &Cluster, pod: &Value, is_held: bool) {
    let finalizers = if is_held {
        json!(["test.invalid/hold", "batch.kubernetes.io/job-tracking"])
    } else {
        json!([])
    };
    cluster.patch(
        &format!("pods/{}", name(pod)),
        json!({"metadata": {"finalizers": finalizers}}),
    );
}

#[test]
fn a_native_module_gets_the_contract_and_its_end_is_seen_by_a_watch() {
    let rest = "env: {PLAIN: $(HOME), HIDDEN: {$secret: team, field: password}}\npull_policy: Never\nresources: {limits: {cpu: 2}}";
    let (sandbox, cluster, a) = applied(rest);
    let _worker =
        sandbox.spawn("worker --sweep-interval 1h --outputs-image test.invalid/trimtab:9");
    let pod = cluster.await_pod(&a);
    let (job, module) = (cluster.job_of(&pod), &pod["spec"]["initContainers"][0]);
    let variable = |wanted: &str| {
        module["env"]
            .as_array()
            .unwrap()
            .iter()
            .find(|found| found["name"] == wanted)
            .unwrap()["value"]
            .clone()
    };
    assert_eq!(
        [
            "ACTION",
            "DRY_RUN",
            "INPUT_FILE",
            "WORK",
            "TRIMTAB_PATH",
            "TRIMTAB_GENERATION",
            "PLAIN"
        ]
        .map(variable),
        [
            "Apply",
            "False",
            "/inputs/input.json",
            "/work",
            &a,
            "1",
            "$$(HOME)"
        ]
    );
    assert_eq!(
        [
            &pod["spec"]["serviceAccountName"],
            &module["imagePullPolicy"],
            &module["resources"]["limits"]["cpu"],
            &pod["spec"]["containers"][0]["image"]
        ],
        ["default", "Never", "2", "test.invalid/trimtab:9"]
    );
    assert_eq!(
        pod["spec"]["volumes"][0]["secret"],
        json!({"secretName": "credentials-test-dev", "optional": true, "defaultMode": 420})
    );
    assert_eq!(
        cluster.input_of(&pod)["data"],
        json!({"password": "hunter2-marker"})
    );
    assert!(!job.to_string().contains("hunter2"));
    let input = &cluster.list("secrets")[0];
    assert_eq!(
        (
            &input["immutable"],
            &input["metadata"]["ownerReferences"][0]["uid"]
        ),
        (&json!(true), &job["metadata"]["uid"])
    );

    cluster.succeed(&a, json!({"host": "db.example.test"}));
    sandbox.wait(0);
    assert_eq!(
        sandbox.json(&format!("outputs {a} --show-secrets")),
        json!({"host": "db.example.test"})
    );
    assert_eq!(
        sandbox.json(&format!("outputs {a}")),
        json!({"host": "<sensitive>"})
    );
    await_tidy(&cluster);
}

#[test]
fn a_trees_jobs_are_those_that_qontract_reconcile_makes() {
    let mut sandbox = Sandbox::local().with_sample_tree();
    let cluster = Cluster::new(&mut sandbox);
    let (stage, path) = (
        "source/data/services/parcelway/namespaces/parcelway-stage.yml",
        "aws/larkspur-stage/rds/loadtest-db",
    );
    let _worker = sandbox.worker();
    for (old, new, expected) in [
        ("delete: true", "delete: false", "job-apply.json"),
        ("delete: false", "delete: true", "job-destroy.json"),
    ] {
        sandbox.edit(stage, old, new);
        sandbox.ok(&format!("apply source --only {path}"));
        let ours = cluster.job_of(&cluster.await_pod(path));
        // The server fills in the same defaults for theirs.
        let mut theirs: Value = vector(expected).parse().unwrap();
        assert_eq!(name(&ours), name(&theirs));
        theirs["metadata"]["name"] = json!("theirs");
        theirs["spec"]["template"]["spec"]["volumes"][2]["secret"]["secretName"] =
            ours["metadata"]["annotations"]["trimtab/input-secret"].clone();
        let theirs = cluster.create("jobs?dryRun=All", theirs);
        for part in [
            "template/spec",
            "template/metadata/annotations",
            "activeDeadlineSeconds",
            "backoffLimit",
        ] {
            assert_eq!(
                ours["spec"].pointer(&format!("/{part}")),
                theirs["spec"].pointer(&format!("/{part}")),
                "{part}"
            );
        }
        cluster.succeed(path, json!({"db_host": "h"}));
        eventually("its end", || {
            cluster.get(&format!("jobs/{}", name(&ours))).is_null()
        });
    }
    sandbox.wait(0);
    assert_eq!(sandbox.json("status"), json!([]));
}

#[test]
fn killing_every_worker_neither_stops_nor_repeats_a_job() {
    let (sandbox, cluster, a) = applied("outputs: false");
    let workers = [sandbox.worker(), sandbox.worker()];
    let pod = cluster.await_pod(&a);
    drop(workers);
    assert_eq!(
        (
            &pod["spec"]["initContainers"],
            &pod["spec"]["containers"][0]["name"]
        ),
        (&Value::Null, &json!("job"))
    );
    assert_eq!(name(&cluster.succeed(&a, Value::Null)), name(&pod));

    let _workers = [sandbox.worker(), sandbox.worker()];
    sandbox.wait(0);
    assert_eq!(
        sandbox.column(&format!("history {a}"), "result"),
        ["succeeded"]
    );
}

#[test]
fn each_way_of_failing_ends_in_a_named_state() {
    let waiting = |reason: &str| json!({"initContainerStatuses": [{"name": "job", "state": {"waiting": {"reason": reason, "message": "said"}}}]});
    let unschedulable = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes"}]});
    let cases = [
        (ended(3, "Error"), "exit code 3"),
        (ended(137, "OOMKilled"), "out of memory (OOMKilled)"),
        (
            json!({"phase": "Failed", "reason": "Evicted", "message": "low disk"}),
            "interrupted: its Pod ended with Evicted: low disk",
        ),
        (
            waiting("InvalidImageName"),
            "cannot pull its image: InvalidImageName: said",
        ),
        (
            waiting("ImagePullBackOff"),
            "cannot pull its image: ImagePullBackOff: said",
        ),
        (unschedulable, "its Pod is unschedulable: 0/3 nodes"),
    ];
    let (sandbox, cluster, _) = applied("");
    sandbox.declare(&Vec::from_iter(
        ('a'..='f').map(|name| resource(&name.to_string(), "")),
    ));
    sandbox.ok("apply source");
    let worker = sandbox.worker();
    for (name, (status, _)) in ('a'..).zip(&cases) {
        cluster.set_status(&cluster.await_pod(&path(&name.to_string())), status.clone());
    }
    drop(worker);
    let _impatient = sandbox.spawn("worker --job-start-timeout 1s");
    sandbox.wait(1);
    assert_eq!(
        sandbox.column("status", "reason"),
        cases.map(|(_, reason)| reason)
    );
    assert_eq!(
        sandbox.column(&format!("history {}", path("a")), "exit_code"),
        [3]
    );
    await_tidy(&cluster);
}

#[test]
fn a_job_that_is_refused_or_makes_no_pod_says_why() {
    let (sandbox, cluster, a) = applied("service_account: absent");
    let _worker = sandbox.spawn("worker --job-start-timeout 2s");
    sandbox
        .wait(1)
        .says("its Job made no Pod within 2s")
        .says(r#"serviceaccount "absent" not found"#);

    sandbox.edit("source/module.yaml", "absent", "Not_A_Name");
    sandbox.ok("apply source");
    sandbox.ok(&format!("request {a}"));
    sandbox.wait(1).says("cannot create Job").says("Not_A_Name");
    await_tidy(&cluster);
}

#[test]
fn a_deleted_job_is_interrupted_but_only_once_its_pod_has_gone() {
    let (sandbox, cluster, a) = applied("");
    let _worker = sandbox.worker();
    let pod = cluster.await_pod(&a);
    hold(&cluster, &pod, true);
    cluster.write_outputs(&a, json!({"host": "never-used"}));
    cluster.delete(&format!("jobs/{}", name(&cluster.job_of(&pod))));
    await_two_looks(&sandbox, &a);
    assert_eq!(
        (
            sandbox.status("a")["phase"].as_str(),
            cluster.list("jobs").len()
        ),
        (Some("running"), 0)
    );

    hold(&cluster, &pod, false);
    // Whether its log is kept depends on how soon its input Secret was collected.
    assert!(
        sandbox
            .await_phase(&a, "parked")
            .starts_with("interrupted: its Job was deleted")
    );
    sandbox.exits(1, &format!("outputs {a}"));
}

/// Each look at a run that is ending puts its timer off.
fn await_two_looks(sandbox: &Sandbox, path: &str) {
    let mut timers = std::collections::BTreeSet::new();
    eventually("two looks", || {
        let record = crate::support::block_on(async {
            sandbox.store().await.get(&path.parse().unwrap()).await
        });
        timers.extend(
            record
                .unwrap()
                .unwrap()
                .unwrap()
                .due
                .filter(|due| due.swept_since.is_none())
                .map(|due| due.at),
        );
        timers.len() > 2
    });
}

#[test]
fn at_its_deadline_a_job_is_deleted_and_the_run_ends_after_its_pod() {
    let (sandbox, cluster, a) = applied("timeout: 8s");
    let _worker = sandbox.worker();
    let pod = cluster.await_pod(&a);
    hold(&cluster, &pod, true);
    cluster.set_status(&pod, json!({"phase": "Running"}));
    eventually("the Job's deletion", || {
        cluster.job_of(&pod)["metadata"]["deletionTimestamp"].is_string()
    });
    await_two_looks(&sandbox, &a);
    assert_eq!(sandbox.status("a")["phase"], "running");

    hold(&cluster, &pod, false);
    assert_eq!(sandbox.await_phase(&a, "parked"), "timed out after 8s");
    await_tidy(&cluster);
}

#[test]
fn an_earlier_runs_outputs_are_never_taken_for_this_ones() {
    let (sandbox, cluster, a) = applied("");
    cluster.write_outputs(&a, json!({"host": "stale"}));
    let _worker = sandbox.worker();
    cluster.succeed(&a, Value::Null);
    sandbox.wait(0);
    assert_eq!(sandbox.json(&format!("outputs {a}")), json!({}));
}

#[test]
fn with_two_pods_outputs_come_only_from_the_one_that_succeeded() {
    let (sandbox, cluster, a) = applied("");
    let secret = format!(
        "secrets/{}",
        trimtab_schemas::job::outputs_secret_name(&a.parse().unwrap())
    );
    let _worker = sandbox.worker();
    for (winner_wrote, phase) in [(false, "parked"), (true, "ready")] {
        let winner = cluster.await_pod(&a);
        // The Job controller leaves a Pod that another controller owns, as it would one that it has lost.
        let owner = cluster.create(
            "configmaps",
            json!({"metadata": {"generateName": "owner-"}}),
        );
        let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": name(&owner), "uid": owner["metadata"]["uid"], "controller": true}]);
        let metadata = json!({"generateName": "twin-", "labels": winner["metadata"]["labels"], "ownerReferences": owners});
        let loser = cluster.create(
            "pods",
            json!({"metadata": metadata, "spec": winner["spec"]}),
        );
        cluster.set_status(&loser, ended(137, "Error"));
        cluster.write_outputs(&a, json!({"host": "h"}));
        let writer = &if winner_wrote { &winner } else { &loser }["metadata"]["uid"];
        cluster.patch(
            &secret,
            json!({"metadata": {"annotations": {"trimtab/pod-uid": writer}}}),
        );
        cluster.set_status(&winner, ended(0, "Completed"));
        assert_eq!(
            sandbox.await_phase(&a, phase).contains("two Pods"),
            !winner_wrote
        );
        sandbox.ok(&format!("request {a}"));
    }
}

#[test]
fn a_dry_run_has_its_own_job_and_disturbs_no_real_one() {
    let (sandbox, cluster, a) = applied("");
    let _worker = sandbox.worker();
    let real = cluster.await_pod(&a);
    sandbox.declare(&[resource("a", "spec: {size: 2}")]);
    let mut plan = sandbox.spawn("plan source --run");
    eventually("a second Pod", || cluster.living_pods().len() == 2);
    let dry = cluster
        .living_pods()
        .into_iter()
        .find(|pod| name(pod) != name(&real))
        .unwrap();
    assert_eq!(
        dry["spec"]["initContainers"][0]["env"][0],
        json!({"name": "DRY_RUN", "value": "True"})
    );
    assert_eq!(cluster.input_of(&dry)["data"], json!({"size": 2}));
    cluster.set_status(&dry, ended(2, "Error"));

    assert_eq!(plan.exit_code(), Some(1));
    assert!(plan.log().contains("dry run failed: exit code 2"));
    assert_eq!(cluster.list("jobs").len(), 1);
    assert_eq!(name(&cluster.succeed(&a, Value::Null)), name(&real));
    sandbox.wait(0);
}

#[test]
fn a_dry_runs_job_is_deleted_when_its_plan_is_hung_up_on() {
    let (sandbox, cluster, _) = applied("");
    sandbox.declare(&[resource("a", "spec: {size: 2}")]);
    let mut plan = sandbox.spawn("plan source --run");
    eventually("its Pod", || cluster.living_pods().len() == 1);
    plan.signal(rustix::process::Signal::HUP);
    assert_eq!(plan.exit_code(), Some(1));
    assert!(cluster.list("jobs").is_empty());
}

#[test]
fn a_worker_refuses_to_start_with_a_context_that_is_not_there() {
    let (sandbox, ..) = applied("");
    sandbox
        .exits(1, "worker --jobs absent/jobs")
        .says("context `absent`");
    sandbox
        .exits(2, "worker --jobs test")
        .says("CONTEXT/NAMESPACE");
}

#[test]
fn pods_meet_the_restricted_standard_and_a_cpu_quota_where_the_namespace_asks_for_them() {
    let module = "resources: {requests: {cpu: 100m}, limits: {cpu: 1}}\nsecurity_context: {runAsUser: 1000, fsGroup: 7}";
    for standard in ["baseline", "restricted"] {
        let (sandbox, cluster, a) = applied(module);
        let label = format!(
            "label namespace {} pod-security.kubernetes.io/enforce={standard}",
            cluster.namespace
        );
        cluster.kubectl(&sandbox, &label);
        cluster.kubectl(
            &sandbox,
            "create quota cpu --hard=requests.cpu=1,limits.cpu=1",
        );
        let _worker = sandbox.spawn("worker --job-start-timeout 60s");
        let pod = &cluster.await_pod(&a)["spec"];
        let context = &pod["initContainers"][0]["securityContext"];
        assert_eq!(
            (&pod["securityContext"]["fsGroup"], &context["runAsUser"]),
            (&json!(7), &json!(1000))
        );
        assert_eq!(context["runAsNonRoot"] == true, standard == "restricted");
        sandbox.edit("source/module.yaml", "runAsUser", "runAsUsr");
        sandbox
            .exits(1, "validate source")
            .says("did you mean `runAsUser`?");
    }
}
