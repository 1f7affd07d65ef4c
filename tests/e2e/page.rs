//! The page in real Chromium. The tests themselves are in `tests/page/`.

use serde_json::{Value, json};

use crate::support::{Sandbox, Setup, server_variable};

fn passes(file: &str, settings: Value, module: Value) {
    let ran = std::process::Command::new(server_variable("TEST_PLAYWRIGHT_PYTHON"))
        .args([
            "-B",
            &format!("{}/tests/page/{file}", env!("CARGO_MANIFEST_DIR")),
        ])
        .env("TEST_TRIMTAB", env!("CARGO_BIN_EXE_trimtab"))
        .env("TEST_PAGE_SETTINGS", settings.to_string())
        .env("TEST_PAGE_MODULE", module.to_string())
        .output()
        .unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
}

#[test]
fn each_view_works_on_sqlite() {
    passes("test_page.py", json!({}), json!({}));
}

#[test]
fn a_team_signs_in_and_steers_on_dynamodb_and_rabbitmq() {
    let url = server_variable("AWS_ENDPOINT_URL_SQS");
    let module = json!({
        "backend": {"s3": {"bucket": crate::terraform::new_bucket(&url), "region": "us-east-1", "use_path_style": true}},
        "env": {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"},
    });
    passes(
        "test_team.py",
        json!(Sandbox::uninitialised(Setup::RabbitMq).env),
        module,
    );
}
