//! The digest by which `apply` notices a changed secret is keyed, with a key that only the secret store has.

use serde_json::{Value, json};
use trimtab_backends::SystemClock;
use trimtab_backends::store::records;
use trimtab_schemas::{Record, canonical};

use crate::support::{Sandbox, block_on, path, resource};

const SECRETS: &str = ".trimtab/secrets.json";

fn reader(name: &str) -> String {
    resource(
        name,
        &format!("spec: {{password: {{$secret: team, field: {name}}}}}"),
    )
}

/// Each resource reads the field of its own name, whose value is `old-NAME`.
fn reading(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::local();
    let fields = Value::from_iter(names.iter().map(|name| (*name, format!("old-{name}"))));
    sandbox.write(SECRETS, &json!({"team": fields}).to_string());
    sandbox.declare(&Vec::from_iter(names.iter().map(|name| reader(name))));
    sandbox
}

/// What format 1 stored for the resource's old secret, and what anyone who guesses that secret can work out.
fn guessable_digest(name: &str) -> String {
    let basis = json!([path(name), [[{"$secret": "team", "field": name}, format!("old-{name}")]]]);
    canonical::sha256_hex(canonical::to_string(&basis).as_bytes())
}

fn record(sandbox: &Sandbox, name: &str) -> Record {
    block_on(async {
        records::get(&*sandbox.store().await, &path(name).parse().unwrap())
            .await
            .unwrap()
            .unwrap()
    })
}

fn digest(sandbox: &Sandbox, name: &str) -> String {
    record(sandbox, name)
        .desired
        .declared
        .secrets_digest
        .unwrap()
}

fn store_as_format_1(sandbox: &Sandbox, name: &str) {
    let stored = record(sandbox, name);
    let unkeyed = |record: &Record| {
        Some(trimtab_engine::restate_secrets_digest(
            record,
            guessable_digest(name),
        ))
    };
    block_on(async {
        records::update(&*sandbox.store().await, &SystemClock, stored, unkeyed)
            .await
            .unwrap()
    });
}

#[test]
fn the_same_secret_has_another_digest_under_each_key_and_plan_makes_no_key() {
    let [one, other] = [(); 2].map(|()| {
        let sandbox = reading(&["db"]);
        sandbox.ok("plan source");
        assert!(!sandbox.read(SECRETS).contains("digest-keys"));
        sandbox.ok("apply source");
        sandbox.ok("apply source").says("1 unchanged");
        let stored = record(&sandbox, "db").encode();
        let secrets: Value = sandbox.read(SECRETS).parse().unwrap();
        let key = secrets
            .as_object()
            .unwrap()
            .values()
            .find_map(|entry| entry["key"].as_str())
            .unwrap();
        assert!(
            !stored.contains(key) && !stored.contains(&guessable_digest("db")),
            "{stored}"
        );
        digest(&sandbox, "db").split(':').nth(1).unwrap().to_owned()
    });
    assert_ne!(one, other);
}

#[test]
fn format_1_digests_are_keyed_and_only_a_changed_secret_starts_a_run() {
    let names = ["orphan", "rotated", "same"];
    let sandbox = reading(&names);
    sandbox.up(0);
    names
        .iter()
        .for_each(|name| store_as_format_1(&sandbox, name));
    sandbox.write(
        SECRETS,
        r#"{"team": {"orphan": "old-orphan", "rotated": "new", "same": "old-same"}}"#,
    );
    sandbox.declare(&[reader("rotated"), reader("same")]);
    assert_eq!(
        sandbox.column("plan source", "path"),
        [path("rotated"), path("orphan")]
    );
    sandbox.ok("apply source");
    for name in names {
        assert!(
            !record(&sandbox, name)
                .encode()
                .contains(&guessable_digest(name)),
            "{name}"
        );
    }

    sandbox.declare(&names.map(reader));
    sandbox.up(0);
    assert_eq!(sandbox.runs()[3..], ["rotated Apply 2"]);
    sandbox.edit(SECRETS, "old-same", "new");
    assert_eq!(sandbox.column("plan source", "path"), [path("same")]);
}

