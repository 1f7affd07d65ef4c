//! Turns a cluster's `account-tgw` connections into transit gateway attachments.

use serde_json::json;
use trimtab_backends::{Clock, SystemClock};
use trimtab_producer::{Login, TreeBuiltin};
use trimtab_schemas::Integration::TerraformTgwAttachments;
use trimtab_schemas::aws::KeyPair;

use super::CLUSTER;
use super::cluster::disables;
use super::field::Field;
use super::files::Read;
use super::reader::{Reader, Unit, builtin};

const ATTACHMENT: &str = "aws_ec2_transit_gateway_vpc_attachment";

pub(super) fn read(reader: &mut Reader<'_>) {
    reader.each_file(TerraformTgwAttachments, CLUSTER, |reader, cluster| {
        for connection in cluster
            .get("peering")?
            .map_or(Ok(Vec::new()), |peering| peering.all("connections"))?
        {
            if connection.text("provider")? != "account-tgw" {
                reader.contents.ignored.resources += 1;
                continue;
            }
            let account = connection.need("account")?;
            if !disables(&account, TerraformTgwAttachments)? {
                let path = format!(
                    "aws/{}/tgw-attachment/{}",
                    account.text("name")?,
                    connection.text("name")?
                );
                let unit = Unit {
                    integration: TerraformTgwAttachments,
                    path,
                    field: connection,
                    items: 1,
                    namespace: None,
                };
                reader.add(unit, |_| attachment(&connection, &account, &cluster))?;
            }
        }
        Ok(())
    });
}

fn attachment<'a>(
    connection: &Field<'a>,
    account: &Field<'a>,
    cluster: &Field<'a>,
) -> Read<TreeBuiltin> {
    let (settings, role) = (cluster.need("spec")?, connection.filled("assumeRole")?);
    // The gateways' account assumes the role. Without one, the cluster's own account is used.
    let of_cluster = match (&role, settings.get("account")?) {
        (Some(_), _) => *account,
        (None, Some(own)) => own,
        (None, None) => return Err(connection.problem("it needs `assumeRole`, since trimtab does not ask OCM for the role that it grants; `ocm get` of the cluster's aws_infrastructure_access_role_grants shows it")),
    };
    let tags = connection.mapping("tags")?;
    let spec = json!({
        "all_gateways": tags.is_empty(),
        "tags": tags,
        "cluster": {
            "account": format!("aws/{}", of_cluster.text("name")?),
            "region": settings.text("region")?,
            "vpc_cidr": cluster.need("network")?.text("vpc")?,
            "assume_role": role,
        },
        "cidr_block": connection.filled("cidrBlock")?,
        "cidr_blocks": connection.texts("cidrBlocks")?,
        "manage_routes": connection.flag("manageRoutes")?,
        "manage_security_groups": connection.flag("manageSecurityGroups")?,
        "manage_route53_associations": connection.flag("manageRoute53Associations")?,
        "allow_private_hcp_api_access": connection.flag("allowPrivateHcpApiAccess")? && settings.flag("hypershift")? && settings.flag("private")?,
    });
    let mut login = Login::default();
    for account in [account, &of_cluster] {
        if let Some(token) = account.get("automationToken")? {
            let (entry, name) = (
                token.as_secret_entry()?,
                format!("aws/{}", account.text("name")?),
            );
            let keys = KeyPair {
                access_key_id: entry.field("aws_access_key_id"),
                secret_access_key: entry.field("aws_secret_access_key"),
            };
            login
                .aws_keys
                .insert(name.parse().map_err(|error| account.problem(error))?, keys);
        }
    }
    Ok(TreeBuiltin {
        delete: is_to_be_deleted(connection, account)?,
        ..builtin(spec, login)
    })
}

/// Whether the connection has `delete: true`. As in qontract-reconcile, its account must allow that.
fn is_to_be_deleted(connection: &Field<'_>, account: &Field<'_>) -> Read<bool> {
    let is_asked_for = connection.flag("delete")?;
    if !is_asked_for || account.flag("enableDeletion")? {
        return Ok(is_asked_for);
    }
    let (prefix, now) = (
        connection.text("name")? + "-",
        SystemClock.now().to_string(),
    );
    for approval in account.all("deletionApprovals")? {
        // An approval lasts to the end of its day, and such dates sort as text.
        if approval.text("type")? == ATTACHMENT
            && approval.text("name")?.starts_with(&prefix)
            && now <= approval.text("expiration")? + "T24"
        {
            return Ok(true);
        }
    }
    Err(connection.problem(format!(
        "delete: its account needs `enableDeletion: true`, or an entry in `deletionApprovals` for the {ATTACHMENT} `{prefix}GATEWAY`; if it is already destroyed, remove the connection"
    )))
}
