//! The chart's objects and permissions. No Pod of it runs, since the control plane has no kubelet.

use reqwest::Method;
use serde_json::{Value, json};

use super::release::{Release, expanded, helm, variables};
use super::{fails, file, succeeds};
use crate::jobs::IMAGE_MODULE;
use crate::support::cluster::{Cluster, ended, name};
use crate::support::{Sandbox, eventually, path, resource};

/// `what` is a verb and a resource of the core group.
fn may(account: (&Cluster, &str), what: (&str, &str), place: &Cluster) -> bool {
    let user = format!(
        "system:serviceaccount:{}:{}",
        account.0.namespace, account.1
    );
    let attributes = json!({"namespace": place.namespace, "verb": what.0, "resource": what.1});
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    place.call(
        Method::POST,
        "/apis/authorization.k8s.io/v1/subjectaccessreviews",
        review,
    )["status"]["allowed"]
        == true
}

#[test]
fn every_part_installs_under_the_restricted_standard_and_values_stay_text() {
    let mut sandbox = Sandbox::local();
    let odd = "a: \"b\" $(HOME) $$ {{ c }} #d\n- e";
    let access = json!({"oidc": {"issuer": "https://id.example.test", "client_id": odd}, "grants": [{"group": odd, "role": "viewer"}]});
    let values = json!({
        "queue": "",
        "queueSecret": "0123",
        "env": {"ODD": odd, "TRIMTAB_LOG": "info"},
        "publicUrl": "https://trimtab.example.test",
        "worker": {"env": {"TRIMTAB_LOG": "debug"}, "notifySecret": "notify"},
        "producer": {"repository": odd, "ref": "1.10", "args": [odd], "credentialsSecret": "git", "webhookSecret": "hook", "reapplySeconds": 1_000_000},
        "page": {"tokenSecret": "true", "access": access, "oidcSecret": "oidc", "hosts": ["trimtab.example.test"], "ingress": {"enabled": true, "tlsSecret": "tls"}},
    });
    let release = Release::install(&mut sandbox, values);
    // A Pod that the standard refuses is never made.
    eventually("two workers, a producer and a page", || {
        release.own.list("pods").len() == 4
    });
    let budget = || {
        release.own.kubectl(
            &sandbox,
            "get pdb trimtab-worker -o jsonpath={.status.expectedPods}",
        )
    };
    eventually("a budget over the workers", || budget() == "2");

    let [worker, producer, page] =
        ["worker", "producer", "page"].map(|part| release.container(part));
    assert_eq!(
        [&worker, &producer].map(|part| variables(part)["TRIMTAB_LOG"].clone()),
        ["debug", "info"]
    );
    let file = &release.own.get("configmaps/trimtab-page")["data"]["access.json"];
    assert_eq!(file.as_str().unwrap().parse::<Value>().unwrap(), access);
    let arguments = Vec::from_iter(producer["args"].as_array().unwrap().iter().map(expanded));
    assert_eq!(
        [
            &variables(&producer)["ODD"],
            &arguments[1],
            arguments.last().unwrap()
        ],
        [odd; 3]
    );
    assert_eq!([&arguments[3], &arguments[11]], ["1.10", "1000000s"]);
    let webhooks = release.own.get("services/trimtab-producer");
    assert_eq!(webhooks["spec"]["publishNotReadyAddresses"], true);
    assert!(
        variables(&page)["TRIMTAB_ALLOWED_HOSTS"].starts_with("trimtab.example.test,localhost,")
    );
    let from_secrets = page["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|entry| entry.pointer("/valueFrom/secretKeyRef"));
    assert_eq!(
        Value::from_iter(from_secrets.cloned()),
        json!([{"name": "true", "key": "token"}, {"name": "oidc", "key": "secret"}, {"name": "0123", "key": "url"}])
    );
}

#[test]
fn a_worker_with_only_the_charts_service_account_runs_jobs_to_their_end() {
    let mut sandbox = Sandbox::local();
    let release = Release::install(&mut sandbox, json!({}));
    release.lend_worker_identity(&mut sandbox);
    let (jobs, module) = (
        &release.jobs,
        format!("{IMAGE_MODULE}retry: {{attempts: 1}}\n"),
    );
    sandbox.write("source/module.yaml", &module);
    sandbox.declare(&[resource("fails", ""), resource("works", "")]);
    sandbox.ok("apply source");
    // With no sweep, only the watch can tell it of a Job's end.
    let worker = sandbox.spawn("worker --sweep-interval 1h --listen 127.0.0.1:0");
    let pod = jobs.succeed(&path("works"), json!({"host": "db.example.test"}));
    assert_eq!(
        pod["spec"]["containers"][0]["image"],
        "test.invalid/tools:1"
    );
    jobs.set_status(&jobs.await_pod(&path("fails")), ended(3, "Error"));
    sandbox.wait(1).says("exit code 3");
    let outputs = sandbox.json(&format!("outputs {} --show-secrets", path("works")));
    assert_eq!(outputs, json!({"host": "db.example.test"}));
    eventually("no leftovers", || {
        ["jobs", "pods", "secrets"]
            .iter()
            .all(|kind| jobs.list(kind).is_empty())
    });

    for probe in ["livenessProbe", "readinessProbe"] {
        let route = release.container("worker")[probe]["httpGet"]["path"].take();
        assert_eq!(
            reqwest::blocking::get(worker.url() + route.as_str().unwrap())
                .unwrap()
                .status(),
            200
        );
    }
    // A log that it may not read is only a warning.
    assert!(
        !worker.log().to_lowercase().contains("forbidden"),
        "{}",
        worker.log()
    );
    drop(worker);

    // This cause is in an event.
    sandbox.write(
        "source/module.yaml",
        &format!("{module}service_account: absent"),
    );
    sandbox.ok("apply source");
    sandbox.ok(&format!("request {}", path("fails")));
    let _impatient = sandbox.spawn("worker --job-start-timeout 2s");
    sandbox.wait(1).says(r#"serviceaccount "absent" not found"#);
}

#[test]
fn no_service_account_may_do_more_than_its_part() {
    let mut sandbox = Sandbox::local();
    let values = json!({"jobs": {"serviceAccounts": ["modules"]}, "producer": {"repository": "r"}, "page": {"tokenSecret": "t"}});
    let Release { own, jobs } = &Release::install(&mut sandbox, values);
    assert_eq!(name(&jobs.get("serviceaccounts/modules")), "modules");
    let allowed = |account, place| {
        let verbs = ["get", "list", "create", "update", "delete"];
        Vec::from_iter(
            verbs
                .into_iter()
                .filter(|verb| may(account, (verb, "secrets"), place)),
        )
    };
    eventually("the worker's role", || {
        allowed((own, "trimtab-worker"), jobs) == ["get", "create", "delete"]
    });
    eventually("the modules' role", || {
        allowed((jobs, "modules"), jobs) == ["create", "update"]
    });
    let with_none = [
        ((own, "trimtab-worker"), own),
        ((own, "trimtab-producer"), jobs),
        ((own, "trimtab-page"), jobs),
        ((jobs, "modules"), own),
        ((jobs, "default"), jobs),
    ];
    for (account, place) in with_none {
        assert_eq!(allowed(account, place), [""; 0], "{}", account.1);
    }
}

#[test]
fn keda_scales_on_either_queue_and_the_operator_gets_the_alerts() {
    let sandbox = Sandbox::local();
    let has = |values: Value, lines: &[&str]| {
        let rules = format!("monitoring.rules={}", file("monitoring/alerts.yaml"));
        let text = succeeds(helm(&sandbox, "template", &values).args(["--set-file", &rules]));
        lines
            .iter()
            .for_each(|line| assert!(text.contains(line), "no {line} in:\n{text}"));
        text
    };
    let sqs = json!({"keda": {"enabled": true, "sqs": {"queueURL": "https://sqs.example.test/1/q", "region": "eu-west-1"}}});
    let text = has(
        sqs,
        &[
            "type: aws-sqs-queue",
            r#"queueLength: "50""#,
            "provider: aws",
        ],
    );
    assert!(
        !text.contains(" replicas:"),
        "an upgrade would undo the scaling"
    );
    has(
        json!({"queue": "", "queueSecret": "broker", "keda": {"enabled": true, "rabbitmq": {"queueName": "q"}}}),
        &[
            "type: rabbitmq",
            r#"queueName: "q""#,
            r#"{parameter: host, name: "broker", key: url}"#,
        ],
    );
    has(
        json!({"store": "", "storeSecret": "db", "queue": "", "queueSecret": "db", "keda": {"enabled": true, "postgres": {"schema": "trimtab"}}}),
        &[
            "type: postgresql",
            r#"{name: TRIMTAB_STORE, valueFrom: {secretKeyRef: {"key":"url","name":"db"}}}"#,
        ],
    );
    has(
        json!({"monitoring": {"podMonitor": true}}),
        &["kind: PodMonitor", "{{ $value }} resources are parked."],
    );
}

#[test]
fn values_that_could_not_work_are_refused() {
    let sandbox = Sandbox::local();
    let cases = [
        (json!({"secrets": "file://secrets.json"}), "^vault://"),
        (json!({"store": "sqlite://state.db"}), "dynamodb://"),
        (
            json!({"storeSecret": "db"}),
            "set either store or storeSecret",
        ),
        (json!({"queue": ""}), "set either queue or queueSecret"),
        (
            json!({"queueSecret": "broker"}),
            "set either queue or queueSecret",
        ),
        (
            json!({"jobs": {"namespace": "own"}}),
            "must not be the release's own",
        ),
        (
            json!({"keda": {"enabled": true}}),
            "KEDA needs keda.sqs.queueURL",
        ),
        (json!({"keda": {"minReplicas": 0}}), "minReplicas"),
        (
            json!({"page": {"ingress": {"enabled": true}}}),
            "needs page.hosts, and page.access or page.tokenSecret",
        ),
        (json!({"worker": {"replica": 3}}), "replica"),
    ];
    for (values, cause) in cases {
        let said = fails(helm(&sandbox, "template", &values).args(["--namespace", "own"]));
        assert!(said.contains(cause), "{values}: {said}");
    }
}
