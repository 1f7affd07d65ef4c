//! An object that moves from one resource to another is handed over, and never deleted.

use serde_json::{Value, json};

use super::volumes::claim;
use super::{config, setup, workload};
use crate::support::cluster::Cluster;
use crate::support::{Sandbox, Setup};

const GIVER: &str = "kubernetes/test/manifests/giver";
const RECEIVER: &str = "kubernetes/test/manifests/receiver";
const PRUNE: &str = "prune: {max: 1}";
const MOVED: [&str; 3] = [
    "configmaps/moved",
    "persistentvolumeclaims/data",
    "deployments/app",
];

struct Estate {
    sandbox: Sandbox,
    cluster: Cluster,
    uids: Vec<Value>,
}

fn moved() -> Vec<Value> {
    vec![
        config("moved", json!({"a": "1"})),
        claim("data"),
        workload("Deployment", "a", json!({})),
    ]
}

impl Estate {
    /// The giver has applied the objects that are to move.
    fn new(more: &str) -> Self {
        Self::in_sandbox(setup(), more)
    }

    fn in_sandbox((sandbox, cluster): (Sandbox, Cluster), more: &str) -> Self {
        let mut estate = Self {
            sandbox,
            cluster,
            uids: Vec::new(),
        };
        estate.declare(GIVER, more, &moved());
        estate.sandbox.up(0);
        estate.uids = MOVED
            .map(|what| estate.cluster.get(what)["metadata"]["uid"].clone())
            .into();
        estate
    }

    /// Declares `objects`, and a ConfigMap that has the resource's name.
    fn declare(&self, path: &str, more: &str, objects: &[Value]) {
        self.declare_in("source", path, more, objects);
    }

    fn declare_in(&self, source: &str, path: &str, more: &str, objects: &[Value]) {
        let (name, namespace) = (path.rsplit('/').next().unwrap(), &self.cluster.namespace);
        let kinds = "[ConfigMap, Secret, PersistentVolumeClaim, Deployment, Namespace]";
        let spec =
            format!("namespace: {namespace}\n  files: [./{name}]\n  kinds: {kinds}\n  {more}");
        self.sandbox.write(
            &format!("{source}/{name}.yaml"),
            &format!("kind: Resource\npath: {path}\nspec:\n  {spec}\n"),
        );
        let own = config(name, json!({}));
        let text: String = objects
            .iter()
            .chain([&own])
            .map(|object| format!("{object}\n---\n"))
            .collect();
        self.sandbox
            .write(&format!("{source}/{name}/objects.yaml"), &text);
    }

    fn declare_move(&self, more: &str) {
        self.declare(GIVER, more, &[]);
        self.declare(RECEIVER, more, &moved());
    }

    /// Stores one resource's change alone, as does an apply that dies before its next transaction, and runs it.
    #[track_caller]
    fn run_only(&self, path: &str) {
        let _worker = self.sandbox.worker();
        self.sandbox
            .ok(&format!("apply source --only {path} --wait --timeout 120s"));
    }

    fn owner(&self, what: &str) -> Value {
        self.cluster.get(what)["metadata"]["annotations"]["trimtab/path"].clone()
    }

    /// The objects are the first ones, none is being deleted, and the Deployment has not rolled.
    #[track_caller]
    fn assert_marked(&self, owner: &str) {
        for (what, uid) in MOVED.iter().zip(&self.uids) {
            let metadata = &self.cluster.get(what)["metadata"];
            assert_eq!(
                (&metadata["uid"], &metadata["deletionTimestamp"]),
                (uid, &Value::Null),
                "{what}"
            );
            assert_eq!(self.owner(what), owner, "{what}");
        }
        assert_eq!(self.cluster.list("replicasets").len(), 1);
    }
}

#[test]
fn a_move_is_planned_and_made_without_a_deletion_and_the_receiver_then_prunes() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    let cluster = Cluster::new(&mut sandbox);
    sandbox.write(
        "source/module.yaml",
        "kind: Account\nname: kubernetes/test\nconnection: {context: test}",
    );
    let estate = Estate::in_sandbox((sandbox, cluster), PRUNE);
    estate.declare_move(PRUNE);
    let plan = estate.sandbox.ok("plan source --run");
    plan.says(&format!(
        "PersistentVolumeClaim data would be handed over to {RECEIVER}"
    ));
    assert!(!plan.out.contains("would be deleted"), "{}", plan.out);
    estate.assert_marked(GIVER);
    estate.sandbox.up(0);
    estate.assert_marked(RECEIVER);

    estate.declare(RECEIVER, PRUNE, &moved()[1..]);
    estate.sandbox.up(0);
    assert!(estate.cluster.get("configmaps/moved").is_null());
}

