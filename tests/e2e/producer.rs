//! What `plan` and `apply` do, and refuse to do.

mod checkouts;
mod scripts;

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, after, path, resource};

fn applied(resources: &[String]) -> Sandbox {
    let sandbox = Sandbox::local();
    sandbox.declare(resources);
    sandbox.up(0);
    sandbox
}

#[test]
fn validate_render_and_plan_leave_nothing_behind() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[
        resource("db", "spec: {b: 1.0, a: é}"),
        resource("replica", &after("db")),
    ]);
    sandbox.ok("validate source").says("2 resources valid");
    let rendered = &sandbox.json("render source **/db")[0];
    let data = r#"{"a": "\u00e9", "b": 1.0}"#;
    assert!(
        rendered["input"]
            .as_str()
            .unwrap()
            .starts_with(&format!(r#"{{"data": {data}, "provision": "#))
    );
    assert_eq!(
        rendered["resource_hash"],
        trimtab_schemas::canonical::sha256_hex(data.as_bytes())
    );
    assert_eq!(
        (&rendered["action"], &rendered["linked"]),
        (&json!("Apply"), &json!([path("replica")]))
    );
    assert_eq!(sandbox.column("plan source", "change"), ["create"; 2]);
    assert!(!sandbox.file(".trimtab").exists());
}

#[test]
fn plan_shows_each_kind_of_change_field_by_field() {
    let sandbox = applied(
        &["same", "edited", "deleted", "dropped"]
            .map(|name| resource(name, "spec: {size: 1, old: x}")),
    );
    let rest = [
        ("same", "spec: {old: x, size: 1}"),
        ("edited", "spec: {size: 2}"),
        ("deleted", "delete: true"),
        ("new", ""),
    ];
    sandbox.declare(&rest.map(|(name, rest)| resource(name, rest)));
    let fields =
        json!([{"field": "spec.old", "old": "x"}, {"field": "spec.size", "old": 1, "new": 2}]);
    let rows = [
        ("deleted", "delete", json!([])),
        ("edited", "update", fields),
        ("new", "create", json!([])),
        ("dropped", "orphan", json!([])),
    ];
    assert_eq!(
        sandbox.json("plan source"),
        json!(rows.map(
            |(name, change, fields)| json!({"path": path(name), "change": change, "fields": fields})
        ))
    );
    sandbox.exits(1, "plan source --fail-on orphan,delete");
    sandbox
        .ok("plan source --fail-on orphan,delete --only **/edited")
        .says("~ spec.size: 1 → 2");
    assert_eq!(sandbox.column("status", "generation"), [1; 4]);
}

#[test]
fn plan_run_dry_runs_only_what_changed_and_records_nothing() {
    let sandbox = applied(&[resource("db", ""), resource("same", "")]);
    sandbox.script("db", r#"echo "dry run is $DRY_RUN""#);
    sandbox.declare(&[resource("db", "spec: {size: 2}"), resource("same", "")]);
    sandbox.ok("plan source --run").says("dry run is True");
    sandbox.switch("fail-db", true);
    sandbox
        .exits(1, "plan source --run")
        .says("dry run failed: exit code 3");
    assert_eq!(sandbox.runs()[2..], ["db Apply 2"; 2]);
    assert_eq!(
        sandbox.column(&format!("history {}", path("db")), "generation"),
        [1]
    );
}

#[test]
fn an_invalid_resource_keeps_its_state_and_stops_only_its_dependants() {
    let declare = |db: &str, size| {
        [
            resource("db", db),
            resource("replica", &format!("{}\nspec: {{n: {size}}}", after("db"))),
            resource("other", &format!("spec: {{n: {size}}}")),
        ]
    };
    let sandbox = applied(&declare("", 1));
    sandbox.declare(&declare("spce: {}", 2));
    sandbox
        .up(1)
        .says("source/resources.yaml:3: unknown field `spce`; did you mean `spec`?");
    assert_eq!(sandbox.runs()[3..], ["other Apply 2"]);
    assert_eq!(sandbox.column("status", "phase"), ["ready"; 3]);
}

#[test]
fn an_account_id_reaches_the_module_with_its_digits_or_not_at_all() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "spec: {account: 012345670123}")]);
    sandbox
        .up(1)
        .says("resources.yaml:3: `012345670123` would be read as 1402433619; quote it");
    assert!(sandbox.runs().is_empty());
    sandbox.declare(&[resource(
        "db",
        r#"spec: {account: "012345670123", other: 098765432109}"#,
    )]);
    sandbox.up(0);
    assert_eq!(
        sandbox.input("db")["data"],
        json!({"account": "012345670123", "other": "098765432109"})
    );
}

