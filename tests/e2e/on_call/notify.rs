//! `--notify`.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use serde_json::json;

use crate::support::receiver::Receiver;
use crate::support::{Sandbox, Setup, eventually, path, resource};

fn notifying(setup: Setup, receivers: &str) -> Sandbox {
    let mut sandbox = Sandbox::new(setup);
    sandbox.set("TRIMTAB_NOTIFY", receivers);
    sandbox.set("TRIMTAB_NOTIFY_SECRET", "whsec_a2V5");
    sandbox.set("TRIMTAB_PUBLIC_URL", "https://trimtab.example.com");
    sandbox
}

#[test]
fn parking_and_recovery_are_told_as_a_signed_event_and_in_slacks_form() {
    let (events, slack) = (Receiver::start(), Receiver::start());
    let (sandbox, a) = (
        notifying(
            Setup::Sqlite,
            &format!("{},slack+{}", events.url, slack.url),
        ),
        path("a"),
    );
    sandbox.declare(&[resource("a", "")]);
    sandbox.script("a", "echo '<!channel> no quota'; exit 3");
    sandbox.up(1);
    let (post, link) = (
        events.await_post("trimtab.parked"),
        format!("https://trimtab.example.com/#/resources/{a}"),
    );
    assert_eq!(
        [
            &post.body["specversion"],
            &post.body["subject"],
            &post.body["data"]["link"]
        ],
        ["1.0", &a, &link]
    );
    let header = |name: &str| post.headers[name].to_str().unwrap().to_owned();
    let signed = format!(
        "{}.{}.{}",
        header("webhook-id"),
        header("webhook-timestamp"),
        post.text
    );
    let signature = Hmac::<sha2::Sha256>::new_from_slice(b"key")
        .unwrap()
        .chain_update(signed)
        .finalize()
        .into_bytes();
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", BASE64_STANDARD.encode(signature))
    );
    let text = slack.await_post("is parked").body["text"].to_string();
    assert!(
        text.contains("&lt;!channel&gt; no quota") && text.contains(&link),
        "{text}"
    );

    sandbox.script("a", "");
    sandbox.ok(&format!("request {a}"));
    sandbox.up(0);
    assert_eq!(
        events.await_post("trimtab.recovered").body["data"]["paths"],
        json!([a])
    );
    assert_eq!(events.posts().len(), 2);
}

fn a_message_outlasts_a_dead_receiver_and_a_killed_worker(setup: Setup) {
    let receiver = Receiver::start();
    // This one takes the connection, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = notifying(
        setup,
        &format!("http://{},{}", silent.local_addr().unwrap(), receiver.url),
    );
    receiver.answer_with(302);
    sandbox.declare(&[resource("a", ""), resource("b", "")]);
    sandbox.switch("fail-a", true);
    let worker = sandbox.worker();
    sandbox.exits(1, "apply source --wait --timeout 120s");
    eventually("a try", || !receiver.posts().is_empty());
    sandbox.ok(&format!("request {}", path("b")));
    sandbox.await_phase(&path("b"), "ready");
    drop(worker);
    receiver.answer_with(200);
    let _worker = sandbox.worker();
    assert_eq!(
        receiver.await_post("trimtab.parked").body["id"],
        receiver.posts()[0].body["id"]
    );
}

on_every_setup!(a_message_outlasts_a_dead_receiver_and_a_killed_worker);

#[test]
fn many_failures_of_one_cause_make_a_few_messages_that_count_them_all() {
    let receiver = Receiver::start();
    let sandbox = notifying(Setup::Sqlite, &receiver.url);
    sandbox.write("source/module.yaml", "kind: Module\ntype: test/thing\ncommand: [sh, -c, 'echo no quota for $TRIMTAB_PATH; exit 3']\nretry: {attempts: 1}");
    sandbox.declare(&Vec::from_iter(
        (0..150).map(|number| resource(&format!("r{number}"), "")),
    ));
    sandbox.up(1);
    let counts = Vec::from_iter(
        receiver
            .posts()
            .iter()
            .map(|post| post.body["data"]["count"].as_u64().unwrap()),
    );
    assert!(
        counts.len() <= 4 && counts.iter().sum::<u64>() == 150,
        "{counts:?}"
    );
}

#[test]
fn a_halted_rollout_is_told() {
    let receiver = Receiver::start();
    let sandbox = notifying(Setup::Sqlite, &receiver.url);
    sandbox.module("rollout: {waves: ['**/stage']}");
    sandbox.declare(&[resource("stage", ""), resource("prod", "")]);
    sandbox.switch("fail-stage", true);
    sandbox.up(1);
    assert_eq!(
        receiver.await_post("trimtab.halted").body["subject"],
        path("stage")
    );
}
