//! Asks AWS for the cluster's VPC and the matching transit gateways. Finding no VPC or no gateway
//! is an error, since an empty configuration would plan to delete every attachment.

use std::collections::BTreeMap;

use serde_json::Value;
use trimtab_backends::CallError;

use super::Spec;
use crate::aws::{Aws, items};

#[derive(Default)]
pub(super) struct Network {
    /// The cluster's account, if it is not the gateways' own.
    pub(super) shared_with: Option<String>,
    pub(super) vpc: String,
    /// One subnet id for each availability zone.
    pub(super) subnets: Vec<String>,
    pub(super) route_tables: Vec<String>,
    pub(super) api_group: Option<String>,
    pub(super) private_zones: Vec<String>,
    pub(super) gateways: Vec<Gateway>,
}

#[derive(Default)]
pub(super) struct Gateway {
    pub(super) id: String,
    pub(super) arn: String,
    pub(super) peers: Vec<Peer>,
    /// Whether the cluster's account can already use the gateway.
    pub(super) is_visible_to_cluster: bool,
    /// The VPC's attachment to the gateway, if it has one.
    pub(super) attachment: Option<String>,
    pub(super) accepts_by_itself: bool,
    pub(super) associates_by_default: bool,
    pub(super) propagates_by_default: bool,
}

