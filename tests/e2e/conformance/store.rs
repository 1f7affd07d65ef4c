use std::collections::BTreeSet;

use futures::future::join_all;
use trimtab_backends::store::{
    Expect, Item, ItemKey, Order, Write, WriteOutcome, commit_surely, contents, records, tidying,
};
use trimtab_backends::{Clock, Store, SystemClock};
use trimtab_schemas::*;

use crate::support::{Sandbox, Setup, block_on};

on_every_store!(
    through with_store:
    a_write_needs_the_write_id_that_was_read,
    racing_writers_lose_no_update,
    a_transaction_is_all_or_nothing,
    a_transaction_holds_a_hundred_writes_and_no_more,
    batch_reads_and_scans_miss_nothing,
    the_due_index_follows_the_timer_and_the_lane,
    the_due_index_is_read_whole_in_pages_although_timers_are_equal,
    items_are_listed_in_order_across_pages,
    a_large_content_comes_back_whole,
    the_largest_record_allowed_fits,
    racing_additions_to_a_counter_all_count,
    active_records_are_listed_with_or_without_a_timer,
    a_content_goes_only_after_two_passes_have_found_it_unnamed,
);

fn with_store(setup: Setup, test: impl AsyncFnOnce(&dyn Store)) {
    let sandbox = Sandbox::uninitialised(setup);
    block_on(async {
        let store = sandbox.store().await;
        assert_eq!(store.init().await.unwrap(), store.init().await.unwrap());
        test(&*store).await;
    });
}

fn record(name: &str) -> Record {
    let declared = Declared {
        moved_from: None,
        pace: None,
        source: "default".into(),
        input: Content::of("{}"),
        provision: Default::default(),
        delivery: None,
        cap: None,
        guard: Default::default(),
        module: Module::new(Program::Image {
            image: "i".into(),
            version: "1".into(),
        }),
        policy: Policy::default(),
        parents: BTreeSet::new(),
        secrets_digest: None,
        readable_by: BTreeSet::new(),
        delete: false,
    };
    let path = format!("t/a/k/{name}").parse().unwrap();
    let record = trimtab_engine::declare(
        &path,
        None,
        &declared,
        &Default::default(),
        SystemClock.now(),
        Id::default(),
    )
    .unwrap();
    Record {
        write_id: SystemClock.fresh_id(),
        ..record
    }
}

fn create(record: &Record) -> Write {
    Write::PutRecord(Box::new(record.clone()), None)
}

fn item(sort: &str, body: Vec<u8>) -> Item {
    Item {
        version: SystemClock.fresh_id(),
        ..Item::new(
            ItemKey {
                partition: "p".into(),
                sort: sort.into(),
            },
            body,
        )
    }
}

async fn written(store: &dyn Store, writes: Vec<Write>) -> bool {
    store.commit(writes).await.unwrap() == WriteOutcome::Written
}

async fn a_write_needs_the_write_id_that_was_read(store: &dyn Store) {
    let first = record("a");
    assert_eq!(store.get(&first.path).await.unwrap(), None);
    assert!(!written(store, records::replace(&mut first.clone(), &SystemClock)).await);
    assert!(written(store, vec![create(&first)]).await);
    assert!(!written(store, vec![create(&record("a"))]).await);

    let mut second = first.clone();
    assert!(written(store, records::replace(&mut second, &SystemClock)).await);
    assert!(!written(store, records::replace(&mut first.clone(), &SystemClock)).await);
    assert!(
        !written(
            store,
            vec![Write::DeleteRecord(first.path.clone(), first.write_id)]
        )
        .await
    );
    assert_eq!(
        store.get(&first.path).await.unwrap(),
        Some(Ok(second.clone()))
    );
    assert!(
        written(
            store,
            vec![Write::DeleteRecord(first.path.clone(), second.write_id)]
        )
        .await
    );
    assert_eq!(store.get(&first.path).await.unwrap(), None);
}

async fn racing_writers_lose_no_update(store: &dyn Store) {
    let start = record("a");
    assert!(written(store, vec![create(&start)]).await);
    let request = |n: u32| {
        move |record: &Record| {
            trimtab_engine::request(record, &n.to_string(), None, SystemClock.now())
        }
    };
    let results =
        join_all((0..12).map(|n| records::update(store, &SystemClock, start.clone(), request(n))))
            .await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(
        records::get(store, &start.path)
            .await
            .unwrap()
            .unwrap()
            .requests
            .count,
        12
    );
}

