//! Where Vault is and how to log in.

use std::collections::HashMap;
use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

use crate::CallError;

const ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// The environment variables that configure Vault, by name. Any of them may be a credential.
#[derive(Debug, Default)]
pub struct VaultSettings(HashMap<String, SecretString>);

impl FromIterator<(String, String)> for VaultSettings {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(
            variables
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
        )
    }
}

pub(super) enum Login {
    Token(SecretString),
    AppRole {
        mount: String,
        role_id: String,
        secret_id: Option<SecretString>,
    },
    Kubernetes {
        mount: String,
        role: String,
        token_file: PathBuf,
    },
}

impl VaultSettings {
    pub fn from_environment() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        std::env::vars_os().filter_map(text).collect()
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.0
            .get(name)
            .map(|value| value.expose_secret().trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    pub(super) fn login(&self) -> Result<Login, CallError> {
        let or = |name, default: &str| self.get(name).unwrap_or_else(|| default.to_owned());
        if let Some(token) = self.get("VAULT_TOKEN") {
            Ok(Login::Token(token.into()))
        } else if let Some(role_id) = self.get("VAULT_ROLE_ID") {
            let mount = or("VAULT_APPROLE_MOUNT", "approle");
            Ok(Login::AppRole {
                mount,
                role_id,
                secret_id: self.get("VAULT_SECRET_ID").map(Into::into),
            })
        } else if let Some(role) = self.get("VAULT_KUBE_AUTH_ROLE") {
            let token_file = or("KUBE_SA_TOKEN_PATH", ACCOUNT_TOKEN).into();
            Ok(Login::Kubernetes {
                mount: or("VAULT_KUBE_AUTH_MOUNT", "kubernetes"),
                role,
                token_file,
            })
        } else {
            Err(CallError::permanent(
                "set VAULT_TOKEN, or VAULT_ROLE_ID and VAULT_SECRET_ID, or VAULT_KUBE_AUTH_ROLE",
            ))
        }
    }
}
