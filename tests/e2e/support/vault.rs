//! A mount of the real Vault that no other test uses.

use reqwest::Method;
use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};

use super::server_variable;

pub(crate) struct Vault {
    pub(crate) mount: String,
    version: u8,
}

impl Vault {
    pub(crate) fn mount(version: u8) -> Self {
        let vault = Self {
            mount: format!("test-{}", SystemClock.fresh_id()),
            version,
        };
        let options = json!({"type": "kv", "options": {"version": version.to_string()}});
        Self::call(
            Method::POST,
            &format!("sys/mounts/{}", vault.mount),
            options,
        );
        // Version 2 takes a moment to open.
        super::eventually("the mount", || {
            !Self::call(Method::GET, &vault.route("none"), Value::Null)
                .to_string()
                .contains("pgrad")
        });
        vault
    }

    /// As the root user.
    pub(crate) fn call(method: Method, route: &str, body: Value) -> Value {
        let request = reqwest::blocking::Client::new().request(
            method,
            format!("{}/v1/{route}", server_variable("TEST_VAULT_ADDR")),
        );
        request
            .header("X-Vault-Token", server_variable("TEST_VAULT_TOKEN"))
            .json(&body)
            .send()
            .unwrap()
            .json()
            .unwrap_or_default()
    }

    pub(crate) fn variables(&self) -> [(String, String); 3] {
        [
            (
                "TRIMTAB_SECRETS".to_owned(),
                format!("vault://{}", self.mount),
            ),
            ("VAULT_ADDR".to_owned(), server_variable("TEST_VAULT_ADDR")),
            (
                "VAULT_TOKEN".to_owned(),
                server_variable("TEST_VAULT_TOKEN"),
            ),
        ]
    }

    pub(crate) fn route(&self, path: &str) -> String {
        format!(
            "{}/{}{path}",
            self.mount,
            if self.version == 2 { "data/" } else { "" }
        )
    }

    pub(crate) fn read(&self, path: &str) -> Value {
        let mut data = Self::call(Method::GET, &self.route(path), Value::Null)["data"].take();
        if self.version == 2 {
            data["data"].take()
        } else {
            data
        }
    }

    pub(crate) fn write(&self, path: &str, fields: Value) {
        Self::call(
            Method::POST,
            &self.route(path),
            if self.version == 2 {
                json!({"data": fields})
            } else {
                fields
            },
        );
    }
}
