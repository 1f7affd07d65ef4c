//! What each format stored is still read whole, means the same, and can be worked on. `tests/stored/write`
//! says how each resource came to its state.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use trimtab_backends::store::{contents, edges, records, sources, watched};
use trimtab_schemas::Record;

use crate::support::{Sandbox, Setup, block_on, eventually, path};

/// History is dropped after 90 days, so the copies' is kept until 2200.
const EXPIRY_SECONDS: i64 = 7_258_118_400;
const WATCHED: &str = "gardener/seed/in-place-status/watched";

const FORMATS: [u32; 2] = [1, 2];

fn fixture(format: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stored/format-{format}/{name}"))
}

fn sandbox(setup: Setup, format: u32, secrets: &str) -> Sandbox {
    let sandbox = Sandbox::uninitialised(setup);
    sandbox.write(
        ".trimtab/secrets.json",
        &std::fs::read_to_string(fixture(format, secrets)).unwrap(),
    );
    sandbox
}

/// A later version may add fields, but must keep each that was stored.
fn is_kept(stored: &Value, now: &Value) -> bool {
    match stored.as_object() {
        Some(fields) => fields
            .iter()
            .all(|(name, field)| is_kept(field, &now[name])),
        None => stored == now,
    }
}

/// As `name phase generation applied`, by path.
fn states(sandbox: &Sandbox) -> Vec<String> {
    let state = |row: &Value| {
        let name = row["path"].as_str().unwrap().rsplit('/').next().unwrap();
        format!(
            "{name} {} {} {}",
            row["phase"].as_str().unwrap(),
            row["generation"],
            row["applied_generation"]
        )
    };
    sandbox
        .json("status")
        .as_array()
        .unwrap()
        .iter()
        .map(state)
        .collect()
}

fn loses_no_field(text: &str) {
    let again = Record::decode(text).unwrap().encode();
    // The format rises, and a Terraform resource's memory gains fields, so it is compared as the JSON that it holds.
    let opened = |text: &str| {
        let mut record: Value = text.parse().unwrap();
        record["format"] = Value::Null;
        if let Some(memory) = record["observed"]["memory"]["inline"].as_str() {
            record["observed"]["memory"] = memory.parse().unwrap();
        }
        record
    };
    assert!(
        is_kept(&opened(text), &opened(&again)),
        "{text}\nbecame\n{again}"
    );
}

/// `stored` is each record's text in the fixture.
fn reads_whole(sandbox: &Sandbox, stored: &[String]) {
    stored.iter().for_each(|text| loses_no_field(text));
    block_on(async {
        let store = &*sandbox.store().await;
        let table = records::scan_all(store).await.unwrap();
        assert_eq!(
            (table.records.len(), table.unreadable),
            (stored.len(), Vec::new())
        );
        for record in &table.records {
            contents::load::<Value>(store, &record.desired.declared.input)
                .await
                .unwrap();
        }
        let (source, _) = sources::get(store, "default").await.unwrap().unwrap();
        assert_eq!((source.epoch, source.commit.unwrap().id.len()), (3, 40));
        let dependants = edges::dependants(store, &path("ready").parse().unwrap(), None, 10)
            .await
            .unwrap();
        assert_eq!(json!(dependants), json!([path("child")]));
        assert_eq!(json!(watched::list(store).await.unwrap()), json!([WATCHED]));
    });
}

fn means_the_same(sandbox: &Sandbox) {
    let expected = [
        "watched parked 1 0",
        "running running 1 0",
        "waiting waiting 1 0",
        "first-wave parked 1 0",
        "last-wave held 1 0",
        "blocked blocked 1 0",
        "child ready 1 1",
        "deleting queued 2 1",
        "large ready 1 1",
        "orphaned orphaned 1 1",
        "parked parked 1 0",
        "paused paused 2 1",
        "ready ready 1 1",
        "requested queued 1 1",
    ];
    assert_eq!(states(sandbox), expected);
    let outputs = |name| sandbox.json(&format!("outputs {} --show-secrets", path(name)));
    assert_eq!(
        sandbox.json(&format!("outputs {}", path("ready"))),
        json!({"port": 5432, "key": "<sensitive>", "input": "<sensitive>"})
    );
    assert_eq!(outputs("ready")["key"], "made-up-key");
    assert_eq!(
        outputs("large")["input"]["data"]["text"],
        "x".repeat(10_000)
    );
    assert_eq!(
        sandbox.column(&format!("history {}", path("parked")), "exit_code"),
        [3, 3]
    );
    assert_eq!(
        sandbox.ok(&format!("logs {}", path("parked"))).out,
        "Apply of parked\n"
    );
    sandbox.ok("pause").says("operator@fixture").says("freeze");
    sandbox
        .ok("why test/capped/thing/running")
        .says("a process on fixture");
}

/// `init` puts each record in the index, once, and changes nothing that the record means.
fn migrates(sandbox: &Sandbox, format: u32) {
    if format == 1 {
        sandbox
            .ok("init")
            .says("checked 14 records: made 14 changes to the index");
    }
    assert!(!sandbox.ok("init").err.contains("checked"));
    means_the_same(sandbox);
}

