//! trimtab as its users run it. The `servers` feature adds DynamoDB, SQS, RabbitMQ, Vault and a
//! Kubernetes control plane, and `node` a kubelet.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[macro_use]
mod support;

#[cfg(feature = "servers")]
mod adoption;
#[cfg(feature = "aws-provider")]
mod aws_provider;
mod bad_input;
mod caps;
#[cfg(feature = "servers")]
mod certificates;
mod commands;
mod conformance;
mod crashes;
#[cfg(feature = "servers")]
mod deliveries;
#[cfg(feature = "servers")]
mod deploy;
#[cfg(feature = "aws-provider")]
mod deploy_aws;
#[cfg(feature = "servers")]
mod faults;
mod fleet;
mod follow;
#[cfg(feature = "servers")]
mod gardener;
#[cfg(feature = "servers")]
mod job_fencing;
#[cfg(feature = "servers")]
mod jobs;
#[cfg(feature = "servers")]
mod kubernetes_secrets;
#[cfg(feature = "servers")]
mod lanes;
mod large_fleet;
mod layout;
mod leaks;
#[cfg(feature = "servers")]
mod machine_pools;
#[cfg(feature = "servers")]
mod manifests;
mod manual_links;
mod messages;
mod migration;
mod modules;
mod moves;
#[cfg(feature = "node")]
mod node;
mod on_call;
#[cfg(feature = "servers")]
mod outages;
#[cfg(feature = "servers")]
mod page;
#[cfg(feature = "servers")]
mod postgres;
mod previews;
mod producer;
mod quickstart;
mod reasons;
mod reconciling;
mod secrets;
mod serve;
#[cfg(feature = "servers")]
mod service_limits;
#[cfg(feature = "servers")]
mod shared_table;
#[cfg(feature = "servers")]
mod store_calls;
mod stored_data;
mod stuck;
#[cfg(feature = "servers")]
mod terraform;
mod traces;
mod trees;
mod tutorial;
mod two_sources;
#[cfg(feature = "servers")]
mod upgrades;
#[cfg(feature = "servers")]
mod vault;
mod whole_tree;
