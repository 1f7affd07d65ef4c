//! `rhcs/*/certificate/*`, against a stand-in authority that signs with `openssl`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::cluster::Cluster;
use crate::support::proxy::{listen, read_http};
use crate::support::{Sandbox, eventually};

const PATH: &str = "rhcs/test/certificate/orders";

#[derive(Default)]
pub(crate) struct Authority {
    pub(crate) issued: usize,
    pub(crate) is_refusing: bool,
    refused: usize,
}

#[track_caller]
fn openssl(dir: &Path, line: &str) -> String {
    let output = Command::new("openssl")
        .args(line.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Its certificates are good for a day.
pub(crate) fn with_authority() -> (Sandbox, Arc<Mutex<Authority>>) {
    let (sandbox, state) = (Sandbox::local(), Arc::<Mutex<Authority>>::default());
    let (dir, shared) = (sandbox.file(""), state.clone());
    openssl(
        &dir,
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test-ca -keyout ca.key -out ca.pem",
    );
    let address = listen(move |mut stream| {
        let ((head, body), mut state) = (read_http(&stream).unwrap(), shared.lock().unwrap());
        let form: BTreeMap<_, _> = url::form_urlencoded::parse(&body).into_owned().collect();
        let page = if head[0].starts_with("GET /ca.pem") {
            std::fs::read_to_string(dir.join("ca.pem")).unwrap()
        } else if state.is_refusing
            || [&form["pwd"], &form["profileId"], &form["cert_request_type"]]
                != ["hunter2&marker", "caDirAppUserCert", "pkcs10"]
        {
            state.refused += 1;
            let sent = String::from_utf8_lossy(&body);
            format!(
                r#"<script>errorReason="Invalid Credential. {} in {sent}";</script>"#,
                form["pwd"]
            )
        } else {
            std::fs::write(dir.join("request.pem"), &form["cert_request"]).unwrap();
            state.issued += 1;
            let pem = openssl(
                &dir,
                "x509 -req -in request.pem -CA ca.pem -CAkey ca.key -days 1",
            )
            .replace('\n', "\\r\\n")
            .replace('/', "\\/");
            format!(
                "<script>outputList.outputId=\"pretty\";outputList.outputVal=\"x\";\noutputList . outputId = \"b64_cert\";\noutputList.outputVal = \"{pem}\";</script>"
            )
        };
        let _ = write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{page}",
            page.len()
        );
    });
    let account = format!(
        "kind: Account\nname: rhcs/test\nconnection: {{issuer_url: 'http://{address}/submit', ca_cert_url: 'http://{address}/ca.pem'}}"
    );
    let module = "kind: Module\ntype: rhcs/certificate\ndrift_interval: never\nretry: {initial: 50ms, max: 100ms, attempts: 2}";
    sandbox.write("source/module.yaml", &format!("{account}\n---\n{module}"));
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"rhcs": {"password": "hunter2&marker"}}"#,
    );
    (sandbox, state)
}

pub(crate) fn declare(sandbox: &Sandbox, more: &str) {
    sandbox.declare(&[format!("kind: Resource\npath: {PATH}\nspec: {{service_account_password: {{$secret: rhcs, field: password}}, {more}}}")]);
}

pub(crate) fn outputs(sandbox: &Sandbox) -> Value {
    sandbox.json(&format!("outputs {PATH} --show-secrets"))
}