async fn a_transaction_is_all_or_nothing(store: &dyn Store) {
    let (guard, other, new) = (
        item("guard", b"1".to_vec()),
        item("other", Vec::new()),
        record("a"),
    );
    assert!(written(store, vec![Write::PutItem(guard.clone(), Expect::Absent)]).await);
    let with = |condition| {
        vec![
            create(&new),
            Write::PutItem(other.clone(), Expect::Anything),
            condition,
        ]
    };
    for broken in [
        Write::CheckItem(guard.key.clone(), SystemClock.fresh_id()),
        Write::CheckItem(item("absent", Vec::new()).key, guard.version),
        Write::PutItem(item("guard", b"2".to_vec()), Expect::Absent),
        Write::PutItem(item("guard", b"2".to_vec()), Expect::Version(other.version)),
    ] {
        assert!(!written(store, with(broken)).await);
        assert_eq!(store.get(&new.path).await.unwrap(), None);
        assert_eq!(
            store
                .list_items("p", None, Order::Ascending, 9)
                .await
                .unwrap(),
            std::slice::from_ref(&guard)
        );
    }
    assert!(
        written(
            store,
            with(Write::CheckItem(guard.key.clone(), guard.version))
        )
        .await
    );
    assert_eq!(
        store.get_item(&other.key).await.unwrap(),
        Some(other.clone())
    );
    assert!(written(store, vec![Write::DeleteItem(other.key.clone())]).await);
    assert_eq!(store.get_item(&other.key).await.unwrap(), None);
}

async fn a_transaction_holds_a_hundred_writes_and_no_more(store: &dyn Store) {
    let writes = |count| {
        (0..count)
            .map(|n| create(&record(&format!("r{n}"))))
            .collect::<Vec<_>>()
    };
    assert!(store.commit(writes(101)).await.is_err());
    assert!(written(store, writes(100)).await);
}

async fn batch_reads_and_scans_miss_nothing(store: &dyn Store) {
    let all: Vec<Record> = (0..1100).map(|n| record(&format!("r{n:04}"))).collect();
    for batch in all.chunks(100) {
        assert!(written(store, batch.iter().map(create).collect()).await);
    }
    assert!(
        store.scan("", None).await.unwrap().next.is_some(),
        "the table must span pages"
    );
    let mut scanned = records::scan_all(store).await.unwrap().records;
    scanned.sort_by(|a, b| a.path.cmp(&b.path));
    assert!(scanned == all);
    for (glob, count) in [
        ("t/a/k/r00*", 100),
        ("t/a/k/r0001/**", 1),
        ("t/a/**", 1100),
        ("**/*9", 110),
        ("t/b/**", 0),
    ] {
        assert_eq!(
            records::matching(store, &glob.parse().unwrap())
                .await
                .unwrap()
                .records
                .len(),
            count,
            "{glob}"
        );
    }

    let asked: Vec<StatePath> = all[..250]
        .iter()
        .chain(&all[..3])
        .chain([&record("absent")])
        .map(|r| r.path.clone())
        .collect();
    assert_eq!(store.get_many(&asked).await.unwrap().len(), 250);
    assert_eq!(store.get_many(&[]).await.unwrap(), []);
}

async fn the_due_index_follows_the_timer_and_the_lane(store: &dyn Store) {
    let timed = |name, millis, lane| Record {
        due: Some(Due {
            at: Timestamp::from_millis(millis),
            lane,
            swept_since: None,
        }),
        ..record(name)
    };
    let mut all = [
        timed("now", 1000, Lane::Foreground),
        timed("later", 1001, Lane::Foreground),
        timed("drift", 5, Lane::Background),
    ];
    assert!(written(store, all.iter().map(create).collect()).await);
    let due = async |lane| {
        store
            .due(lane, Timestamp::from_millis(1000), None, 100)
            .await
            .unwrap()
            .paths
    };
    assert_eq!(
        [due(Lane::Foreground).await, due(Lane::Background).await],
        [[all[0].path.clone()], [all[2].path.clone()]]
    );
    all[0].due = None;
    assert!(written(store, records::replace(&mut all[0], &SystemClock)).await);
    assert_eq!(due(Lane::Foreground).await, []);
}

