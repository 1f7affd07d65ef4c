//! One worker is frozen at a step of a Job's life. Another ends that run and starts the next. Then the
//! first thaws, with its call still to land, and must do no harm.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::process::Signal;
use serde_json::json;

use crate::jobs::IMAGE_MODULE;
use crate::support::cluster::{Cluster, name};
use crate::support::cluster_proxy::ClusterProxy;
use crate::support::{Sandbox, Setup, eventually, path, resource};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// An earlier run has left its Job.
    MakingWay,
    Starting,
    /// The Pod has succeeded.
    Ending,
}

/// A dry run changes nothing, so it is no step of a Job's life.
fn is_call(call: &str, method: &str, part: &str) -> bool {
    call.starts_with(method) && call.contains(part) && !call.contains("dryRun")
}

/// Freezes at the first call in `stage` with that method whose route holds `part`: before it is sent, or
/// with `is_answered` once it has landed.
fn frozen_at(stage: Stage, method: &'static str, part: &'static str, is_answered: bool) {
    let mut sandbox = Sandbox::new(Setup::RabbitMq);
    let (cluster, a) = (Cluster::new(&mut sandbox), path("a"));
    sandbox.write("source/module.yaml", IMAGE_MODULE);
    sandbox.declare(&[resource("a", "spec: {generation: 1}")]);
    cluster.write_outputs(&a, json!({"from": "an earlier run"}));
    if stage == Stage::MakingWay {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "test.invalid/old"}]});
        let metadata = json!({"name": trimtab_schemas::job::native_job_name(&a.parse().unwrap()), "annotations": {"trimtab/run-id": "earlier"}});
        cluster.create(
            "jobs",
            json!({"metadata": metadata, "spec": {"suspend": true, "template": {"spec": pod}}}),
        );
    }

    let (is_armed, caught, thawed) = (
        Arc::new(AtomicBool::new(stage != Stage::Ending)),
        Arc::new(OnceLock::new()),
        Arc::new(OnceLock::new()),
    );
    let shared = (is_armed.clone(), caught.clone(), thawed.clone());
    let slow = ClusterProxy::start(move |(call, status)| {
        let (is_armed, caught, thawed) = &shared;
        if is_call(call, method, part)
            && status.is_some() == is_answered
            && is_armed.swap(false, SeqCst)
        {
            caught.set(()).unwrap();
            thawed.wait();
        }
        true
    });
    slow.add_context(&mut sandbox, "test");
    let mut frozen = sandbox.worker();
    sandbox.ok("apply source");
    let first_outputs = json!({"from": "run 1"});
    if stage == Stage::Ending {
        cluster.await_pod(&a);
        is_armed.store(true, SeqCst);
        cluster.succeed(&a, first_outputs.clone());
    }
    eventually("the call", || caught.get().is_some());
    frozen.signal(Signal::STOP);

    let quick = ClusterProxy::start(|_| true);
    quick.add_context(&mut sandbox, "test");
    let _other = sandbox.worker();
    if stage != Stage::Ending {
        cluster.succeed(&a, first_outputs.clone());
    }
    sandbox.wait(0);
    sandbox.declare(&[resource("a", "spec: {generation: 2}")]);
    sandbox.ok("apply source");
    let second = cluster.await_pod(&a);
    cluster.write_outputs(&a, json!({"from": "run 2"}));

    let landed = || {
        slow.calls
            .lock()
            .unwrap()
            .iter()
            .filter(|(call, _)| is_call(call, method, part))
            .count()
    };
    let before = landed();
    thawed.set(()).unwrap();
    eventually("the late call", || is_answered || landed() > before);
    frozen.signal(Signal::CONT);
    assert_eq!(frozen.terminate(), Some(0));

    assert_eq!(
        sandbox.json(&format!("outputs {a} --show-secrets")),
        first_outputs
    );
    assert_eq!(cluster.input_of(&second)["data"], json!({"generation": 2}));
    assert_eq!(name(&cluster.succeed(&a, json!(null))), name(&second));
    sandbox.wait(0);
    assert_eq!(
        sandbox.json(&format!("outputs {a} --show-secrets")),
        json!({"from": "run 2"})
    );
    assert_eq!(
        sandbox.column(&format!("history {a}"), "result"),
        ["succeeded", "succeeded"]
    );
    let calls = [&slow, &quick]
        .map(|proxy| proxy.calls.lock().unwrap().clone())
        .concat();
    assert_eq!(
        calls
            .iter()
            .filter(|(call, status)| call.starts_with("PATCH") && *status == 200)
            .count(),
        2,
        "Jobs started"
    );
}

macro_rules! frozen {
    ($($test:ident: $stage:ident, $method:literal, $part:literal, $is_answered:literal;)+) => {$(
        #[test]
        fn $test() {
            frozen_at(Stage::$stage, $method, $part, $is_answered);
        }
    )+};
}

frozen! {
    before_looking_for_its_job: Starting, "GET", "/jobs/", false;
    before_deleting_an_earlier_job: MakingWay, "DELETE", "/jobs/", false;
    before_creating_its_job: Starting, "POST", "/jobs", false;
    after_creating_its_job: Starting, "POST", "/jobs", true;
    before_looking_for_old_outputs: Starting, "GET", "/secrets/external", false;
    before_deleting_old_outputs: Starting, "DELETE", "/secrets/external", false;
    before_committing_the_uid: Starting, "DELETE", "/secrets/external", true;
    before_unsuspending: Starting, "PATCH", "/jobs/", false;
    after_unsuspending: Starting, "PATCH", "/jobs/", true;
    before_reading_the_outputs: Ending, "GET", "/secrets/external", false;
    before_deleting_its_job: Ending, "DELETE", "/jobs/", false;
    before_deleting_its_outputs: Ending, "DELETE", "/secrets/external", false;
}

#[test]
fn a_job_created_late_never_runs_and_the_next_run_clears_it_away() {
    let mut sandbox = Sandbox::new(Setup::RabbitMq);
    let (cluster, a) = (Cluster::new(&mut sandbox), path("a"));
    sandbox.write("source/module.yaml", IMAGE_MODULE);
    sandbox.declare(&[resource("a", "")]);
    let (caught, thawed) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::new()));
    let (shared, direct) = (
        (caught.clone(), thawed.clone()),
        sandbox.env["KUBECONFIG"].clone(),
    );
    let slow = ClusterProxy::start(move |(call, _)| {
        if is_call(call, "POST", "/jobs") && shared.0.set(()).is_ok() {
            shared.1.wait();
        }
        true
    });
    slow.add_context(&mut sandbox, "test");
    let mut frozen = sandbox.worker();
    sandbox.ok("apply source");
    eventually("the call", || caught.get().is_some());
    frozen.signal(Signal::STOP);
    sandbox.set("KUBECONFIG", direct);
    let _other = sandbox.worker();
    cluster.succeed(&a, json!(null));
    sandbox.wait(0);

    thawed.set(()).unwrap();
    eventually("the late Job", || cluster.list("jobs").len() == 1);
    frozen.signal(Signal::CONT);
    assert_eq!(frozen.terminate(), Some(0));
    let late = cluster.list("jobs").remove(0);
    assert_eq!(
        (&late["spec"]["suspend"], cluster.living_pods().len()),
        (&json!(true), 0)
    );

    sandbox.ok(&format!("request {a}"));
    assert_ne!(
        cluster.succeed(&a, json!(null))["metadata"]["ownerReferences"][0]["uid"],
        late["metadata"]["uid"]
    );
    sandbox.wait(0);
}