fn work_goes_on(sandbox: &Sandbox, format: u32) {
    let _worker = sandbox.worker();
    let runs = |name| sandbox.column(&format!("history {}", path(name)), "result");
    eventually("the work that was pending", || {
        sandbox.status("deleting").is_null() && runs("requested").len() == 2
    });
    // Format 1 stored no owner that a pause could be kept for.
    match format {
        1 => sandbox.ok(&format!("resume {}", path("paused"))),
        _ => sandbox.ok(&format!(
            "resume --id {}",
            sandbox.json("pause")[0]["id"].as_str().unwrap()
        )),
    };
    for name in [
        &path("ready"),
        &path("large"),
        &path("parked"),
        "test/dev/staged/first-wave",
    ] {
        sandbox.ok(&format!("request {name}"));
    }
    sandbox.ok("resume test/dev/staged/*");
    eventually("the dependant's run", || runs("child") == ["succeeded"; 2]);

    // The run in flight is on another host, so it is not repeated, and keeps its slot until it is given up.
    assert_eq!(
        sandbox.column("status test/capped/**", "phase"),
        ["running", "waiting"]
    );
    sandbox.ok("forget test/capped/thing/running --force");
    let expected = [
        "watched parked 1 0",
        "waiting ready 1 1",
        "first-wave ready 1 1",
        "last-wave ready 1 1",
        "blocked ready 1 1",
        "child ready 1 1",
        "large ready 1 1",
        "orphaned orphaned 1 1",
        "parked ready 1 1",
        "paused ready 2 2",
        "ready ready 1 1",
        "requested ready 1 1",
    ];
    sandbox.run("wait --timeout 120s");
    assert_eq!(states(sandbox), expected);
    assert_eq!([runs("large"), runs("ready")], [["succeeded"; 2]; 2]);
}

/// These come from other scenarios: Jobs in flight, trees, adoption, and held and approved plans.
#[test]
fn records_of_other_kinds_lose_no_field() {
    let records = std::fs::read_to_string(fixture(1, "records.jsonl")).unwrap();
    assert_eq!(
        records.lines().inspect(|text| loses_no_field(text)).count(),
        17
    );
}

#[test]
fn a_sqlite_file_is_read_whole_and_worked_on() {
    FORMATS.into_iter().for_each(work_on_sqlite_file);
}

fn work_on_sqlite_file(format: u32) {
    let sandbox = sandbox(Setup::Sqlite, format, "sqlite-secrets.json");
    std::fs::copy(
        fixture(format, "sqlite.db"),
        sandbox.file(".trimtab/trimtab.db"),
    )
    .unwrap();
    let copy = rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db")).unwrap();
    copy.execute(
        "UPDATE items SET expires_at = ? WHERE expires_at NOT NULL",
        [EXPIRY_SECONDS * 1000],
    )
    .unwrap();
    let bodies = |table: &str| -> Vec<String> {
        let mut rows = copy
            .prepare(&format!("SELECT CAST(body AS TEXT) FROM {table}"))
            .unwrap();
        rows.query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    let (stored, queued) = (bodies("records"), bodies("messages"));
    reads_whole(&sandbox, &stored);
    means_the_same(&sandbox);
    let woken = queued.iter().map(|body| {
        trimtab_schemas::Message::parse(body.as_bytes())
            .unwrap()
            .state_path
    });
    assert_eq!(
        json!(Vec::from_iter(woken)),
        json!([path("deleting"), path("requested")])
    );
    let letters = sandbox.column("dlq list", "path");
    assert!(
        letters.len() == 3 && letters.contains(&json!(path("parked"))),
        "{letters:?}"
    );

    migrates(&sandbox, format);
    work_goes_on(&sandbox, format);
    eventually("an empty queue", || bodies("messages").is_empty());
    sandbox.ok("dlq purge --resolved").says("purged 2");
}

#[cfg(feature = "servers")]
#[test]
fn dynamodb_items_are_read_whole_and_worked_on() {
    FORMATS.into_iter().for_each(work_on_dynamodb_items);
}

#[cfg(feature = "servers")]
fn work_on_dynamodb_items(format: u32) {
    let sandbox = sandbox(Setup::Sqs, format, "dynamodb-secrets.json");
    sandbox.ok("init");
    let mut stored = Vec::new();
    for suffix in ["", "-aux"] {
        let mut items = Vec::new();
        for line in std::fs::read_to_string(fixture(format, &format!("dynamodb{suffix}.jsonl")))
            .unwrap()
            .lines()
        {
            let mut item: Value = line.parse().unwrap();
            if let Some(expiry) = item.get_mut("expires_at") {
                *expiry = json!({"N": EXPIRY_SECONDS.to_string()});
            }
            stored.extend(item["trimtab_record"]["S"].as_str().map(str::to_owned));
            items.push(item);
        }
        crate::support::table::put_items(&sandbox, suffix, &items);
    }
    reads_whole(&sandbox, &stored);
    means_the_same(&sandbox);
    // The queue is empty, so this also shows that the stored timers are found.
    work_goes_on(&sandbox, format);
}