async fn the_due_index_is_read_whole_in_pages_although_timers_are_equal(store: &dyn Store) {
    let timed = |number: i64| Record {
        due: Some(Due {
            at: Timestamp::from_millis(number % 3),
            lane: Lane::Foreground,
            swept_since: None,
        }),
        ..record(&format!("r{number:02}"))
    };
    let all = Vec::from_iter((0..60).map(timed));
    assert!(written(store, all.iter().map(create).collect()).await);
    let (mut found, mut after) = (Vec::new(), None);
    for _ in 0..all.len() {
        let page = store
            .due(Lane::Foreground, Timestamp::from_millis(2), after, 16)
            .await
            .unwrap();
        assert!(page.paths.len() <= 16);
        found.extend(page.paths);
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    found.sort();
    assert_eq!(
        found,
        Vec::from_iter(all.into_iter().map(|record| record.path))
    );
}

async fn items_are_listed_in_order_across_pages(store: &dyn Store) {
    for sort in ["c", "a", "f", "b", "e", "d"] {
        assert!(
            written(
                store,
                vec![Write::PutItem(
                    item(sort, vec![0xFF; 300_000]),
                    Expect::Anything
                )]
            )
            .await
        );
    }
    let list = async |after, order, limit| -> String {
        store
            .list_items("p", after, order, limit)
            .await
            .unwrap()
            .into_iter()
            .map(|item| item.key.sort)
            .collect()
    };
    assert_eq!(list(None, Order::Ascending, 9).await, "abcdef");
    assert_eq!(list(Some("b"), Order::Ascending, 2).await, "cd");
    assert_eq!(list(None, Order::Descending, 5).await, "fedcb");
    assert_eq!(list(Some("b"), Order::Descending, 9).await, "a");
    assert_eq!(
        store
            .list_items("other", None, Order::Ascending, 9)
            .await
            .unwrap(),
        []
    );
}

async fn a_large_content_comes_back_whole(store: &dyn Store) {
    let noise: String = (0..20_000u32)
        .map(|n| canonical::sha256_hex(&n.to_be_bytes()) + "é")
        .collect();
    let content = contents::save(store, &format!("\"{noise}\""))
        .await
        .unwrap();
    assert!(content.inline().is_none());
    assert!(contents::load::<String>(store, &content).await.unwrap() == noise);
    assert!(
        contents::load::<String>(store, &Content::of(&format!("\"never saved {noise}\"")))
            .await
            .is_err()
    );
}

async fn the_largest_record_allowed_fits(store: &dyn Store) {
    let long = |n: usize| -> StatePath {
        format!("t/a/k/{n:0>0$}", limits::PARENT_BYTES / limits::PARENTS - 6)
            .parse()
            .unwrap()
    };
    // Backslashes double when text is put inside JSON.
    let content = Content::of(&"\\".repeat(limits::INLINE_BYTES));
    let mut big = record(&"n".repeat(249));
    let declared = &mut big.desired.declared;
    declared.input = content.clone();
    declared
        .module
        .env
        .insert("A".into(), EnvValue::Text("x".repeat(limits::MODULE_BYTES)));
    declared.parents = (0..limits::PARENTS).map(long).collect();
    big.snapshot = Some(Snapshot {
        input: content.clone(),
        parent_outputs: content.clone(),
        provision: Default::default(),
        adopted_hash: None,
        failed_with: Some("x".repeat(64)),
        module: declared.module.clone(),
    });
    big.covered.parents = (0..limits::PARENTS)
        .map(|n| (long(n), Id::default()))
        .collect();
    // Only a running record has this, and it has no outbox and no surplus links.
    big.snapshot_before_run = big.snapshot.clone();
    big.spare_snapshot = big.snapshot.clone().map(Box::new);
    let trouble = Trouble {
        cause: "x".repeat(1024),
        since: Timestamp::default(),
        failures: 1,
        class: ErrorClass::NeedsPerson,
        is_out_of_sight: true,
        root_cause: Some("x".repeat(300)),
        retry_at: Timestamp::default(),
    };
    let names = vec!["x".repeat(limits::SECRET_NAMES_BYTES)];
    let outbox = Outbox {
        older_secrets: names.clone(),
        abandoned_secrets: names,
        ..Outbox::default()
    };
    (big.stall, big.backlog) = (
        Some(trouble.clone()),
        Some(Box::new(Backlog { outbox, trouble })),
    );
    big.links = (0..2 * limits::PARENTS)
        .map(|n| (long(n), Link::Declared))
        .collect();
    let abort = Some(JobAbort {
        was_stuck: true,
        cause: "x".repeat(1024),
        log: "\\".repeat(limits::INLINE_BYTES),
    });
    big.run = Some(Run {
        origin: Default::default(),
        id: Id::default(),
        action: Action::Apply,
        generation: 1,
        attempt: 1,
        given_up_by: None,
        is_postponed: true,
        cancel: Some(Box::new(trimtab_schemas::Cancel {
            by: "\\".repeat(120),
            reason: Some("\\".repeat(500)),
        })),
        cause: Cause::Parent(long(0)),
        revision: Some("x".repeat(70)),
        commit_note: Some(Box::new(trimtab_schemas::CommitNote::new(
            &"\\".repeat(999),
            &"\\".repeat(999),
        ))),
        lane: Lane::Foreground,
        started_at: Timestamp::default(),
        deadline: Timestamp::default(),
        place: Place::Job(JobPlace {
            abort,
            ..JobPlace::default()
        }),
        step: Some(Box::new(RunStep {
            log: "\\".repeat(limits::INLINE_BYTES),
            ..RunStep::default()
        })),
    });
    big.observed.last_run = big.run.clone().map(|run| Run {
        place: Place::Job(JobPlace::default()),
        step: None,
        ..run
    });
    big.desired.declared.readable_by = (0..limits::READERS)
        .map(|n| format!("{n:x<0$}", limits::READER_BYTES))
        .collect();
    big.observed.memory = Some(content.clone());
    big.observed.findings = Some(trimtab_schemas::Findings {
        changes: Some(Content::apart("{}")),
        ..Default::default()
    });
    big.requests.recent = vec!["\u{1}".repeat(64); 32].into();
    big.observed.success = Some(Success {
        run_id: Id::default(),
        lane: Lane::Foreground,
        outputs: content,
        sensitive_outputs: None,
        renew_at: None,
        gauges: Vec::new(),
    });
    big.observed.failure = Some(Failure {
        cause: "x".repeat(1024),
        root_cause: Some("x".repeat(300)),
        exit_code: None,
        log_tail: "\u{1}".repeat(2048),
    });
    assert!(written(store, vec![create(&big)]).await);
    assert!(store.get(&big.path).await.unwrap() == Some(Ok(big)));
}

async fn racing_additions_to_a_counter_all_count(store: &dyn Store) {
    let (key, large) = (item("counter", Vec::new()).key, i128::from(u64::MAX));
    let add = |amount| {
        commit_surely(
            store,
            "a counter",
            vec![Write::Add(key.clone(), amount, SystemClock.fresh_id())],
        )
    };
    join_all([large, large, -3, 1].map(add))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    let read = async || store.get_item(&key).await.unwrap().unwrap();
    let before = read().await;
    assert_eq!(before.number(), 2 * large - 2);
    add(0).await.unwrap();
    assert_ne!(read().await.version, before.version);

    assert!(
        written(
            store,
            vec![Write::PutItem(
                item("counter", b"7".into()),
                Expect::Anything
            )]
        )
        .await
    );
    add(-9).await.unwrap();
    assert_eq!(read().await.number(), -2);
}

async fn active_records_are_listed_with_or_without_a_timer(store: &dyn Store) {
    let [mut timed, mut untimed, mut queued] = ["timed", "untimed", "queued"].map(record);
    (timed.observed.parked, untimed.observed.parked, untimed.due) = (true, true, None);
    for record in [&mut timed, &mut untimed, &mut queued] {
        assert!(written(store, records::create(record, &SystemClock)).await);
    }
    let active = async || BTreeSet::from_iter(store.active().await.unwrap());
    assert_eq!(
        active().await,
        [timed.path.clone(), untimed.path.clone()].into()
    );
    let due = store
        .due(Lane::Foreground, SystemClock.now(), None, 100)
        .await
        .unwrap();
    assert_eq!(
        BTreeSet::from_iter(due.paths),
        [timed.path.clone(), queued.path].into()
    );

    timed.observed.parked = false;
    assert!(written(store, records::replace(&mut timed, &SystemClock)).await);
    assert!(written(store, records::delete(&untimed, &SystemClock)).await);
    assert_eq!(active().await, [].into());
}

async fn a_content_goes_only_after_two_passes_have_found_it_unnamed(store: &dyn Store) {
    struct Later(u32);
    impl Clock for Later {
        fn now(&self) -> Timestamp {
            SystemClock.now() + tidying::INTERVAL * self.0
        }
        fn fresh_id(&self) -> Id {
            SystemClock.fresh_id()
        }
    }
    let save = async |letter: &str| {
        contents::save(store, &format!("\"{}\"", letter.repeat(3_000_000)))
            .await
            .unwrap()
    };
    let (named, unnamed, saved_again) = (save("a").await, save("b").await, save("c").await);
    let mut user = record("user");
    user.observed.memory = Some(named.clone());
    assert!(written(store, records::create(&mut user, &SystemClock)).await);
    let freed = async |passes| {
        tidying::tidy(store, &Later(passes))
            .await
            .unwrap()
            .contents_freed
    };
    let is_there = async |content| contents::load::<String>(store, content).await.is_ok();

    assert_eq!([freed(0).await, freed(0).await], [0, 0]);
    save("c").await;
    assert_eq!(freed(1).await, 1);
    assert_eq!(
        [
            is_there(&named).await,
            is_there(&unnamed).await,
            is_there(&saved_again).await
        ],
        [true, false, true]
    );
    let chunks = store
        .list_items(
            &format!("content#{}", unnamed.digest()),
            None,
            Order::Ascending,
            99,
        )
        .await;
    assert_eq!(chunks.unwrap(), []);
    assert_eq!([freed(2).await, freed(3).await], [1, 0]);
    save("b").await;
    assert!(is_there(&named).await && is_there(&unnamed).await);
}
