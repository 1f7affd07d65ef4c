//! A fleet that is large enough for commands to rely on the index, which must change no answer.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};
use trimtab_backends::store::{Write, WriteOutcome, records};

use crate::serve::Server;
use crate::support::{Sandbox, Setup, after, block_on, path, resource};

const FILLERS: usize = 330;

on_every_store!(
    each_kind_of_change_is_found_and_nothing_else,
    counts_and_pages_agree_with_the_records,
    init_mends_the_index_after_a_row_is_deleted_by_hand,
);

/// A sandbox whose source has many resources in three accounts, besides those that a test declares.
pub(crate) fn large(setup: Setup) -> Sandbox {
    let sandbox = Sandbox::new(setup);
    let filler = |n| format!("kind: Resource\npath: bulk/a{}/filler/f-{n}\n---\n", n % 3);
    let module = "kind: Module\ntype: bulk/filler\ncommand: [/bin/true]\n---\n".to_owned();
    sandbox.write(
        "source/fillers.yaml",
        &String::from_iter([module].into_iter().chain((0..FILLERS).map(filler))),
    );
    sandbox
}

/// Applies `resources`, and returns each change as `kind name`.
#[track_caller]
fn applied(sandbox: &Sandbox, resources: &[String]) -> Vec<String> {
    sandbox.declare(resources);
    let (planned, changes) = (
        sandbox.column("plan source", "path"),
        sandbox.json("apply source"),
    );
    let changes = changes.as_array().unwrap();
    assert_eq!(
        planned,
        Vec::from_iter(changes.iter().map(|change| change["path"].clone()))
    );
    assert_eq!(sandbox.json("apply source --full"), json!([]));
    let words = |change: &Value| {
        format!("{} {}", change["change"], change["path"])
            .replace(&path(""), "")
            .replace('"', "")
    };
    changes.iter().map(words).collect()
}

fn each_kind_of_change_is_found_and_nothing_else(setup: Setup) {
    let sandbox = large(setup);
    let (net, db, app) = (
        resource("net", ""),
        resource("db", &after("net")),
        resource("app", &after("db")),
    );
    let cache = resource("cache", "spec: {size: 1}");
    assert_eq!(
        applied(&sandbox, &[net.clone(), db.clone(), app.clone()]).len(),
        FILLERS + 3
    );
    sandbox
        .ok("apply source")
        .says(&format!("{} unchanged", FILLERS + 3));

    let net = resource("net", "spec: {cidr: wide}");
    sandbox.declare(&[net.clone(), db.clone(), app.clone()]);
    assert_eq!(
        sandbox.json("plan source")[0]["dependants"],
        json!([path("db"), path("app")])
    );
    assert_eq!(
        applied(&sandbox, &[net.clone(), db.clone(), app.clone(), cache]),
        ["create cache", "update net"]
    );
    assert_eq!(
        applied(&sandbox, &[net.clone(), db.clone(), app.clone()]),
        ["orphan cache"]
    );

    sandbox.declare(&[
        net.clone(),
        db.clone(),
        app.clone(),
        resource("memo", "spec: {size: 1}"),
    ]);
    sandbox
        .exits(1, "apply source")
        .says("has the same spec as the orphan");
    let memo = resource(
        "memo",
        &format!("spec: {{size: 1}}\nmoved_from: {}", path("cache")),
    );
    assert_eq!(
        applied(
            &sandbox,
            &[net.clone(), db.clone(), app.clone(), memo.clone()]
        ),
        ["move memo"]
    );
    sandbox.declare(&[
        net.clone(),
        db.clone(),
        app,
        memo.clone(),
        resource("cache", "spec: {size: 1}"),
    ]);
    sandbox.exits(1, "apply source").says("was moved to");

    // The refusal passes through a resource that is unchanged.
    let needy = resource("net", "spec: {key: {$secret: nowhere, field: key}}");
    sandbox.declare(&[
        needy,
        db.clone(),
        resource("app", &format!("{}\nspec: {{v: 2}}", after("db"))),
        memo.clone(),
    ]);
    sandbox
        .exits(1, "apply source")
        .says("3 resources left out");
    assert_eq!(sandbox.status("app")["generation"], 1);

    assert_eq!(
        applied(&sandbox, &[net, db, resource("app", "delete: true"), memo]),
        ["delete app"]
    );
    assert!(!sandbox.ok("init").err.contains("checked"));
}