#[test]
fn a_certificate_is_issued_once_delivered_and_reissued_for_a_new_name_or_format() {
    let (mut sandbox, authority) = with_authority();
    let (cluster, dir, issued) = (Cluster::new(&mut sandbox), sandbox.file(""), || {
        authority.lock().unwrap().issued
    });
    let secret = format!(
        "kind: Resource\npath: kubernetes/test/secret/tls\nspec: {{namespace: {}, name: tls, type: kubernetes.io/tls, from: {PATH}}}",
        cluster.namespace
    );
    sandbox.write(
        "source/secret.yaml",
        &format!(
            "kind: Account\nname: kubernetes/test\nconnection: {{context: test}}\n---\n{secret}"
        ),
    );
    declare(&sandbox, "service_account_name: orders");
    sandbox
        .ok("plan source --run")
        .says("would issue a certificate for orders");
    let worker = sandbox.worker();
    sandbox.ok("apply source --wait --timeout 120s");
    sandbox.ok("request **");
    sandbox.wait(0);
    assert_eq!(
        issued(),
        1,
        "seven days is more than its life, and must not reissue it at every run"
    );

    let delivered = cluster.secret("tls");
    ["tls.crt", "tls.key", "ca.crt"]
        .iter()
        .for_each(|file| sandbox.write(file, delivered[file].as_str().unwrap()));
    assert!(
        sandbox
            .read("tls.key")
            .starts_with("-----BEGIN RSA PRIVATE KEY-----\n")
    );
    assert_eq!(
        openssl(&dir, "verify -CAfile ca.crt tls.crt"),
        "tls.crt: OK\n"
    );
    assert_eq!(
        openssl(&dir, "x509 -in tls.crt -noout -pubkey"),
        openssl(&dir, "rsa -in tls.key -pubout")
    );
    assert!(openssl(&dir, "rsa -in tls.key -noout -text").contains("4096 bit"));
    assert_eq!(
        openssl(&dir, "x509 -in tls.crt -noout -subject -nameopt RFC2253"),
        "subject=UID=orders\n"
    );
    assert_eq!(
        sandbox.json(&format!("outputs {PATH}"))["tls.key"],
        "<sensitive>"
    );
    worker.await_metric(&format!(
        r#"cert_name="orders",renewal_threshold_days="7"}} {}"#,
        delivered["expiration_timestamp"].as_str().unwrap()
    ));

    for (count, more) in [
        (2, "service_account_name: other"),
        (3, "service_account_name: other, format: PKCS12"),
    ] {
        declare(&sandbox, more);
        sandbox.ok(&format!("apply source --only {PATH}"));
        sandbox.ok(&format!("wait {PATH} --timeout 120s"));
        assert_eq!(issued(), count);
    }
    for (store, password, holds) in [
        ("keystore", "hunter2&marker", "PRIVATE KEY"),
        ("truststore", "", "test-ca"),
    ] {
        let bytes = BASE64_STANDARD
            .decode(
                outputs(&sandbox)[format!("{store}.pkcs12.b64")]
                    .as_str()
                    .unwrap(),
            )
            .unwrap();
        std::fs::write(sandbox.file(store), bytes).unwrap();
        assert!(
            openssl(
                &dir,
                &format!("pkcs12 -in {store} -nodes -passin pass:{password}")
            )
            .contains(holds)
        );
    }
}

#[test]
fn renewal_has_its_own_timer_and_is_never_parked() {
    let (sandbox, authority) = with_authority();
    declare(&sandbox, "service_account_name: orders");
    let _worker = sandbox.worker();
    sandbox.ok("apply source --wait");
    authority.lock().unwrap().is_refusing = true;
    // As if it had been issued for an hour, nearly two thirds of which have passed.
    let mut stored: serde_json::Value = sandbox.read(".trimtab/secrets.json").parse().unwrap();
    let (entry, now) = (
        &mut stored[format!("trimtab/certificates/{PATH}")],
        std::time::UNIX_EPOCH.elapsed().unwrap().as_secs(),
    );
    (entry["trimtab_not_before"], entry["expiration_timestamp"]) =
        ((now - 2390).into(), (now + 1210).into());
    sandbox.write(".trimtab/secrets.json", &stored.to_string());
    sandbox.ok("request **");
    eventually("more failures than it has attempts", || {
        authority.lock().unwrap().refused > 2
    });
    let first = outputs(&sandbox);
    assert!(
        sandbox
            .await_phase(PATH, "retrying")
            .contains("the authority's reply holds no certificate: Invalid Credential.")
    );

    authority.lock().unwrap().is_refusing = false;
    eventually("a new certificate", || {
        outputs(&sandbox)["tls.crt"] != first["tls.crt"]
    });
    assert!(
        sandbox
            .column(&format!("history {PATH}"), "cause")
            .contains(&"renewal".into())
            && sandbox.column("dlq list", "id").is_empty()
    );
}