#[test]
fn a_lost_key_costs_one_run_and_hides_no_change() {
    let sandbox = reading(&["db"]);
    sandbox.up(0);
    sandbox.write(SECRETS, r#"{"team": {"db": "new"}}"#);
    sandbox
        .up(0)
        .says("its secrets count as changed, because the key `trimtab/digest-keys/");
    assert_eq!(sandbox.input("db")["data"]["password"], "new");
    sandbox.up(0);
    assert_eq!(sandbox.runs(), ["db Apply 1", "db Apply 2"]);
}

#[test]
fn a_keyed_digest_holds_for_a_record_at_another_path() {
    let sandbox = reading(&["db"]);
    sandbox.ok("apply source");
    let mut moved = record(&sandbox, "db");
    moved.path = path("renamed").parse().unwrap();
    let write = trimtab_backends::store::Write::PutRecord(Box::new(moved), None);
    let _ = block_on(async { sandbox.store().await.commit(vec![write]).await.unwrap() });
    sandbox.declare(&[
        reader("db"),
        reader("db").replace("thing/db", "thing/renamed"),
    ]);
    sandbox.ok("plan source").says("2 unchanged");
}

#[test]
fn first_applies_at_once_agree_on_one_key() {
    let names = ["a", "b", "c", "d"];
    let sandbox = reading(&names);
    sandbox.ok("init");
    for name in names {
        let module = sandbox.read("source/module.yaml");
        sandbox.write(
            &format!("{name}/all.yaml"),
            &format!("{}{module}---\nkind: Source\nname: {name}", reader(name)),
        );
    }
    for mut apply in names.map(|name| sandbox.spawn(&format!("apply {name}"))) {
        assert_eq!(apply.exit_code(), Some(0));
    }
    let key_of = |name| digest(&sandbox, name).split(':').next().unwrap().to_owned();
    for name in names {
        assert_eq!(key_of(name), key_of("a"));
        sandbox.ok(&format!("plan {name}")).says("1 unchanged");
    }
}

#[cfg(feature = "servers")]
#[test]
fn a_vault_login_creates_the_key_once_and_from_then_on_only_reads_it() {
    use reqwest::Method;

    use crate::support::Vault;

    for version in [1, 2] {
        let (mut sandbox, vault) = (reading(&["db"]), Vault::mount(version));
        sandbox.env.extend(vault.variables());
        vault.write("team", json!({"db": "old"}));
        let allow_on_keys = |capabilities: &[&str]| {
            let policy = json!({"path": {
                vault.route("team"): {"capabilities": ["read"]},
                vault.route("trimtab/digest-keys/*"): {"capabilities": capabilities},
            }});
            Vault::call(
                Method::POST,
                &format!("sys/policies/acl/{}", vault.mount),
                json!({"policy": policy.to_string()}),
            );
        };
        allow_on_keys(&["read"]);
        let login = Vault::call(
            Method::POST,
            "auth/token/create",
            json!({"policies": [vault.mount]}),
        );
        sandbox.set(
            "VAULT_TOKEN",
            login["auth"]["client_token"].as_str().unwrap(),
        );
        sandbox.ok("plan source").says("1 to create");
        sandbox
            .exits(1, "apply source")
            .says("read and create entries under `trimtab/digest-keys/`");
        assert_eq!(sandbox.json("status"), json!([]));

        allow_on_keys(&["create", "read"]);
        sandbox.ok("apply source");
        allow_on_keys(&["deny"]);
        sandbox
            .exits(1, "apply source")
            .says("to notice a changed secret, and that may not be read");
        allow_on_keys(&["read"]);
        sandbox.ok("apply source").says("1 unchanged");
        vault.write("team", json!({"db": "new"}));
        sandbox.ok("apply source");
        assert_eq!(sandbox.status("db")["generation"], 2);
    }
}