fn counts_and_pages_agree_with_the_records(setup: Setup) {
    let sandbox = large(setup);
    sandbox.module("retry: {attempts: 1}");
    sandbox.declare(&[
        resource("net", ""),
        resource("db", &after("net")),
        resource("app", &after("db")),
    ]);
    sandbox.switch("fail-db", true);
    sandbox.up(1).says(&format!("{} ready", FILLERS + 1));
    for line in [
        "request bulk/a0/*/f-1*",
        "request bulk/a1/**",
        "pause bulk/a2/**",
        "resume bulk/a2/filler/f-2*",
        "pause */*/*/f-*0",
    ] {
        sandbox.ok(line);
    }
    let (server, all) = (Server::start(&sandbox), sandbox.json("status"));
    let all = all.as_array().unwrap();
    let paths = Vec::from_iter(all.iter().map(|row| row["path"].as_str().unwrap()));
    assert_eq!(
        (paths.len(), &paths[..5]),
        (
            FILLERS + 3,
            &[0, 3, 6, 9, 12]
                .map(|n| format!("bulk/a0/filler/f-{n}"))
                .each_ref()
                .map(String::as_str)[..]
        )
    );

    let mut phases = BTreeMap::<_, usize>::new();
    all.iter()
        .for_each(|row| *phases.entry(row["phase"].as_str().unwrap()).or_default() += 1);
    assert_eq!(
        Vec::from_iter(phases.keys().copied()),
        ["blocked", "parked", "paused", "queued", "ready"]
    );
    assert_eq!(server.get("overview")["phases"], json!(phases));
    let metrics = server
        .call(Method::GET, "/metrics")
        .send()
        .unwrap()
        .text()
        .unwrap();
    for (phase, count) in phases {
        assert!(
            metrics.contains(&format!("trimtab_resources{{phase=\"{phase}\"}} {count}\n")),
            "{metrics}"
        );
    }

    type Test = fn(&str, &str) -> bool;
    let filters: [(&str, Test); 6] = [
        ("", |_, _| true),
        ("phase=queued,parked", |_, phase| {
            ["queued", "parked"].contains(&phase)
        }),
        ("phase=blocked", |_, phase| phase == "blocked"),
        ("glob=bulk/a1/**", |path, _| path.contains("/a1/")),
        ("glob=bulk/a0/filler/f-1*", |path, _| {
            path.contains("a0/filler/f-1")
        }),
        ("search=f-2%20ready", |path, phase| {
            path.contains("f-2") && phase == "ready"
        }),
    ];
    for (filter, is_wanted) in filters {
        let wanted = Vec::from_iter(
            all.iter()
                .filter(|row| {
                    is_wanted(
                        row["path"].as_str().unwrap(),
                        row["phase"].as_str().unwrap(),
                    )
                })
                .cloned(),
        );
        let (mut found, mut after) = (Vec::<Value>::new(), Some(String::new()));
        while let Some(start) = after {
            let page = server
                .call(Method::GET, &format!("resources?limit=70&{filter}{start}"))
                .send()
                .unwrap();
            assert_eq!(
                page.headers()["x-total-count"],
                wanted.len().to_string(),
                "{filter}"
            );
            after = page
                .headers()
                .get("x-next-after")
                .map(|path| format!("&after={}", path.to_str().unwrap()));
            found.extend(page.json::<Vec<Value>>().unwrap());
        }
        assert_eq!(found, wanted, "{filter}");
    }
    let graph = server.get(&format!("resources/{}/graph", path("net")));
    assert_eq!(
        Vec::from_iter(graph.as_array().unwrap().iter().map(|node| &node["phase"])),
        ["blocked", "parked", "ready"]
    );
}

fn init_mends_the_index_after_a_row_is_deleted_by_hand(setup: Setup) {
    let sandbox = large(setup);
    applied(&sandbox, &[resource("db", "")]);
    block_on(async {
        let store = sandbox.store().await;
        let record = records::get(&*store, &path("db").parse().unwrap())
            .await
            .unwrap()
            .unwrap();
        let outcome = store
            .commit(vec![Write::DeleteRecord(record.path, record.write_id)])
            .await;
        assert_eq!(outcome.unwrap(), WriteOutcome::Written);
    });
    sandbox.ok("init").says("made 4 changes to the index");
    assert_eq!(applied(&sandbox, &[resource("db", "")]), ["create db"]);
    assert_eq!(
        Server::start(&sandbox).get("overview")["phases"],
        json!({"queued": FILLERS + 1})
    );
}

#[test]
fn rows_that_are_damaged_or_restored_are_counted_as_they_are_after_init() {
    let sandbox = large(Setup::Sqlite);
    sandbox.module("retry: {attempts: 1}");
    sandbox.declare(&["damaged", "deleted", "restored"].map(|name| resource(name, "")));
    sandbox.switch("fail-restored", true);
    sandbox.up(1);
    let file = rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db")).unwrap();
    file.execute_batch(
        "CREATE TEMP TABLE saved AS SELECT * FROM records WHERE path LIKE '%/restored'",
    )
    .unwrap();
    sandbox.switch("fail-restored", false);
    sandbox.ok(&format!("request {}", path("restored")));
    sandbox.up(0);
    let by_hand =
        "REPLACE INTO records SELECT * FROM saved; DELETE FROM records WHERE path LIKE '%/deleted';
        UPDATE records SET body = '{' WHERE path LIKE '%/damaged'";
    file.execute_batch(by_hand).unwrap();

    sandbox.ok("init");
    let overview = Server::start(&sandbox).get("overview");
    assert_eq!(overview["phases"], json!({"parked": 1, "ready": FILLERS}));
    assert!(
        overview["unreadable"][0]
            .as_str()
            .unwrap()
            .starts_with(&path("damaged"))
    );
    sandbox
        .exits(1, "apply source")
        .says("its row cannot be read")
        .says("1 created");
}
