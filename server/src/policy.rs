//! The file of `serve --access`: how people sign in, the tokens of programs, and who has which role.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use trimtab_schemas::Glob;
use utoipa::ToSchema;

use crate::error::SettingError;

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Viewer,
    Operator,
    Approver,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub(crate) oidc: Option<Provider>,
    #[serde(default)]
    pub(crate) tokens: Vec<NamedToken>,
    #[serde(default)]
    pub(crate) grants: Vec<Grant>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Provider {
    pub(crate) issuer: String,
    pub(crate) client_id: String,
    /// The scopes to ask for besides `openid`.
    #[serde(default = "usual_scopes")]
    pub(crate) scopes: Vec<String>,
    pub(crate) name_claim: Option<String>,
    #[serde(default = "usual_groups_claim")]
    pub(crate) groups_claim: String,
}

fn usual_scopes() -> Vec<String> {
    ["profile", "email", "groups"].map(str::to_owned).into()
}

fn usual_groups_claim() -> String {
    "groups".to_owned()
}

/// Only a token's digest is in the file, so that the file can be kept in git.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamedToken {
    pub(crate) name: String,
    pub(crate) sha256: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grant {
    #[serde(skip_serializing)]
    pub(crate) group: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) token: Option<String>,
    pub(crate) role: Role,
    #[serde(default = "everywhere")]
    #[schema(value_type = Vec<String>)]
    pub(crate) within: Vec<Glob>,
    /// Whether it also allows `exec` on the server, which can read the resource's secrets.
    #[serde(default)]
    pub(crate) exec: bool,
}

fn everywhere() -> Vec<Glob> {
    vec![Glob::everything()]
}

impl Grant {
    /// What `TRIMTAB_API_TOKEN` allows, as does a server with no token at all.
    pub(crate) fn of_shared_token() -> Self {
        Self {
            group: None,
            token: None,
            role: Role::Approver,
            within: everywhere(),
            exec: false,
        }
    }
}

impl Policy {
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let refuse = |cause: String| Err(SettingError(format!("--access: {cause}")));
        let (mut names, mut digests) = (BTreeSet::new(), BTreeSet::new());
        for NamedToken { name, sha256 } in &self.tokens {
            if hex::decode(sha256).map_or(true, |digest| digest.len() != 32) {
                return refuse(format!(
                    "the `sha256` of token `{name}` must be 64 hex digits, as from `printf %s TOKEN | sha256sum`"
                ));
            } else if sha256.eq_ignore_ascii_case(&trimtab_schemas::canonical::sha256_hex(b"")) {
                return refuse(format!(
                    "the `sha256` of token `{name}` is that of an empty text; was the token's variable set?"
                ));
            } else if !digests.insert(sha256.to_lowercase()) {
                return refuse(format!("token `{name}` has the same `sha256` as another"));
            }
            names.insert(name);
        }
        for (number, grant) in (1..).zip(&self.grants) {
            let fault = match (&grant.group, &grant.token) {
                (Some(_), Some(_)) | (None, None) => "needs either `group` or `token`".to_owned(),
                (Some(_), _) if self.oidc.is_none() => {
                    "is for a group, which needs `oidc`".to_owned()
                }
                (_, Some(name)) if !names.contains(name) => {
                    format!("is for token `{name}`, which is not in `tokens`")
                }
                _ if grant.within.is_empty() => {
                    "has an empty `within`; leave that out for the whole fleet".to_owned()
                }
                _ if grant.exec && grant.role != Role::Approver => {
                    "has `exec`, which needs the role `approver`".to_owned()
                }
                _ => continue,
            };
            return refuse(format!("grant {number} {fault}"));
        }
        Ok(())
    }

    pub(crate) fn grants_of_token(&self, name: &str) -> Vec<Grant> {
        self.grants
            .iter()
            .filter(|grant| grant.token.as_deref() == Some(name))
            .cloned()
            .collect()
    }

    pub(crate) fn grants_of_groups(&self, groups: &[String]) -> Vec<Grant> {
        let is_theirs = |grant: &&Grant| {
            grant
                .group
                .as_ref()
                .is_some_and(|group| groups.contains(group))
        };
        self.grants.iter().filter(is_theirs).cloned().collect()
    }
}