#[test]
fn a_missing_empty_or_broken_source_destroys_and_orphans_nothing() {
    let sandbox = applied(&[resource("db", "")]);
    sandbox.write("source/resources.yaml", "kind: Resource\npath: [");
    sandbox.up(1).says("source/resources.yaml:2");
    fs::remove_dir_all(sandbox.file("source")).unwrap();
    sandbox.up(1).says("cannot read it");
    fs::create_dir(sandbox.file("source")).unwrap();
    sandbox.up(1).says("no declarations");
    assert_eq!(
        (sandbox.runs().len(), sandbox.column("status", "phase")),
        (1, vec![json!("ready")])
    );
}

#[test]
fn an_orphan_is_reported_left_alone_and_protects_its_parent() {
    let sandbox = applied(&[resource("db", ""), resource("replica", &after("db"))]);
    sandbox.declare(&[resource("db", "spec: {size: 2}")]);
    sandbox.up(1).says("orphaned test/dev/thing/replica");
    sandbox
        .exits(1, &format!("request {}", path("replica")))
        .says("is orphaned");
    sandbox.declare(&[resource("db", "delete: true")]);
    sandbox
        .up(1)
        .says("cannot be deleted: test/dev/thing/replica");
    sandbox.ok(&format!("forget {} --reason moved", path("replica")));
    sandbox.up(0).says("1 deleted");
    assert_eq!(sandbox.runs()[2..], ["db Apply 2", "db Destroy 3"]);
    let forgotten = &sandbox.json(&format!("history {}", path("replica")))[0];
    assert_eq!(
        [&forgotten["result"], &forgotten["reason"]],
        ["forgotten", "moved"]
    );
}

#[test]
fn above_max_deletes_nothing_at_all_is_written() {
    let names: Vec<String> = (0..11).map(|n| format!("db{n}")).collect();
    let declare = |rest| {
        names
            .iter()
            .map(|name| resource(name, rest))
            .collect::<Vec<_>>()
    };
    let sandbox = applied(&declare(""));
    sandbox.declare(&[declare("delete: true"), vec![resource("new", "")]].concat());
    let before = fs::read(sandbox.file(".trimtab/trimtab.db")).unwrap();
    sandbox
        .exits(1, "apply source")
        .says("delete 11 resources or pools, more than --max-deletes 10");
    assert_eq!(sandbox.column("status", "phase"), ["ready"; 11]);
    assert!(fs::read(sandbox.file(".trimtab/trimtab.db")).unwrap() == before);
    sandbox
        .ok("up source --max-deletes 11")
        .says("1 ready, 11 deleted");
}

#[test]
fn sources_keep_to_their_own_paths_and_stores() {
    let sandbox = applied(&[resource("db", "")]);
    sandbox.declare(&[
        "kind: Source\nname: second\n---\n".into(),
        resource("db", "delete: true"),
        resource("own", ""),
    ]);
    sandbox.up(1).says("belongs to source `default`");
    assert_eq!(sandbox.runs(), ["db Apply 1", "own Apply 1"]);

    sandbox.declare(&[
        "kind: Source\nstore: dynamodb://production\n---\n".into(),
        resource("stray", ""),
    ]);
    for command in ["up", "plan", "apply"] {
        sandbox
            .exits(1, &format!("{command} source"))
            .says("belongs in dynamodb://production");
    }
    sandbox.declare(&[resource("stray", "")]);
    sandbox.write(
        "source/source.yaml",
        "kind: Source\nstore: [dynamodb://production",
    );
    sandbox.exits(1, "apply source").says("nothing was written");
    assert!(sandbox.status("stray").is_null());
}

#[test]
fn only_applies_part_and_refuses_a_cycle_with_what_is_stored() {
    let sandbox = applied(&[
        resource("a", &after("b")),
        resource("b", ""),
        resource("c", ""),
    ]);
    sandbox.declare(&[resource("a", ""), resource("b", &after("a"))]);
    sandbox
        .exits(1, "apply source --only **/b")
        .says("with what is stored, this makes a dependency cycle");
    assert_eq!(
        sandbox.column("apply source --only **/a", "path"),
        [path("a")]
    );
    assert_eq!(sandbox.status("c")["phase"], "ready");
}

