//! An AWS Account's `connection`, and the environment variables that pass it to modules.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{EnvValue, SecretRef};

/// The prefix of the variables below, for a resource's own account.
pub const OWN: &str = "TRIMTAB_AWS_";
/// The prefix of the same variables for a second account that a built-in type works in.
pub const OTHER: &str = "TRIMTAB_OTHER_AWS_";
/// The variable that holds the text of an AWS shared credentials file.
pub const CREDENTIALS: &str = "CREDENTIALS";
/// The variables that hold a key pair, for an Account that has no credentials file.
pub const ACCESS_KEY_ID: &str = "ACCESS_KEY_ID";
pub const SECRET_ACCESS_KEY: &str = "SECRET_ACCESS_KEY";
pub const ACCOUNT_ID: &str = "ACCOUNT_ID";
pub const ROLE_ARN: &str = "ROLE_ARN";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwsConnection {
    region: Option<String>,
    account_id: Option<String>,
    credentials: Option<SecretRef>,
    role_arn: Option<String>,
}

/// The connection that a tree gives an AWS account: its secret holds a key pair, and not a file.
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub access_key_id: SecretRef,
    pub secret_access_key: SecretRef,
}

impl KeyPair {
    /// Returns the keys as variables whose names start with `prefix`.
    pub fn variables(&self, prefix: &str) -> BTreeMap<String, EnvValue> {
        [
            (ACCESS_KEY_ID, &self.access_key_id),
            (SECRET_ACCESS_KEY, &self.secret_access_key),
        ]
        .map(|(name, key)| (format!("{prefix}{name}"), EnvValue::Secret(key.clone())))
        .into()
    }
}

impl AwsConnection {
    /// Returns the connection as variables whose names start with `prefix`. The region is set only
    /// for [`OWN`], under AWS's standard names.
    pub fn variables(&self, prefix: &str) -> BTreeMap<String, EnvValue> {
        let text = |text: &Option<String>| text.clone().map(EnvValue::Text);
        let named = [
            (CREDENTIALS, self.credentials.clone().map(EnvValue::Secret)),
            (ACCOUNT_ID, text(&self.account_id)),
            (ROLE_ARN, text(&self.role_arn)),
        ];
        let regions = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| {
            (
                name.to_owned(),
                text(&self.region).filter(|_| prefix == OWN),
            )
        });
        let all = named
            .into_iter()
            .map(|(name, value)| (format!("{prefix}{name}"), value))
            .chain(regions);
        all.filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}