#[test]
fn either_side_may_be_stored_and_run_first_with_pruning_on_or_off() {
    for (first, more) in [
        (GIVER, PRUNE),
        (GIVER, ""),
        (RECEIVER, PRUNE),
        (RECEIVER, ""),
    ] {
        let estate = Estate::new(more);
        estate.declare_move(more);
        estate.run_only(first);
        // The giver's stored declaration may still be the old one, and must not take the objects back.
        let worker = estate.sandbox.worker();
        estate.sandbox.ok("request **");
        estate.sandbox.wait(0);
        drop(worker);
        estate.assert_marked(&if first == GIVER {
            format!("offered to {RECEIVER}")
        } else {
            RECEIVER.into()
        });
        estate.sandbox.up(0);
        estate.assert_marked(RECEIVER);
    }
}

#[test]
fn a_paused_receiver_gets_the_objects_of_a_giver_that_was_deleted_with_its_files() {
    let estate = Estate::new("");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": estate.cluster.namespace}});
    let objects = [moved(), vec![namespace]].concat();
    estate.declare(GIVER, "", &objects);
    estate.declare(RECEIVER, "", &[]);
    estate.sandbox.up(0);
    estate
        .sandbox
        .ok(&format!("pause {RECEIVER} --reason freeze"));

    estate.declare(RECEIVER, "", &objects);
    estate
        .sandbox
        .edit("source/giver.yaml", "spec:", "delete: true\nspec:");
    std::fs::remove_dir_all(estate.sandbox.file("source/giver")).unwrap();
    let _worker = estate.sandbox.worker();
    estate.sandbox.ok("apply source");
    crate::support::eventually("the giver's end", || {
        estate.sandbox.column("status", "path") == [RECEIVER]
    });
    assert!(estate.cluster.get("configmaps/giver").is_null());
    estate.assert_marked(&format!("offered to {RECEIVER}"));

    estate.sandbox.ok(&format!("resume {RECEIVER}"));
    estate.sandbox.wait(0);
    estate.assert_marked(RECEIVER);
}

#[test]
fn a_move_that_is_reverted_before_its_receiver_exists_gives_the_objects_back() {
    let estate = Estate::new(PRUNE);
    estate.declare_move(PRUNE);
    estate.run_only(GIVER);
    std::fs::remove_file(estate.sandbox.file("source/receiver.yaml")).unwrap();
    std::fs::remove_dir_all(estate.sandbox.file("source/receiver")).unwrap();
    estate.declare(GIVER, PRUNE, &moved());
    estate.sandbox.up(0);
    estate.assert_marked(GIVER);
}

#[test]
fn nothing_is_pruned_while_an_error_may_hide_its_receiver_and_mending_that_is_enough() {
    for broken in ["source/receiver/more.yaml", "source/more.yaml"] {
        let estate = Estate::new("prune: {max: 5}");
        estate.declare(GIVER, "prune: {max: 5}", &moved()[1..]);
        estate.declare(RECEIVER, "", &moved()[..1]);
        let declaration = estate.sandbox.read("source/receiver.yaml");
        if broken == "source/more.yaml" {
            // The receiver's very declaration is in the file that cannot be read.
            estate.sandbox.write("source/receiver.yaml", "");
        }
        estate
            .sandbox
            .write(broken, &format!("{declaration}a:\n\tb: c"));
        estate
            .sandbox
            .up(1)
            .says("it needs approval to prune ConfigMap moved: it may have moved to");
        estate.assert_marked(GIVER);

        std::fs::remove_file(estate.sandbox.file(broken)).unwrap();
        estate.sandbox.write("source/receiver.yaml", &declaration);
        estate.sandbox.up(0);
        assert_eq!(
            estate.cluster.get(MOVED[0])["metadata"]["uid"],
            estate.uids[0]
        );
        assert_eq!(estate.owner(MOVED[0]), RECEIVER);
    }
}

#[test]
fn an_object_that_both_declare_is_an_error_and_moves_between_sources_once_one_lets_go() {
    let estate = Estate::new(PRUNE);
    estate.declare(RECEIVER, "", &moved());
    estate
        .sandbox
        .exits(1, "apply source")
        .says("both write ConfigMap");
    std::fs::remove_file(estate.sandbox.file("source/receiver.yaml")).unwrap();
    std::fs::remove_dir_all(estate.sandbox.file("source/receiver")).unwrap();

    let settings = format!(
        "{}\n---\nkind: Source\nname: other",
        estate.sandbox.read("source/module.yaml")
    );
    estate.sandbox.write("other/module.yaml", &settings);
    estate.declare_in("other", RECEIVER, "", &moved());
    let _worker = estate.sandbox.worker();
    estate
        .sandbox
        .exits(1, "apply other --wait")
        .says(&format!("is managed by {GIVER}"));
    estate.assert_marked(GIVER);

    estate.declare(GIVER, PRUNE, &[]);
    estate.sandbox.ok("apply source --wait --timeout 120s");
    estate.sandbox.wait(0);
    estate.assert_marked(RECEIVER);
}

