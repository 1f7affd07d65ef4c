//! Writes the attachment's configuration in Terraform's JSON, with qontract-reconcile's resource
//! names. Nothing here does I/O.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};
use trimtab_schemas::StatePath;

use super::Spec;
use super::discover::Network;
use crate::aws::OTHER_PROFILE;

const CLUSTER: &str = "aws.cluster";

pub(super) fn providers(
    spec: &Spec,
    has_own_credentials: bool,
    peers_regions: &BTreeSet<String>,
) -> Value {
    let region = &spec.cluster.region;
    let mut of_cluster = json!({"alias": "cluster", "region": region});
    if has_own_credentials {
        of_cluster["profile"] = json!(OTHER_PROFILE);
    }
    let of_peers = peers_regions
        .iter()
        .map(|region| json!({"alias": region, "region": region}));
    json!({"aws": Value::from_iter([json!({"region": region}), of_cluster].into_iter().chain(of_peers))})
}

fn route_name(id: &str, table: &str, cidr: &str) -> String {
    format!(
        "{id}-{table}-dest-{}",
        cidr.replace('.', "-").replace('/', "_")
    )
}

/// Adds the resources, outputs and `moved` blocks to `configuration`. `in_state` holds the
/// addresses in the state. An accepter among them stays declared, since removing it would undo what
/// it accepted.
pub(super) fn resources(
    configuration: &mut Value,
    path: &StatePath,
    spec: &Spec,
    network: &Network,
    in_state: &HashSet<String>,
) {
    let (mut resources, mut moved, mut attachments) = (json!({}), Vec::new(), json!({}));
    // Adds a resource, and returns its address.
    let mut add = |kind: &str, name: &str, body: Value| {
        resources[kind][name] = body;
        format!("{kind}.{name}")
    };
    let of = |address: &str, attribute: &str| format!("${{{address}.{attribute}}}");
    let ([_, account, _, identifier], vpc, vpc_cidr) =
        (path.segments(), &network.vpc, &spec.cluster.vpc_cidr.0);
    for gateway in &network.gateways {
        let (id, label) = (
            format!("{}-{vpc}", gateway.id),
            format!("{identifier}_{account}-{}", gateway.id),
        );
        // A Terraform name holds no dot, and starts with no digit.
        let connection = format!(
            "{}{}",
            if label.starts_with(|c: char| c.is_ascii_digit()) {
                "_"
            } else {
                ""
            },
            label.replace('.', "_")
        );
        let tags = json!({"managed_by_integration": "terraform_tgw_attachments", "Name": label});
        let mut needs = Vec::new();
        if let Some(principal) = &network.shared_with {
            let share = add(
                "aws_ram_resource_share",
                &connection,
                json!({"name": label, "allow_external_principals": true, "tags": tags}),
            );
            let arn = of(&share, "arn");
            let invited = add(
                "aws_ram_principal_association",
                &connection,
                json!({"principal": principal, "resource_share_arn": arn}),
            );
            let accepter = "aws_ram_resource_share_accepter";
            if !gateway.is_visible_to_cluster
                || in_state.contains(&format!("{accepter}.{connection}"))
            {
                let body =
                    json!({"provider": CLUSTER, "share_arn": arn, "depends_on": [share, invited]});
                needs.push(add(accepter, &connection, body));
            }
            needs.extend([
                invited,
                add(
                    "aws_ram_resource_association",
                    &id,
                    json!({"resource_arn": gateway.arn, "resource_share_arn": arn}),
                ),
            ]);
        }
        let body = json!({"provider": CLUSTER, "subnet_ids": network.subnets, "transit_gateway_id": gateway.id, "vpc_id": vpc, "tags": tags, "depends_on": needs});
        let mut attached = add("aws_ec2_transit_gateway_vpc_attachment", &id, body);
        attachments[&gateway.id] = json!(of(&attached, "id"));
        let accepter = "aws_ec2_transit_gateway_vpc_attachment_accepter";
        if network.shared_with.is_some()
            && (!gateway.accepts_by_itself || in_state.contains(&format!("{accepter}.{id}")))
        {
            let body = json!({
                "transit_gateway_attachment_id": of(&attached, "id"),
                "transit_gateway_default_route_table_association": gateway.associates_by_default,
                "transit_gateway_default_route_table_propagation": gateway.propagates_by_default,
                "tags": tags,
            });
            attached = add(accepter, &id, body);
        }
        for table in network.route_tables.iter().filter(|_| spec.manage_routes) {
            for cidr in spec.destinations() {
                let body = json!({"provider": CLUSTER, "route_table_id": table, "destination_cidr_block": cidr, "transit_gateway_id": gateway.id, "depends_on": [attached]});
                let route = add("aws_route", &route_name(&id, table, cidr), body);
                moved.extend(
                    spec.cidr_block
                        .iter()
                        .filter(|older| older.0 == cidr)
                        .map(|_| json!({"from": format!("aws_route.{id}-{table}"), "to": route})),
                );
            }
        }
        let ingress = |provider: &str, group: &str, protocol: &str, port: u16, sources: Value| json!({"provider": provider, "type": "ingress", "security_group_id": group, "protocol": protocol, "from_port": port, "to_port": port, "cidr_blocks": sources});
        for peer in &gateway.peers {
            let provider = format!("aws.{}", peer.region);
            if spec.manage_routes
                && peer.region != spec.cluster.region
                && !peer.route_table.is_empty()
            {
                let body = json!({"provider": provider, "destination_cidr_block": vpc_cidr, "transit_gateway_attachment_id": peer.attachment, "transit_gateway_route_table_id": peer.route_table});
                add(
                    "aws_ec2_transit_gateway_route",
                    &format!("{id}-{}", peer.id),
                    body,
                );
            }
            for (other_vpc, group) in peer.groups.iter().filter(|(other, _)| *other != vpc) {
                add(
                    "aws_security_group_rule",
                    &format!("{id}-{other_vpc}"),
                    ingress(&provider, group, "-1", 0, json!([vpc_cidr])),
                );
            }
        }
        if let Some(group) = &network.api_group {
            add(
                "aws_security_group_rule",
                &format!("api-access-from-tgw-{connection}"),
                ingress(CLUSTER, group, "tcp", 443, json!(spec.destinations())),
            );
        }
        for zone in &network.private_zones {
            let name = format!("{id}-{zone}");
            let allowed = add(
                "aws_route53_vpc_association_authorization",
                &name,
                json!({"vpc_id": vpc, "zone_id": zone}),
            );
            add(
                "aws_route53_zone_association",
                &name,
                json!({"provider": CLUSTER, "vpc_id": of(&allowed, "vpc_id"), "zone_id": of(&allowed, "zone_id")}),
            );
        }
    }
    configuration["resource"] = resources;
    configuration["output"] =
        json!({"vpc_id": {"value": vpc}, "attachment_ids": {"value": attachments}});
    if !moved.is_empty() {
        configuration["moved"] = json!(moved);
    }
}

