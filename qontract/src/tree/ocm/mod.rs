//! Reads what is managed through OpenShift Cluster Manager: machine pools here, and upgrades in
//! `upgrades`.

mod sectors;
mod upgrades;

use serde_json::{Value, json};
use trimtab_producer::Login;
use trimtab_schemas::Integration::OcmMachinePools;

use super::field::Field;
use super::files::Read;
use super::reader::{Reader, Unit, builtin};
use super::{CLUSTER, cluster};

/// How many undeclared pools one run may delete without approval.
const MOST_PRUNED: usize = 1;

pub(super) fn read(reader: &mut Reader<'_>) {
    reader.each_file(OcmMachinePools, CLUSTER, |reader, cluster| {
        let Some(list) = cluster.get("machinePools")? else {
            return Ok(());
        };
        let (Some(organisation), false) = (cluster.get("ocm")?, cluster::disables(&cluster, OcmMachinePools)?) else {
            return Ok(());
        };
        let (pools, path) = (list.items()?, format!("ocm/{}/machine-pools/{}", organisation.text("name")?, cluster.text("name")?));
        let unit = Unit { integration: OcmMachinePools, path, field: list, items: pools.len(), namespace: None };
        reader.add(unit, |_| {
            let is_hosted = cluster.get("spec")?.map_or(Ok(false), |spec| spec.flag("hypershift"))?;
            let pools = pools.into_iter().map(|entry| pool(&entry?, is_hosted)).collect::<Read<Vec<_>>>()?;
            let spec = json!({"pools": pools, "prune": true, "max_pruned": MOST_PRUNED, "keep_undeclared": true});
            Ok(builtin(spec, login(&organisation)))
        })
    });
    upgrades::read(reader);
}

fn pool(entry: &Field<'_>, is_hosted: bool) -> Read<Value> {
    let mut pool = entry.as_mapping()?;
    // qontract-reconcile sends no empty labels or taints, and a subnet only for a node pool.
    let is_empty = |value: &Value| [json!(null), json!({}), json!([])].contains(value);
    pool.retain(|name, value| !is_empty(value) && (is_hosted || name != "subnet"));
    if entry.get("delete")?.is_some() {
        return Err(entry.problem("a machine pool has no `delete`; remove it from the list"));
    }
    Ok(pool.into())
}

/// An organisation logs in with its own client, or else with that of its environment.
fn login(organisation: &Field<'_>) -> Login {
    let connection = || {
        let environment = organisation.need("environment")?;
        let client = if organisation.filled("accessTokenClientId")?.is_some() {
            organisation
        } else {
            &environment
        };
        Ok(json!({
            "url": environment.text("url")?,
            "organization_id": organisation.text("orgId")?,
            "token_url": client.text("accessTokenUrl")?,
            "client_id": client.text("accessTokenClientId")?,
            "client_secret": client.need("accessTokenClientSecret")?.as_secret()?,
        }))
    };
    Login {
        connection: Some(connection()),
        ..Login::default()
    }
}