#[test]
fn an_orphans_objects_go_to_the_resource_that_declares_them_now() {
    let estate = Estate::new(PRUNE);
    std::fs::remove_file(estate.sandbox.file("source/giver.yaml")).unwrap();
    std::fs::remove_dir_all(estate.sandbox.file("source/giver")).unwrap();
    estate.declare(RECEIVER, "", &moved());
    estate.run_only(RECEIVER);
    estate.assert_marked(RECEIVER);
}

#[test]
fn another_account_receives_an_object_only_if_it_leads_to_the_same_cluster() {
    let estate = Estate::new(PRUNE);
    let accounts = "kind: Account\nname: kubernetes/alias\nconnection: {via: kubernetes/test}\n---\n\
                    kind: Account\nname: kubernetes/far\nconnection: {context: far}";
    estate.sandbox.write("source/accounts.yaml", accounts);
    estate.declare(GIVER, PRUNE, &moved()[2..]);
    estate.declare("kubernetes/far/manifests/twin", "", &moved()[..1]);
    estate.declare("kubernetes/alias/manifests/receiver", "", &moved()[1..2]);
    estate.run_only(GIVER);
    assert!(estate.cluster.get(MOVED[0]).is_null());
    assert_eq!(
        estate.owner(MOVED[1]),
        "offered to kubernetes/alias/manifests/receiver"
    );
}

#[test]
fn a_workload_may_go_on_reading_what_has_moved() {
    let estate = Estate::new(PRUNE);
    let reader = workload(
        "Deployment",
        "a",
        json!({"envFrom": [{"configMapRef": {"name": "moved"}}]}),
    );
    estate.declare(GIVER, PRUNE, &[claim("data"), reader]);
    estate.declare(RECEIVER, "", &moved()[..1]);
    estate.sandbox.up(0);
    assert_eq!(estate.owner(MOVED[0]), RECEIVER);
}

#[test]
fn a_secret_moves_out_of_a_secret_resource_that_is_deleted() {
    let estate = Estate::new("");
    let (path, namespace) = ("kubernetes/test/secret/login", &estate.cluster.namespace);
    let spec = format!("{{namespace: {namespace}, name: login, data: {{old: a}}}}");
    estate.sandbox.write(
        "source/login.yaml",
        &format!("kind: Resource\npath: {path}\nspec: {spec}"),
    );
    estate.sandbox.up(0);
    let uid = estate.cluster.get("secrets/login")["metadata"]["uid"].clone();

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"new": "b"}});
    estate.declare(RECEIVER, "", &[secret]);
    estate
        .sandbox
        .edit("source/login.yaml", "spec:", "delete: true\nspec:");
    estate.run_only(path);
    estate.sandbox.up(0);
    assert_eq!(estate.cluster.get("secrets/login")["metadata"]["uid"], uid);
    assert_eq!(estate.cluster.secret("login"), json!({"new": "b"}));
}

#[test]
fn the_receivers_plan_hides_a_secret_that_the_giver_wrote() {
    let estate = Estate::new("");
    estate.sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "the-marker"}}"#,
    );
    estate.declare(
        GIVER,
        "",
        &[config(
            "moved",
            json!({"p": {"$secret": "team", "field": "password"}}),
        )],
    );
    estate.sandbox.up(0);
    estate.declare_move("");
    assert!(
        !estate
            .sandbox
            .ok("plan source --run")
            .says("- data.p: (hidden)")
            .out
            .contains("marker")
    );
}

#[test]
fn a_renamed_resource_keeps_its_objects_and_its_inventory() {
    let estate = Estate::new(PRUNE);
    estate.sandbox.edit(
        "source/giver.yaml",
        GIVER,
        &format!("{RECEIVER}\nmoved_from: {GIVER}"),
    );
    estate.sandbox.up(0).says("1 moved");
    estate.assert_marked(RECEIVER);

    let objects = estate.sandbox.read("source/giver/objects.yaml");
    estate.sandbox.write(
        "source/giver/objects.yaml",
        objects.split_once("---\n").unwrap().1,
    );
    estate.sandbox.up(0);
    assert!(estate.cluster.get("configmaps/moved").is_null());
}