#[cfg(test)]
mod tests {
    use super::super::discover::{Gateway, Peer};
    use super::*;

    fn rendered(spec: Value) -> Value {
        rendered_for(spec, Gateway::default(), &[])
    }

    fn rendered_for(mut spec: Value, gateway: Gateway, in_state: &[&str]) -> Value {
        (spec["tags"], spec["cluster"]) = (
            json!({"a": "b"}),
            json!({"account": "aws/c", "region": "us-east-1", "vpc_cidr": "10.1.0.0/16"}),
        );
        let peer = Peer {
            id: "tgw-9".into(),
            region: "eu-west-1".into(),
            route_table: "rtb-9".into(),
            groups: [("vpc-9".into(), "sg-9".into())].into(),
            ..Peer::default()
        };
        let network = Network {
            shared_with: Some("111122223333".into()),
            vpc: "vpc-2".into(),
            route_tables: vec!["rtb-3".into()],
            api_group: Some("sg-1".into()),
            private_zones: vec!["Z1".into()],
            gateways: vec![Gateway {
                id: "tgw-1".into(),
                peers: vec![peer],
                ..gateway
            }],
            ..Network::default()
        };
        let mut configuration = json!({});
        resources(
            &mut configuration,
            &"aws/net/tgw-attachment/shop".parse().unwrap(),
            &serde_json::from_value(spec).unwrap(),
            &network,
            &in_state
                .iter()
                .map(|address| (*address).to_owned())
                .collect(),
        );
        configuration
    }

    #[test]
    fn routes_are_named_by_destination_and_only_the_older_form_is_moved() {
        let found = rendered(
            json!({"manage_routes": true, "cidr_block": "172.16.0.0/16", "cidr_blocks": ["10.240.0.0/12", "172.16.0.0/16"]}),
        );
        let names =
            |kind: &str| Vec::from_iter(found["resource"][kind].as_object().unwrap().keys());
        assert_eq!(
            names("aws_route"),
            [
                "tgw-1-vpc-2-rtb-3-dest-10-240-0-0_12",
                "tgw-1-vpc-2-rtb-3-dest-172-16-0-0_16"
            ]
        );
        assert_eq!(
            found["moved"],
            json!([{"from": "aws_route.tgw-1-vpc-2-rtb-3", "to": "aws_route.tgw-1-vpc-2-rtb-3-dest-172-16-0-0_16"}])
        );
        assert_eq!(
            names("aws_security_group_rule"),
            ["api-access-from-tgw-shop_net-tgw-1", "tgw-1-vpc-2-vpc-9"]
        );
        assert_eq!(
            found["resource"]["aws_security_group_rule"]["api-access-from-tgw-shop_net-tgw-1"]["cidr_blocks"],
            json!(["10.240.0.0/12", "172.16.0.0/16"])
        );
        assert_eq!(found["resource"].as_object().unwrap().len(), 11);
        assert!(
            rendered(json!({"manage_routes": true, "cidr_blocks": ["10.240.0.0/12"]}))
                .get("moved")
                .is_none()
        );
    }

    #[test]
    fn what_aws_accepts_by_itself_gets_no_accepter_and_an_accepter_that_exists_stays() {
        let accepters = [
            "aws_ram_resource_share_accepter.shop_net-tgw-1",
            "aws_ec2_transit_gateway_vpc_attachment_accepter.tgw-1-vpc-2",
        ];
        let found = |is_automatic: bool, in_state: &[&str]| {
            let gateway = Gateway {
                is_visible_to_cluster: is_automatic,
                accepts_by_itself: is_automatic,
                ..Gateway::default()
            };
            let all = rendered_for(json!({}), gateway, in_state);
            accepters.map(|address| {
                all.pointer(&format!("/resource/{}", address.replace('.', "/")))
                    .is_some()
            })
        };
        assert_eq!(
            [found(false, &[]), found(true, &[]), found(true, &accepters)],
            [[true; 2], [false; 2], [true; 2]]
        );
    }
}
