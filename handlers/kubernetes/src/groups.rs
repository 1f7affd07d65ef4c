//! The built-in type `kubernetes/*/groups/*`, which sets the members of OpenShift groups.
//!
//! It writes nothing but a group's `users`. Others often create a group and bind roles to it, so
//! the type never annotates or deletes one.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_cluster::objects::{Objects, each};
use trimtab_cluster::{ClusterError, Clusters, Connection};
use trimtab_schemas::{Action, Fault, StatePath, Timestamp, typed};
use trimtab_sdk::{BuiltinType, CheckedSpec, Done, Failed, Handler, StepContext, StepOutcome};

const API_VERSION: &str = "user.openshift.io/v1";
/// How many times to try a write that meets a conflict.
const TRIES: usize = 5;

#[derive(Default)]
pub(crate) struct GroupsHandler {
    clusters: Clusters,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    groups: BTreeMap<String, Vec<Member>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {user: NAME}")]
struct Member {
    user: String,
    /// When the membership lapses.
    until: Option<Timestamp>,
}

impl BuiltinType for GroupsHandler {
    fn module_type(&self) -> &'static str {
        "kubernetes/groups"
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        Connection::check(connection)
    }

    fn check_spec(&self, path: &StatePath, written: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        let spec: Spec = typed::strict(written)?;
        let is_unusable = |name: &&String| {
            name.is_empty() || name.starts_with('.') || name.contains(['/', '%', '?', '#', ' '])
        };
        if let Some(name) = spec.groups.keys().find(is_unusable) {
            return Err(vec![Fault::at(
                &["groups", name],
                format!("groups: no group can be named `{name}`"),
            )]);
        }
        let claim = |name| {
            format!(
                "Group.user.openshift.io {name} in cluster {}",
                path.segments()[1]
            )
        };
        Ok(CheckedSpec {
            claims: spec.groups.keys().map(claim).collect(),
            ..CheckedSpec::default()
        })
    }
}

#[async_trait]
impl Handler for GroupsHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        let (spec, now) = (Spec::deserialize(&step.spec)?, step.now());
        let ends = spec
            .groups
            .values()
            .flatten()
            .filter_map(|member| member.until);
        step.lapse_at = ends.filter(|end| *end > now).min();
        let client = self.clusters.client(&step.connection).await?;
        let api = Objects::new(&client, API_VERSION, "groups", None);
        let is_apply = step.action == Action::Apply;
        // One group's failure must not leave anyone in the others.
        let mut errors = Vec::new();
        for (name, members) in &spec.groups {
            let present = members
                .iter()
                .filter(|member| is_apply && member.until.is_none_or(|end| end > now));
            let wanted = present.map(|member| member.user.as_str()).collect();
            let mut tries = 1..TRIES;
            loop {
                match set_members(&api, name, &wanted, step.dry_run).await {
                    Err(error) if error.is_conflict() && tries.next().is_some() => continue,
                    Err(error) => errors.push(error.to_string()),
                    Ok(lines) => step.log.extend(lines),
                }
                break;
            }
        }
        if !errors.is_empty() {
            return Err(Failed::new(errors.join("; ")));
        }
        Ok(StepOutcome::Done(Done {
            renew_at: step.lapse_at,
            ..Done::default()
        }))
    }
}

/// Makes `wanted` the members of the group `name`, and returns a line for the log for each change.
async fn set_members(
    api: &Objects,
    name: &str,
    wanted: &BTreeSet<&str>,
    dry_run: bool,
) -> Result<Vec<String>, ClusterError> {
    let live = api.get(name).await?;
    let users = live.iter().flat_map(|group| each(&group["users"]));
    let present = BTreeSet::from_iter(users.filter_map(Value::as_str));
    if present == *wanted {
        return Ok(Vec::new());
    }
    let tense = if dry_run { "would be" } else { "was" };
    let removed = present
        .difference(wanted)
        .map(|user| format!("{user} {tense} removed from Group {name}"));
    let added = wanted
        .difference(&present)
        .map(|user| format!("{user} {tense} added to Group {name}"));
    let lines = removed.chain(added).collect();
    match &live {
        _ if dry_run => {}
        Some(live) => drop(api.patch(live, None, json!({"users": wanted})).await?),
        None => {
            let group = json!({"apiVersion": API_VERSION, "kind": "Group", "metadata": {"name": name}, "users": wanted});
            api.create(&group, false).await?;
        }
    }
    Ok(lines)
}