/// A gateway that is peered with one that the VPC attaches to.
#[derive(Default)]
pub(super) struct Peer {
    pub(super) id: String,
    pub(super) region: String,
    pub(super) attachment: String,
    pub(super) route_table: String,
    /// The default security group of each VPC that is attached to this peer, by VPC id.
    pub(super) groups: BTreeMap<String, String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Calls EC2's `Describe{what}`, and returns the members of `list`. `filter` narrows the reply;
/// callers still check each member.
async fn describe(
    aws: &Aws,
    region: &str,
    what: &str,
    list: &str,
    filter: Option<(&str, &str)>,
) -> Result<Vec<Value>, CallError> {
    let parameters = Vec::from_iter(
        filter
            .into_iter()
            .flat_map(|(name, value)| [("Filter.1.Name", name), ("Filter.1.Value.1", value)]),
    );
    aws.query("ec2", region, &format!("Describe{what}"), &parameters, list)
        .await
}

pub(super) async fn network(
    spec: &Spec,
    of_gateways: &Aws,
    of_cluster: &Aws,
) -> Result<Network, CallError> {
    let (region, cidr) = (spec.cluster.region.as_str(), &spec.cluster.vpc_cidr.0);
    let mut vpcs = describe(of_cluster, region, "Vpcs", "vpcSet", None).await?;
    vpcs.retain(|vpc| vpc["cidrBlock"] == *cidr);
    let [vpc] = &vpcs[..] else {
        return Err(CallError::passing(format!(
            "{} VPCs of {} in {region} have the CIDR {cidr}; exactly one must",
            vpcs.len(),
            spec.cluster.account
        )));
    };
    let (vpc, account, owner) = (
        text(&vpc["vpcId"]),
        of_cluster.account_id().await?,
        of_gateways.account_id().await?,
    );
    let in_vpc =
        async |what, list| describe(of_cluster, region, what, list, Some(("vpc-id", &vpc))).await;

    let mut by_zone: BTreeMap<String, String> = BTreeMap::new();
    let attachments = describe(
        of_cluster,
        region,
        "TransitGatewayVpcAttachments",
        "transitGatewayVpcAttachments",
        Some(("vpc-id", &vpc)),
    )
    .await?;
    let in_use: Vec<Value> = attachments
        .iter()
        .flat_map(|attachment| items(&attachment["subnetIds"]))
        .collect();
    // In each zone, choose a subnet that is attached already, or else the lowest id, so that the
    // order of AWS's list does not matter.
    let mut subnets = in_vpc("Subnets", "subnetSet").await?;
    subnets.sort_by_key(|subnet| {
        (
            !in_use.contains(&subnet["subnetId"]),
            text(&subnet["subnetId"]),
        )
    });
    for subnet in subnets {
        by_zone
            .entry(text(&subnet["availabilityZone"]))
            .or_insert(text(&subnet["subnetId"]));
    }
    let route_tables = in_vpc("RouteTables", "routeTableSet")
        .await?
        .iter()
        .map(|table| text(&table["routeTableId"]))
        .collect();
    let mut network = Network {
        shared_with: (account != owner).then_some(account),
        subnets: by_zone.into_values().collect(),
        route_tables,
        ..Network::default()
    };
    if spec.allow_private_hcp_api_access {
        let endpoints = in_vpc("VpcEndpoints", "vpcEndpointSet").await?;
        let is_api = |endpoint: &&Value| {
            items(&endpoint["tagSet"]).iter().any(|tag| {
                tag["key"] == "AWSEndpointService"
                    && text(&tag["value"]).ends_with("private-router")
            })
        };
        let group = endpoints
            .iter()
            .filter(is_api)
            .flat_map(|endpoint| items(&endpoint["groupSet"]))
            .map(|group| text(&group["groupId"]))
            .min();
        network.api_group = Some(group.ok_or_else(|| {
            CallError::passing(format!(
                "{vpc} has no endpoint for a private hosted control plane"
            ))
        })?);
    }
    if spec.manage_route53_associations {
        let zones = of_gateways
            .hosted_zones(region)
            .await?
            .into_iter()
            .filter(|zone| zone["Config"]["PrivateZone"] == "true");
        network.private_zones = zones
            .map(|zone| text(&zone["Id"]).replace("/hostedzone/", ""))
            .collect();
    }
    let visible = match network.shared_with {
        Some(_) => {
            describe(
                of_cluster,
                region,
                "TransitGateways",
                "transitGatewaySet",
                None,
            )
            .await?
        }
        None => Vec::new(),
    };
    for gateway in describe(
        of_gateways,
        region,
        "TransitGateways",
        "transitGatewaySet",
        None,
    )
    .await?
    {
        let tags = items(&gateway["tagSet"]);
        let has_tags = spec.tags.iter().all(|(key, value)| {
            tags.iter()
                .any(|tag| tag["key"] == *key && tag["value"] == *value)
        });
        if has_tags && !text(&gateway["state"]).starts_with("delet") {
            let id = text(&gateway["transitGatewayId"]);
            let is_enabled = |option: &str| gateway["options"][option] == "enable";
            network.gateways.push(Gateway {
                is_visible_to_cluster: visible.iter().any(|other| other["transitGatewayId"] == id),
                attachment: attachments
                    .iter()
                    .filter(|found| found["transitGatewayId"] == id && found["vpcId"] == vpc)
                    .find(|found| {
                        !["deleted", "deleting", "failed", "rejected"]
                            .contains(&text(&found["state"]).as_str())
                    })
                    .map(|found| text(&found["transitGatewayAttachmentId"])),
                accepts_by_itself: is_enabled("autoAcceptSharedAttachments"),
                associates_by_default: is_enabled("defaultRouteTableAssociation"),
                propagates_by_default: is_enabled("defaultRouteTablePropagation"),
                peers: peers(spec, of_gateways, &id, &owner).await?,
                arn: text(&gateway["transitGatewayArn"]),
                id,
            });
        }
    }
    if network.gateways.is_empty() {
        return Err(CallError::passing(format!(
            "no transit gateway in {region} has those tags; check the spec's `tags`"
        )));
    }
    Ok(Network { vpc, ..network })
}

async fn peers(spec: &Spec, aws: &Aws, gateway: &str, owner: &str) -> Result<Vec<Peer>, CallError> {
    let mut peers = Vec::new();
    if !spec.manage_routes && !spec.manage_security_groups {
        return Ok(peers);
    }
    for peering in describe(
        aws,
        &spec.cluster.region,
        "TransitGatewayPeeringAttachments",
        "transitGatewayPeeringAttachments",
        None,
    )
    .await?
    {
        let sides = [&peering["requesterTgwInfo"], &peering["accepterTgwInfo"]];
        let Some(other) = (0..2)
            .find(|own| sides[*own]["transitGatewayId"] == gateway)
            .map(|own| sides[1 - own])
        else {
            continue;
        };
        let (id, region) = (text(&other["transitGatewayId"]), text(&other["region"]));
        if peering["state"] != "available" || other["ownerId"] != owner {
            continue;
        }
        let gateways = describe(aws, &region, "TransitGateways", "transitGatewaySet", None).await?;
        let route_table = gateways
            .iter()
            .find(|found| found["transitGatewayId"] == id)
            .map(|found| text(&found["options"]["propagationDefaultRouteTableId"]));
        let mut groups = BTreeMap::new();
        if spec.manage_security_groups {
            let attached = describe(
                aws,
                &region,
                "TransitGatewayVpcAttachments",
                "transitGatewayVpcAttachments",
                Some(("transit-gateway-id", &id)),
            )
            .await?;
            let is_attached = |group: &&Value| {
                attached.iter().any(|attachment| {
                    attachment["vpcId"] == group["vpcId"] && attachment["state"] == "available"
                })
            };
            let defaults = describe(
                aws,
                &region,
                "SecurityGroups",
                "securityGroupInfo",
                Some(("group-name", "default")),
            )
            .await?;
            groups = defaults
                .iter()
                .filter(is_attached)
                .map(|group| (text(&group["vpcId"]), text(&group["groupId"])))
                .collect();
        }
        peers.push(Peer {
            id,
            region,
            attachment: text(&peering["transitGatewayAttachmentId"]),
            route_table: route_table.unwrap_or_default(),
            groups,
        });
    }
    Ok(peers)
}
