//! `ocm/*/machine-pools/*`, against a stand-in for OCM.

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::ocm::Ocm;

const PATH: &str = "ocm/test/machine-pools/a";

pub(crate) fn with_cluster(kind: &str, pools: Value) -> (Sandbox, Ocm, String) {
    let sandbox = Sandbox::local();
    let ocm = Ocm::start(&sandbox, "");
    ocm.add_cluster("a", kind, "prefix");
    let route = format!(
        "clusters/a-id/{}",
        if kind == "hosted" {
            "node_pools"
        } else {
            "machine_pools"
        }
    );
    ocm.state()
        .lists
        .insert(route.clone(), pools.as_array().unwrap().clone());
    (sandbox, ocm, route)
}

pub(crate) fn declare(sandbox: &Sandbox, spec: &str) {
    sandbox.declare(&[format!("kind: Resource\npath: {PATH}\nspec: {{{spec}}}")]);
}

#[test]
fn pools_are_created_updated_and_deleted_and_then_differ_no_more() {
    for (kind, [min, max]) in [
        ("rosa", ["min_replicas", "max_replicas"]),
        ("hosted", ["min_replica", "max_replica"]),
    ] {
        let (sandbox, ocm, route) = with_cluster(kind, json!([{"id": "old"}, {"id": "unlisted"}]));
        let taint = "{key: batch, effect: NoSchedule}";
        let steps = [
            (
                format!(
                    "autoscale: {{min_replicas: 0, max_replicas: 4}}, labels: {{a: b}}, taints: [{taint}], subnet: one"
                ),
                2,
            ),
            ("replicas: 0, labels: {}".to_owned(), 3),
        ];
        for (fields, writes) in &steps {
            declare(
                &sandbox,
                &format!(
                    "pools: [{{id: old, delete: true}}, {{id: new, instance_type: m6i, {fields}}}]"
                ),
            );
            let before = ocm.writes();
            sandbox
                .ok("plan source --run")
                .says("pool new")
                .says("pool unlisted is not listed, and is kept");
            assert_eq!(ocm.writes(), before);
            sandbox.up(0);
            sandbox.ok("request **");
            sandbox.up(0);
            assert_eq!(ocm.writes().len(), *writes, "{kind}: {fields}");
        }
        assert_eq!(
            ocm.writes(),
            [
                format!("POST {route}"),
                format!("DELETE {route}/old"),
                format!("PATCH {route}/new")
            ]
        );
        let state = ocm.state();
        assert_eq!(state.writes[0].1["autoscaling"], json!({min: 0, max: 4}));
        let pool = &state.lists[&route][1];
        assert_eq!(
            json!([
                pool["replicas"],
                pool["autoscaling"],
                pool["labels"],
                pool["taints"]
            ]),
            json!([0, null, null, null])
        );
    }
}

#[test]
fn an_immutable_field_is_warned_of_and_parks_while_other_pools_go_ahead() {
    let (sandbox, ocm, route) = with_cluster("osd", json!([]));
    declare(
        &sandbox,
        "pools: [{id: worker, instance_type: m6i, replicas: 2}, {id: batch, instance_type: c6i, replicas: 1}]",
    );
    sandbox.up(0);
    declare(
        &sandbox,
        "pools: [{id: worker, instance_type: m7i, replicas: 3}, {id: batch, instance_type: c6i, replicas: 2}]",
    );
    sandbox
        .ok("plan source")
        .says("the instance_type of pool `worker` cannot change");
    sandbox.up(1).says(r#"parked ocm/test/machine-pools/a: the instance_type of pool worker is "m6i" and cannot change to "m7i""#);
    declare(&sandbox, "pools: [{id: worker, delete: true}]");
    sandbox
        .up(1)
        .says("pool worker of an OSD cluster cannot be deleted");
    assert_eq!(ocm.writes()[2..], [format!("PATCH {route}/batch")]);
}

#[test]
fn pruning_reads_every_page_and_deleted_pools_count_towards_the_guard() {
    let pools =
        (0..101).map(|n| json!({"id": format!("p{n}"), "instance_type": "m6i", "replicas": 1}));
    let (sandbox, ocm, route) = with_cluster("rosa", pools.collect());
    declare(
        &sandbox,
        "pools: [{id: p0, delete: true}, {id: p1, delete: true}]",
    );
    sandbox
        .exits(1, "apply source --max-deletes 1")
        .says("would delete 2");
    sandbox.exits(1, "plan source --fail-on delete");

    declare(
        &sandbox,
        "prune: true, pools: [{id: p100, instance_type: m6i, replicas: 1}]",
    );
    sandbox.up(0);
    assert_eq!(ocm.state().lists[&route].len(), 1);
    assert!(!ocm.writes().concat().contains("POST"));
}

#[test]
fn a_bad_pool_is_invalid_and_wrong_credentials_give_the_reason() {
    let (sandbox, _ocm, _) = with_cluster("rosa", json!([]));
    for (pools, error) in [
        ("", "it would leave no pools"),
        ("{id: a, replicas: 1}", "pool `a` needs an `instance_type`"),
        (
            "{id: a, instance_type: m, replicas: 1, autoscale: {min_replicas: 1, max_replicas: 2}}",
            "not both",
        ),
        (
            "{id: a, instance_type: m, autoscale: {min_replicas: 3, max_replicas: 2}}",
            "min_replicas above max_replicas",
        ),
        (
            "{id: a, delete: true}, {id: a, delete: true}",
            "listed twice",
        ),
    ] {
        declare(&sandbox, &format!("pools: [{pools}]"));
        sandbox.exits(1, "validate source").says(error);
    }
    declare(&sandbox, "pools: [{id: a, instance_type: m, replicas: 1}]");
    sandbox.edit(".trimtab/secrets.json", "client-secret", "wrong");
    sandbox
        .exits(1, "plan source --run")
        .says("OCM: log in: 401 Unauthorized: Invalid client secret");
}
