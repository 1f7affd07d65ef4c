//! How a tree says to reach a cluster, and which integrations must leave it alone.

use serde_json::json;
use trimtab_producer::{Login, Problem};
use trimtab_schemas::Integration;

use super::field::Field;
use super::files::Read;

/// Whether the `disable` of a cluster, an account or an organisation names the integration.
pub(super) fn disables(file: &Field<'_>, integration: Integration) -> Read<bool> {
    let names = file
        .get("disable")?
        .map(|disable| disable.texts("integrations"))
        .transpose()?;
    Ok(names
        .unwrap_or_default()
        .iter()
        .any(|name| name.replace('_', "-") == integration.to_string()))
}

/// A namespace that an integration visits.
pub(super) struct Place<'a> {
    pub(super) namespace: Field<'a>,
    pub(super) cluster: Field<'a>,
    pub(super) name: String,
    pub(super) cluster_name: String,
}

impl<'a> Place<'a> {
    /// Returns `None` if the namespace is being deleted, or its cluster disables the integration.
    pub(super) fn of(namespace: Field<'a>, integration: Integration) -> Read<Option<Self>> {
        let cluster = namespace.need("cluster")?;
        if namespace.flag("delete")? || disables(&cluster, integration)? {
            return Ok(None);
        }
        Ok(Some(Self {
            namespace,
            cluster,
            name: namespace.text("name")?,
            cluster_name: cluster.text("name")?,
        }))
    }

    /// The path of the namespace's manifests for `integration`. A namespace's name has no dot.
    pub(super) fn manifests_path(&self, integration: Integration) -> String {
        format!(
            "kubernetes/{}/manifests/{}.{integration}",
            self.cluster_name, self.name
        )
    }

    pub(super) fn login(&self, warnings: &mut Vec<Problem>) -> Read<Login> {
        login(
            &self.cluster,
            self.namespace.flag("clusterAdmin")?,
            warnings,
        )
    }
}

/// Returns the secret of the first active entry of the list of tokens, or else the single token.
fn token<'a>(cluster: &Field<'a>, [list, single]: [&'a str; 2]) -> Read<Option<Field<'a>>> {
    for entry in cluster.list(list)? {
        let entry = entry?;
        if entry.flag("active")?
            && !entry.flag("delete")?
            && let Some(secret) = entry.get("secret")?
        {
            return Ok(Some(secret));
        }
    }
    cluster.get(single)
}

pub(super) fn login(
    cluster: &Field<'_>,
    is_admin: bool,
    warnings: &mut Vec<Problem>,
) -> Read<Login> {
    let names = if is_admin {
        [
            "clusterAdminAutomationTokens",
            "clusterAdminAutomationToken",
        ]
    } else {
        ["automationTokens", "automationToken"]
    };
    let (name, mut login) = (
        cluster.text("name")?,
        Login {
            is_admin,
            ..Login::default()
        },
    );
    if let Some(jump_host) = cluster.get("jumpHost")? {
        warnings.push(jump_host.problem(format!("trimtab uses no jumpHost. If workers cannot reach the cluster directly, declare an Account kubernetes/{name} with a `context` that can")));
    }
    let (Some(server), Some(token)) = (cluster.filled("serverUrl")?, token(cluster, names)?) else {
        let cause = format!(
            "cluster {name} needs a serverUrl and {}, or an Account kubernetes/{name} with a `connection`",
            names[1]
        );
        login.connection = Some(Err(cluster.problem(cause)));
        return Ok(login);
    };
    // qontract-reconcile reads a token's whole entry, and so ignores its `format`.
    let entry = token.as_secret_entry()?;
    let mut connection = json!({"server": server, "token": entry.field(&token.text("field")?)});
    if cluster.flag("insecureSkipTLSVerify")? {
        connection["insecure_skip_tls_verify"] = true.into();
    }
    login.expected.insert(entry.field("server"), server);
    login.connection = Some(Ok(connection));
    Ok(login)
}