#[test]
fn only_what_changes_a_run_makes_a_generation() {
    let sandbox = Sandbox::local();
    let generation = |dir: &str, module: &str, spec: &str| {
        sandbox.write(
            &format!("{dir}/all.yaml"),
            &format!(
                "{}kind: Module\ntype: test/thing\nimage: db\n{module}",
                resource("db", spec)
            ),
        );
        sandbox.ok(&format!("apply {dir}"));
        sandbox.status("db")["generation"].clone()
    };
    assert_eq!(generation("here", "version: '1'", "spec: {a: 1, b: 2}"), 1);
    assert_eq!(
        generation(
            "there",
            "version: '1'\ntimeout: 1h\ndrift_interval: never",
            "spec:\n  b: 2 # note\n  a: 1"
        ),
        1
    );
    assert_eq!(generation("there", "version: '2'", "spec: {a: 1, b: 2}"), 2);
    assert_eq!(
        generation("there", "version: '2'\nenv: {A: b}", "spec: {a: 1, b: 2}"),
        3
    );
}

#[test]
fn a_record_of_a_newer_format_is_reported_and_never_changed() {
    let sandbox = applied(&[resource("db", ""), resource("other", "")]);
    let database = rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db")).unwrap();
    let newer = r#"{"format": 3, "unheard": "of"}"#;
    database
        .execute(
            "UPDATE records SET body = ?1 WHERE path = ?2",
            [newer, &path("db")],
        )
        .unwrap();
    sandbox.declare(&[
        resource("db", "delete: true"),
        resource("other", "spec: {n: 2}"),
    ]);
    sandbox.up(1).says("upgrade trimtab");
    sandbox
        .exits(1, &format!("forget {}", path("db")))
        .says("upgrade trimtab");
    let body: String = database
        .query_row(
            "SELECT body FROM records WHERE path = ?1",
            [path("db")],
            |row| row.get(0),
        )
        .unwrap();
    assert_eq!(
        (body.as_str(), &sandbox.runs()[2..]),
        (newer, &["other Apply 2".to_owned()][..])
    );
}

#[cfg(feature = "servers")]
#[test]
fn a_slow_older_apply_can_write_nothing_after_a_later_one_began() {
    use std::sync::{Arc, Barrier, Once};

    let mut sandbox = Sandbox::new(crate::support::Setup::Sqs);
    let direct = sandbox.env["AWS_ENDPOINT_URL_DYNAMODB"].clone();
    let (meet, first) = (Arc::new(Barrier::new(2)), Once::new());
    let theirs = meet.clone();
    let slow = crate::support::proxy::tamper(&direct, move |call| {
        if call.operation == "TransactWriteItems" {
            first.call_once(|| _ = (theirs.wait(), theirs.wait()));
        }
        call.forward()
    });
    sandbox.declare(&[resource("only-in-older", "")]);
    sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", slow);
    let mut older = sandbox.spawn("apply source");
    meet.wait();
    sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", direct);
    sandbox.declare(&[resource("only-in-newer", "")]);
    sandbox.ok("apply source");
    meet.wait();
    assert_eq!(older.exit_code(), Some(1));
    assert!(older.log().contains("a later apply"));
    assert_eq!(sandbox.column("status", "path"), [path("only-in-newer")]);
}

#[test]
fn an_only_that_matches_nothing_fails() {
    applied(&[resource("db", "")])
        .exits(1, "apply source --only tset/**")
        .says("matches nothing");
}

#[test]
fn a_parent_of_a_newer_format_leaves_its_dependants_work_for_an_upgraded_worker() {
    let sandbox = applied(&[resource("db", ""), resource("replica", &after("db"))]);
    let database = rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db")).unwrap();
    let reformat = |from: u32, to: u32| {
        let sql = format!(
            r#"UPDATE records SET body = replace(body, '"format":{from}', '"format":{to}') WHERE path = ?1"#
        );
        database.execute(&sql, [path("db")]).unwrap();
    };
    reformat(2, 3);
    sandbox.ok(&format!("request {}", path("replica")));
    let worker = sandbox.worker();
    worker.await_log("upgrade trimtab");
    reformat(3, 2);
    sandbox.wait(0);
    assert_eq!(sandbox.runs().len(), 3);
}

#[test]
fn a_resource_is_not_applied_without_an_account_whose_name_cannot_be_read() {
    let sandbox = Sandbox::local();
    let of_aws = "kind: Module\ntype: aws/thing\ncommand: [/bin/true]\n---\nkind: Resource\npath: aws/prod/thing/db\n---\n";
    sandbox.declare(&[resource("other", ""), of_aws.to_owned()]);
    for broken in [
        &b"kind: Account\nname: ["[..],
        b"kind: Account\nname: prod",
        b"kind: Account\nnmae: aws/prod",
        b"kind: Acount\nname: aws/prod",
        b"name: aws/prod\nconnection: {}",
        b"# \xe9\nkind: Account\nname: aws/prod",
    ] {
        std::fs::write(sandbox.file("source/account.yaml"), broken).unwrap();
        sandbox.exits(1, "apply source");
        assert_eq!(sandbox.column("status", "path"), [path("other")]);
    }
}
