//! The built-in type `aws/*/tgw-attachment/*`, which attaches a cluster's VPC to transit gateways.
//! `discover` finds the gateways and the VPC, and `render` writes Terraform code for them.

mod discover;
mod render;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::Value;
use trimtab_schemas::{AccountName, Fault, Invalid, Program, StatePath, typed};
use trimtab_sdk::{BuiltinType, CheckedSpec};

use super::aws::Aws;
use super::order::{Verdict, refused};
use super::state::State;

pub(crate) struct TgwAttachment;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    #[serde(default)]
    tags: BTreeMap<String, String>,
    /// Allows `tags` to be empty, which matches every gateway of the region.
    #[serde(default)]
    all_gateways: bool,
    cluster: Cluster,
    #[serde(default)]
    cidr_blocks: Vec<Cidr>,
    cidr_block: Option<Cidr>,
    #[serde(default)]
    manage_routes: bool,
    #[serde(default)]
    manage_security_groups: bool,
    #[serde(default)]
    manage_route53_associations: bool,
    #[serde(default)]
    allow_private_hcp_api_access: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cluster {
    account: AccountName,
    region: String,
    vpc_cidr: Cidr,
    assume_role: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Cidr(String);

impl TryFrom<String> for Cidr {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        match text.parse::<Ipv4Net>() {
            Ok(network) if network.trunc().to_string() == text => Ok(Self(text)),
            Ok(network) => Err(format!(
                "`{text}` is not the start of its network; write {}",
                network.trunc()
            )
            .into()),
            Err(_) => Err(format!("`{text}` is not an IPv4 CIDR such as 10.0.0.0/16").into()),
        }
    }
}

impl Spec {
    fn destinations(&self) -> BTreeSet<&str> {
        self.cidr_blocks
            .iter()
            .chain(&self.cidr_block)
            .map(|cidr| cidr.0.as_str())
            .collect()
    }
}

impl BuiltinType for TgwAttachment {
    fn module_type(&self) -> &'static str {
        "aws/tgw-attachment"
    }

    /// The driver writes this type's Terraform code itself, so the program has none.
    fn program(&self, _: Value) -> Program {
        Program::Terraform(Box::default())
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        typed::strict::<trimtab_schemas::aws::AwsConnection>(connection).map(|_| connection.clone())
    }

    fn check_spec(&self, _: &StatePath, written: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        let spec: Spec = typed::strict(written)?;
        let faults = [
            (
                spec.cluster
                    .assume_role
                    .as_ref()
                    .is_some_and(|role| !role.starts_with("arn:")),
                "cluster",
                "its assume_role is not an ARN",
            ),
            (
                spec.tags.is_empty() && !spec.all_gateways,
                "tags",
                "give at least one tag, or the VPC would attach to every gateway; `all_gateways: true` allows that",
            ),
            (
                !trimtab_schemas::job::is_kubernetes_name(&spec.cluster.region, false)
                    || spec.cluster.region.split('-').count() < 3,
                "cluster",
                "its region is not an AWS region, such as us-east-1",
            ),
            (
                spec.allow_private_hcp_api_access && spec.destinations().is_empty(),
                "allow_private_hcp_api_access",
                "it needs cidr_blocks",
            ),
        ];
        match faults.into_iter().find(|(applies, ..)| *applies) {
            Some((_, field, cause)) => Err(vec![Fault::at(&[field], format!("{field}: {cause}"))]),
            None => Ok(CheckedSpec {
                other_account: Some(spec.cluster.account),
                ..CheckedSpec::default()
            }),
        }
    }
}

/// Returns the part of the configuration that `init` needs.
pub(super) fn requirements() -> Value {
    let aws = serde_json::json!({"source": "registry.terraform.io/hashicorp/aws", "version": ">= 5.0, < 7.0"});
    serde_json::json!({"terraform": {"required_providers": {"aws": aws}}})
}

/// Whether `failure` says that a resource share had no invitation to accept, so that the run should
/// plan again. Within an AWS Organization a share needs no invitation, and nothing shows that until
/// the share has been made.
pub(super) fn needs_second_pass(failure: &str) -> bool {
    failure.contains("RAM Resource Share") && failure.contains("invitation found")
}

/// Returns the whole configuration, or for a Destroy only the providers. `of_cluster` is `None` if
/// the gateways' credentials also serve for the cluster's account.
pub(super) async fn configuration(
    path: &str,
    data: &Value,
    of_gateways: Option<&Aws>,
    of_cluster: Option<&Aws>,
    state: &State,
    is_destroy: bool,
) -> Result<Value, Verdict> {
    let spec = Spec::deserialize(data).map_err(|error| refused(error.to_string()))?;
    let mut configuration = requirements();
    // Keep a provider for each region in the state: Terraform can delete an object only while its
    // provider is still declared.
    let aliases = state
        .resources
        .iter()
        .filter_map(|resource| resource["provider"].as_str()?.rsplit_once("]."));
    let mut regions = BTreeSet::from_iter(
        aliases
            .map(|(_, alias)| alias.to_owned())
            .filter(|alias| alias != "cluster"),
    );
    if !is_destroy {
        let gateways = of_gateways.ok_or_else(|| {
            refused("its Account's connection gives no AWS credentials".to_owned())
        })?;
        let network = discover::network(&spec, gateways, of_cluster.unwrap_or(gateways)).await?;
        refuse_unmanaged_attachments(&network, state)?;
        regions.extend(
            network
                .gateways
                .iter()
                .flat_map(|gateway| &gateway.peers)
                .map(|peer| peer.region.clone()),
        );
        render::resources(
            &mut configuration,
            &path
                .parse()
                .map_err(|_| "the resource's path is not a valid state path".to_owned())?,
            &spec,
            &network,
            &state.addresses(),
        );
    }
    configuration["provider"] = render::providers(&spec, of_cluster.is_some(), &regions);
    Ok(configuration)
}

/// Refuses a VPC that is attached already by something that this state does not hold, such as
/// qontract-reconcile. A run would make a second share and set of routes, and then fail.
fn refuse_unmanaged_attachments(network: &discover::Network, state: &State) -> Result<(), Verdict> {
    let in_state = state.addresses();
    for gateway in &network.gateways {
        let address = format!(
            "aws_ec2_transit_gateway_vpc_attachment.{}-{}",
            gateway.id, network.vpc
        );
        if let Some(attachment) = gateway
            .attachment
            .as_ref()
            .filter(|_| !in_state.contains(&address))
        {
            return Err(refused(format!(
                "{} is attached to {} already, as {attachment}, and this resource's Terraform state lacks {address}; bring the state over, as the cut-over guide shows",
                network.vpc, gateway.id
            )));
        }
    }
    Ok(())
}
