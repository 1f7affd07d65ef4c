//! Terraform acts as the identity that the `account_id` guard checked, whatever identity its Pod has.
//!
//! OpenTofu's S3 backend finds its credentials as the AWS provider does, and asks STS who it is. So a stand-in for STS
//! sees both identities, and no provider is needed.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::proxy::{header, listen, read_http};
use crate::support::{Sandbox, server_variable};
use crate::terraform::{CREDENTIALS, declare, declare_module, in_s3, with_tofu};

const ACCOUNT: &str = "111122223333";
const PODS_ACCOUNT: &str = "999999999999";
const EXPIRY: &str = "2200-01-01T00:00:00Z";
const KEYS: &str = "credentials: {$secret: aws, field: credentials}";
const ROLE: &str = "role_arn: 'arn:aws:iam::111122223333:role/deploy'";
const IRSA: [&str; 2] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE: {dir}token",
    "AWS_ROLE_ARN: arn:aws:iam::999999999999:role/pod",
];

/// Who asked STS for its identity, `terraform` or `guard`, and with which access key.
type Askers = Arc<Mutex<BTreeSet<(&'static str, String)>>>;

/// An access key tells how it was got: `pod+deploy` is the role `deploy`, assumed with the key of the role `pod`.
fn answer(head: &[String], body: &[u8], askers: &Askers) -> String {
    let form: HashMap<_, _> = url::form_urlencoded::parse(body).collect();
    let Some(action) = form.get("Action") else {
        let keys = json!({"AccessKeyId": "container", "SecretAccessKey": "s", "Token": "t", "Expiration": EXPIRY});
        return keys.to_string();
    };
    let signature = header(head, "authorization").and_then(|text| text.split_once("Credential="));
    let signer = signature.and_then(|(_, rest)| rest.split('/').next());
    let result = if let Some(role) = form.get("RoleArn") {
        let key = Vec::from_iter(signer.into_iter().chain(role.rsplit('/').next())).join("+");
        format!(
            "<Credentials><AccessKeyId>{key}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
             <SessionToken>t</SessionToken><Expiration>{EXPIRY}</Expiration></Credentials>"
        )
    } else {
        let key = signer.unwrap();
        let is_terraform =
            header(head, "user-agent").is_some_and(|agent| agent.contains("aws-sdk-go"));
        askers.lock().unwrap().insert((
            if is_terraform { "terraform" } else { "guard" },
            key.to_owned(),
        ));
        let account = if key == "test" || key.ends_with("+deploy") {
            ACCOUNT
        } else {
            PODS_ACCOUNT
        };
        format!(
            "<Account>{account}</Account><Arn>arn:aws:iam::{account}:user/u</Arn><UserId>u</UserId>"
        )
    };
    format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>")
}

/// `env` is the identity that a Pod would be given, and `connection` is the Account's credentials or role.
/// `{sts}` and `{dir}` in `env` stand for the stand-in's address and the sandbox's folder.
fn declared(env: &[&str], connection: &str) -> (Sandbox, Askers) {
    let (sandbox, askers) = (with_tofu(), Askers::default());
    let seen = askers.clone();
    let address = listen(move |mut stream| {
        let Some((head, body)) = read_http(&stream) else {
            return;
        };
        let reply = answer(&head, &body, &seen);
        let _ = write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{reply}",
            reply.len()
        );
    });
    sandbox.write("token", "made-up-token");
    sandbox.write("credentials", CREDENTIALS);
    let env = format!(
        "env:\n  AWS_ENDPOINT_URL_STS: {{sts}}\n  {}\n",
        env.join("\n  ")
    )
    .replace("{sts}", &format!("http://{address}"))
    .replace("{dir}", &sandbox.file("").display().to_string());
    let module = in_s3(&server_variable("AWS_ENDPOINT_URL_SQS"))
        .replace("env:\n", &env)
        .replace(KEYS, &format!("account_id: '{ACCOUNT}', {connection}"));
    declare_module(&sandbox, &module, "");
    declare(&sandbox, "name: one, key: a", "");
    (sandbox, askers)
}

#[track_caller]
fn both_act_as(key: &str, env: &[&str], connection: &str) {
    let (sandbox, askers) = declared(env, connection);
    sandbox.up(0);
    assert_eq!(
        *askers.lock().unwrap(),
        BTreeSet::from([("guard", key.to_owned()), ("terraform", key.to_owned())])
    );
}

#[test]
fn the_accounts_keys_win_over_the_pods_role() {
    both_act_as("test", &IRSA, KEYS);
}

#[test]
fn the_accounts_role_is_assumed_with_the_pods_role() {
    both_act_as("pod+deploy", &IRSA, ROLE);
}

#[test]
fn the_accounts_role_is_assumed_with_keys_from_the_environment() {
    both_act_as(
        "ambient+deploy",
        &[
            "AWS_ACCESS_KEY_ID: ambient",
            "AWS_SECRET_ACCESS_KEY: made-up",
        ],
        ROLE,
    );
}

#[test]
fn the_accounts_role_is_assumed_with_the_containers_credentials() {
    both_act_as(
        "container+deploy",
        &["AWS_CONTAINER_CREDENTIALS_FULL_URI: {sts}/credentials"],
        ROLE,
    );
}

#[test]
fn with_no_credentials_of_the_account_the_guard_checks_the_pods_role_that_terraform_would_take() {
    let (sandbox, _) = declared(
        &[
            IRSA[0],
            IRSA[1],
            "AWS_SHARED_CREDENTIALS_FILE: {dir}credentials",
        ],
        "",
    );
    sandbox
        .up(1)
        .says(&format!("belong to account {PODS_ACCOUNT}, not {ACCOUNT}"));
}
