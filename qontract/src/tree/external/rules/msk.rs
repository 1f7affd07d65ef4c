//! The rules for the inputs of `aws/msk` and `aws/msk-connect`.

use serde_json::{Value, json};
use trimtab_schemas::SecretEntry;

use super::Draft;
use crate::tree::external::data::{self, Data, filled, is_filled};
use crate::tree::files::Read;

const BROKERS: &str = "broker_node_group_info";

pub(super) fn cluster(draft: &mut Draft<'_>) -> Read<()> {
    draft.set_output_prefix();
    let has_scram = draft
        .data
        .get("client_authentication")
        .is_some_and(|ways| is_filled(&ways["sasl"]["scram"]));
    let users = if has_scram {
        scram_users(draft)?
    } else {
        Data::new()
    };
    draft.set("scram_users", users);

    let subnets = draft
        .data
        .get(BROKERS)
        .and_then(|brokers| brokers["client_subnets"].as_array())
        .map_or(0, Vec::len);
    match draft
        .data
        .get("number_of_broker_nodes")
        .and_then(Value::as_f64)
    {
        Some(nodes) if nodes % subnets as f64 == 0.0 => Ok(()),
        _ => draft.refuse(format!(
            "number_of_broker_nodes must be a multiple of its {subnets} {BROKERS}.client_subnets"
        )),
    }
}

fn scram_users(draft: &mut Draft<'_>) -> Read<Data> {
    let Some(Value::Array(users)) = draft.data.remove("users").filter(is_filled) else {
        return draft.refuse("with SCRAM on, it needs `users`");
    };
    let mut logins = Data::new();
    for user in users {
        let (Some(name), Some(path)) = (user["name"].as_str(), user["secret"]["path"].as_str())
        else {
            return draft.refuse("users: each needs a `name`, and a `secret` with a `path`");
        };
        let entry = SecretEntry {
            path: path.to_owned(),
            version: user["secret"]["version"]
                .as_u64()
                .filter(|version| *version > 0),
        };
        let [username, password] = ["username", "password"].map(|field| entry.field(field));
        logins.insert(
            name.to_owned(),
            json!({"username": username, "password": password}),
        );
        draft.secrets.present.extend([username, password]);
        draft.secrets.exact.insert(entry);
    }
    Ok(logins)
}

pub(super) fn connector(draft: &mut Draft<'_>) -> Read<()> {
    draft.set_output_prefix();
    let identifier = draft.text("msk_cluster")?.unwrap_or_default();
    let cluster = draft
        .inventory
        .find(draft.declaration, "msk_cluster", "msk", &identifier)?;
    draft.parents.insert(cluster.path.clone());

    let servers = SecretEntry::latest(cluster.target()?.secret_store_path(&draft.settings)?)
        .field("bootstrap_brokers_sasl_iam");
    draft.secrets.late.insert(servers.clone());
    draft.set_secret("kafka_cluster_bootstrap_servers", servers);

    let brokers = data::merged(cluster)?.remove(BROKERS).unwrap_or_default();
    let (Some(subnets), Some(groups)) = (
        brokers.get("client_subnets"),
        brokers.get("security_groups"),
    ) else {
        return draft.refuse(format!(
            "{} needs client_subnets and security_groups in its {BROKERS}",
            cluster.path
        ));
    };
    draft.set(
        "vpc",
        json!({"subnets": subnets, "security_groups": groups}),
    );

    let Some(Value::Object(plugin)) = draft.data.get_mut("custom_plugin") else {
        return draft.refuse("it needs a `custom_plugin`");
    };
    if let Some(Value::String(bucket)) = plugin.remove("s3_bucket") {
        plugin.insert(
            "s3_bucket_arn".to_owned(),
            format!("arn:aws:s3:::{bucket}").into(),
        );
    } else if !plugin.contains_key("s3_bucket_arn") {
        return draft.refuse("custom_plugin: it needs an `s3_bucket`");
    }
    filled(&draft.data, "connector_configuration").map_or_else(
        || draft.refuse("it needs a `connector_configuration`"),
        |_| Ok(()),
    )
}
