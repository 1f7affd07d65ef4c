//! Rules for updating an RDS instance. They refuse updates that Terraform would plan, and then
//! either fail at or carry out harmfully.

use serde_json::Value;
use trimtab_schemas::Invalid;

use super::aws::{Aws, items};
use super::order::{Verdict, refused};
use super::plan::{Entry, Plan};

/// For each engine, the oldest version of each major that supports blue/green updates.
const LEAST_FOR_BLUE_GREEN: [(&str, &[&[u64]]); 3] = [
    ("mariadb", &[&[10, 2]]),
    ("mysql", &[&[5, 7], &[8, 0, 15]]),
    (
        "postgres",
        &[
            &[11, 21],
            &[12, 16],
            &[13, 12],
            &[14, 9],
            &[15, 4],
            &[16, 1],
        ],
    ),
];
/// The fields whose update AWS may put off: their names in Terraform, and in
/// `PendingModifiedValues`.
const MAY_BE_PENDING: [(&str, &str); 6] = [
    ("engine_version", "EngineVersion"),
    ("storage_type", "StorageType"),
    ("allocated_storage", "AllocatedStorage"),
    ("instance_class", "DBInstanceClass"),
    ("multi_az", "MultiAZ"),
    ("iops", "Iops"),
];

/// The facts about an update that only AWS knows. A field is `None` if AWS was not asked, or did
/// not answer.
#[derive(Default)]
struct Facts {
    /// The upgrade targets of the old version.
    targets: Option<Vec<Value>>,
    /// How many times AWS lists the new version. Zero means that the version is deprecated.
    listings: Option<usize>,
    has_logical_replication: Option<bool>,
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Returns the engine, the running version and the wanted version. `engine_version` may be only a
/// prefix, such as `16`.
fn versions(entry: &Entry) -> (String, String, String) {
    let (before, new) = (
        &entry.change["before"],
        text(&entry.change["after"]["engine_version"]),
    );
    let actual = before["engine_version_actual"]
        .as_str()
        .filter(|version| !version.is_empty());
    let old = actual.map_or_else(|| text(&before["engine_version"]), str::to_owned);
    let is_kept = before["engine_version"] == new || has_version_prefix(&old, &new);
    (
        text(&before["engine"]),
        old.clone(),
        if is_kept { old } else { new },
    )
}

fn has_version_prefix(version: &str, prefix: &str) -> bool {
    version
        .strip_prefix(prefix)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_blue_green(entry: &Entry) -> bool {
    entry.change["after"]["blue_green_update"][0]["enabled"] == true
}

fn supports_blue_green(engine: &str, version: &str) -> bool {
    let version: Vec<u64> = version
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    let minimums = LEAST_FOR_BLUE_GREEN
        .iter()
        .find(|(known, _)| *known == engine)
        .map_or(&[][..], |(_, minimums)| minimums);
    match minimums
        .iter()
        .find(|least| least.first() == version.first())
    {
        Some(least) => version[..] >= **least,
        None => minimums
            .last()
            .is_some_and(|newest| version.first() > newest.first()),
    }
}

/// Fails with the first rule that `entry` breaks. Rules that `facts` cannot settle are named in
/// `unchecked`.
fn check(entry: &Entry, facts: &Facts, unchecked: &mut Vec<&'static str>) -> Result<(), Invalid> {
    let (before, after, changed) = (
        &entry.change["before"],
        &entry.change["after"],
        entry.changed_fields(),
    );
    let (engine, old, new) = versions(entry);
    let require = |holds: bool, cause: String| {
        if holds {
            Ok(())
        } else {
            Err(Invalid::new(cause))
        }
    };
    if old == new {
        let others = Vec::from_iter(
            changed
                .into_iter()
                .filter(|field| *field != "blue_green_update"),
        )
        .join(", ");
        return require(
            !is_blue_green(entry) || others.is_empty(),
            format!("blue/green is only for version upgrades, and this changes {others}"),
        );
    }
    match facts.targets.as_ref().map(|targets| {
        targets
            .iter()
            .find(|target| has_version_prefix(&text(&target["EngineVersion"]), &new))
    }) {
        None => unchecked.push("upgrade targets and major versions"),
        Some(None) if facts.targets.as_ref().is_some_and(Vec::is_empty) => {
            return Err(format!("AWS lists no upgrade target of {engine} {old}").into());
        }
        Some(None) => {
            return Err(format!("{new} is not an upgrade target of {engine} {old}").into());
        }
        Some(Some(target)) => {
            let is_major = target["IsMajorVersionUpgrade"] == "true";
            require(
                !is_major || after["allow_major_version_upgrade"] == true,
                format!("{old} to {new} needs allow_major_version_upgrade"),
            )?;
            require(
                is_major || !is_blue_green(entry),
                format!("blue/green is only for major upgrades, and {old} to {new} is not one"),
            )?;
        }
    }
    if !is_blue_green(entry) {
        return Ok(());
    }
    require(
        supports_blue_green(&engine, &old),
        format!("{engine} {old} does not support blue/green"),
    )?;
    unchecked.extend(facts.listings.is_none().then_some("deprecated versions"));
    require(
        facts.listings.is_none_or(|count| count > 0),
        format!("{engine} {new} is deprecated"),
    )?;
    let is_replica = before["replicate_source_db"]
        .as_str()
        .is_some_and(|source| !source.is_empty());
    require(
        before["replicas"].get(0).is_none() && !is_replica,
        "blue/green is not for a replica, or an instance that has one".to_owned(),
    )?;
    if engine == "postgres" {
        unchecked.extend(
            facts
                .has_logical_replication
                .is_none()
                .then_some("logical replication"),
        );
        require(
            facts.has_logical_replication != Some(false),
            "blue/green needs rds.logical_replication = 1 in its parameter group".to_owned(),
        )?;
    }
    let storage = changed
        .iter()
        .find(|field| ["storage_type", "allocated_storage"].contains(field));
    storage.map_or(Ok(()), |field| {
        Err(format!("blue/green cannot change {field}").into())
    })
}

fn is_pending(entry: &Entry, pending: &Value) -> bool {
    let is_queued = |field: &&str| {
        MAY_BE_PENDING.iter().any(|(own, theirs)| {
            own == field
                && has_version_prefix(&text(&pending[theirs]), &text(&entry.change["after"][own]))
        })
    };
    let changed = entry.changed_fields();
    !changed.is_empty() && changed.iter().all(is_queued)
}

/// Returns the instance's region. The ARN is tried before the availability zone, because a Local
/// Zone's name is more than its region and a letter.
fn region_of(instance: &Value) -> String {
    let of_arn = instance["arn"]
        .as_str()
        .and_then(|arn| arn.split(':').nth(3));
    let of_zone = || {
        instance["availability_zone"]
            .as_str()
            .map(|zone| zone.trim_end_matches(char::is_alphabetic))
    };
    of_arn.or_else(of_zone).unwrap_or_default().to_owned()
}

/// Checks each update of an RDS instance in `plan`. Marks the updates that AWS has pending already,
/// and returns a note for each of those.
///
/// A broken rule refuses the run. If AWS could not be asked about a rule, the run fails, so that it
/// is retried.
pub(super) async fn review(plan: &mut Plan, aws: Option<&Aws>) -> Result<Vec<String>, Verdict> {
    let mut notes = Vec::new();
    for entry in plan
        .resource_changes
        .iter_mut()
        .filter(|entry| entry.kind == "aws_db_instance" && entry.does("update"))
    {
        let before = &entry.change["before"];
        let region = region_of(before);
        let mut why =
            "it has no AWS credentials; give its Account `credentials` or a `role_arn`".to_owned();
        let mut ask = async |action, parameters: &[(&str, &str)], list: &str| {
            aws?.query("rds", &region, action, parameters, list)
                .await
                .map_err(|cause| why = cause.to_string())
                .ok()
        };
        let (engine, old, new) = versions(entry);
        let instances = ask(
            "DescribeDBInstances",
            &[("DBInstanceIdentifier", &text(&before["identifier"]))],
            "DBInstances",
        )
        .await;
        let (mut facts, mut unchecked) = (
            Facts::default(),
            Vec::from_iter(instances.is_none().then_some("pending modifications")),
        );
        if old != new {
            let versions = ask(
                "DescribeDBEngineVersions",
                &[
                    ("Engine", &engine),
                    ("EngineVersion", &old),
                    ("IncludeAll", "true"),
                ],
                "DBEngineVersions",
            )
            .await;
            facts.targets = versions.map(|versions| {
                versions
                    .iter()
                    .flat_map(|version| items(&version["ValidUpgradeTarget"]))
                    .collect()
            });
        }
        if old != new && is_blue_green(entry) {
            facts.listings = ask(
                "DescribeDBEngineVersions",
                &[("Engine", &engine), ("EngineVersion", &new)],
                "DBEngineVersions",
            )
            .await
            .map(|found| found.len());
            let parameters = ask(
                "DescribeDBParameters",
                &[(
                    "DBParameterGroupName",
                    &text(&before["parameter_group_name"]),
                )],
                "Parameters",
            )
            .await;
            facts.has_logical_replication = parameters.map(|all| {
                all.iter().any(|one| {
                    one["ParameterName"] == "rds.logical_replication"
                        && one["ParameterValue"] == "1"
                })
            });
        }
        check(entry, &facts, &mut unchecked)
            .map_err(|cause| refused(format!("{}: {cause}", entry.address)))?;
        if !unchecked.is_empty() {
            let (address, rules) = (&entry.address, unchecked.join(", "));
            return Err(format!(
                "{address} was not updated, because AWS could not be asked about {rules}: {why}"
            )
            .into());
        }
        entry.is_pending = instances
            .iter()
            .flatten()
            .any(|instance| is_pending(entry, &instance["PendingModifiedValues"]));
        notes.extend(
            entry
                .is_pending
                .then(|| format!("{}: its update is pending already", entry.address)),
        );
    }
    Ok(notes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::guard::tests::vector;
    use super::*;

    /// The recorded instance, upgraded from postgres 15.4 to 16.1 by blue/green, with `edits` to
    /// both sides.
    fn upgrade(edits: Value) -> Entry {
        let mut entry = vector("tofu-aws-noop")
            .resource_changes
            .into_iter()
            .find(|entry| entry.kind == "aws_db_instance")
            .unwrap();
        for (side, version) in [("before", "15.4"), ("after", "16.1")] {
            let fields = entry.change[side].as_object_mut().unwrap();
            fields.extend(
                json!({"engine": "postgres", "engine_version": version, "engine_version_actual": "15.4", "allow_major_version_upgrade": true})
                    .as_object()
                    .unwrap()
                    .clone(),
            );
            fields.extend(edits[side].as_object().cloned().unwrap_or_default());
        }
        entry
    }

    fn facts(is_major: &str, listings: usize, has_logical_replication: bool) -> Facts {
        let targets = Some(vec![
            json!({"EngineVersion": "16.1", "IsMajorVersionUpgrade": is_major}),
        ]);
        Facts {
            targets,
            listings: Some(listings),
            has_logical_replication: Some(has_logical_replication),
        }
    }

    #[test]
    fn each_rule_refuses_with_its_cause() {
        let good = || facts("true", 1, true);
        assert_eq!(check(&upgrade(json!({})), &good(), &mut Vec::new()), Ok(()));
        for (edits, facts, cause) in [
            (
                json!({"after": {"engine_version": "17.0"}}),
                good(),
                "not an upgrade target",
            ),
            (
                json!({"after": {"allow_major_version_upgrade": null}}),
                good(),
                "needs allow_major",
            ),
            (json!({}), facts("false", 1, true), "only for major"),
            (
                json!({"before": {"engine_version_actual": "12.3"}}),
                good(),
                "postgres 12.3 does not support",
            ),
            (json!({}), facts("true", 0, true), "deprecated"),
            (
                json!({"before": {"replicas": ["one"]}}),
                Facts::default(),
                "replica",
            ),
            (json!({}), facts("true", 1, false), "logical_replication"),
            (
                json!({"after": {"allocated_storage": 99}}),
                Facts::default(),
                "cannot change allocated_storage",
            ),
        ] {
            assert!(
                check(&upgrade(edits), &facts, &mut Vec::new())
                    .is_err_and(|found| found.to_string().contains(cause)),
                "{cause}"
            );
        }
        assert_eq!(
            [
                ("mysql", "8.0.11"),
                ("mysql", "8.4.3"),
                ("postgres", "17.1")
            ]
            .map(|(engine, version)| supports_blue_green(engine, version)),
            [false, true, true]
        );
    }

    #[tokio::test]
    async fn without_aws_a_broken_rule_still_refuses_and_an_unchecked_one_fails_the_run() {
        for tool in ["tofu", "terraform"] {
            let verdict = review(
                &mut vector(&format!("{tool}-aws-db-bluegreen-storage")),
                None,
            )
            .await
            .unwrap_err();
            assert_eq!(verdict.halt, Some(trimtab_schemas::RunHalt::Refused));
            assert!(verdict.cause.unwrap().contains("allocated_storage"));
        }
        let mut plan = vector("tofu-data-noop");
        plan.resource_changes = vec![upgrade(json!({}))];
        plan.resource_changes[0].change["actions"] = json!(["update"]);
        let verdict = review(&mut plan, None).await.unwrap_err();
        assert_eq!(verdict.halt, None, "it must be retried");
        assert!(
            verdict
                .cause
                .unwrap()
                .contains("could not be asked about pending modifications, upgrade targets")
        );
    }

    #[test]
    fn an_instance_is_asked_about_in_its_own_region() {
        let local = json!({"arn": "arn:aws:rds:us-west-2:111122223333:db:a", "availability_zone": "us-west-2-lax-1a"});
        assert_eq!(
            [local, json!({"availability_zone": "eu-west-1b"})].map(|db| region_of(&db)),
            ["us-west-2", "eu-west-1"]
        );
    }

    #[test]
    fn an_update_is_pending_only_if_all_of_it_is() {
        let pending = json!({"EngineVersion": "16.1", "MultiAZ": "true"});
        assert_eq!(
            [json!({"multi_az": true}), json!({"iops": 9})]
                .map(|after| is_pending(&upgrade(json!({"after": after})), &pending)),
            [true, false]
        );
    }

    #[test]
    fn a_version_may_be_given_by_its_prefix() {
        let mut entry = upgrade(json!({"after": {"engine_version": "16"}}));
        (
            entry.change["before"]["engine_version"],
            entry.change["before"]["engine_version_actual"],
        ) = (json!("15"), json!("15.7"));
        assert_eq!(
            versions(&entry),
            ("postgres".to_owned(), "15.7".to_owned(), "16".to_owned())
        );
        let check_for = |target: &str| {
            let targets = Some(vec![
                json!({"EngineVersion": target, "IsMajorVersionUpgrade": "true"}),
            ]);
            check(
                &entry,
                &Facts {
                    targets,
                    ..Facts::default()
                },
                &mut Vec::new(),
            )
        };
        assert!(check_for("16.3").is_ok() && check_for("160.1").is_err());
        assert!(
            supports_blue_green("mariadb", "10.11.6") && supports_blue_green("mariadb", "11.4.3")
        );
    }
}
