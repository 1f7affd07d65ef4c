//! Turns the grants of a tree's roles into role bindings and group members.
//!
//! Every namespace or cluster that has its access managed gets a resource, even with no grant, so
//! that its last binding or member is removed too. `roles` reads the grants.

mod roles;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab_producer::{Location, Login, TreeBuiltin};
use trimtab_schemas::Integration::{
    self, OpenshiftClusterrolebindings, OpenshiftGroups, OpenshiftRolebindings,
};
use trimtab_schemas::UserKey;

use self::roles::{Grant, Grants, Lapse};
use super::cluster::{self, Place};
use super::field::Field;
use super::files::Read;
use super::objects::{self, Object};
use super::reader::{Reader, Unit, builtin};
use super::{CLUSTER, NAMESPACE};

const RBAC: &str = "rbac.authorization.k8s.io";
/// The groups whose members OCM keeps, on a cluster that it manages.
const GROUPS_OF_OCM: [&str; 2] = ["dedicated-admins", "cluster-admins"];

pub(super) fn read(reader: &mut Reader<'_>) {
    let (grants, scope) = (Grants::of(reader), reader.scope);
    reader.each_file(OpenshiftRolebindings, NAMESPACE, |reader, namespace| {
        if !namespace.flag("managedRoles")? {
            return Ok(());
        }
        let Some(place) = Place::of(namespace, OpenshiftRolebindings)? else {
            return Ok(());
        };
        let bindings = grants.on(&namespace).and_then(|grants| {
            let keys = if scope.enforced_user_keys.is_empty() { user_keys(&place.cluster)? } else { scope.enforced_user_keys.clone() };
            bindings(grants, &keys, "RoleBinding", scope.support_role_ref)
        });
        let unit = objects::unit(&place, OpenshiftRolebindings, bindings.as_ref().map_or(0, BTreeMap::len));
        reader.add(unit, |warnings| {
            let mut spec = json!({"namespace": place.name, "kinds": [format!("RoleBinding.{RBAC}")], "integration_version": "0.3.0"});
            spec["managed_names"] = json!(objects::managed_kinds(&namespace, Some(&format!("RoleBinding.{RBAC}")))?.1);
            // Without the flag, a binding that refers to a Role shows that the flag was forgotten.
            // Recreating it would take the access away.
            if scope.support_role_ref {
                spec["recreate"] = json!(["RoleBinding"]);
            }
            set_of_bindings(spec, OpenshiftRolebindings, bindings?, place.login(warnings)?)
        })
    });
    reader.each_file(OpenshiftClusterrolebindings, CLUSTER, |reader, cluster| {
        if !cluster.flag("managedClusterRoles")? || cluster::disables(&cluster, OpenshiftClusterrolebindings)? {
            return Ok(());
        }
        let bindings = grants.on(&cluster).and_then(|grants| bindings(grants, &user_keys(&cluster)?, "ClusterRoleBinding", false));
        let unit = unit_of_cluster(cluster, "manifests", OpenshiftClusterrolebindings, bindings.as_ref().map_or(0, BTreeMap::len))?;
        reader.add(unit, |warnings| {
            let spec = json!({"namespace": "cluster", "kinds": [format!("ClusterRoleBinding.{RBAC}")], "integration_version": "0.1.0"});
            set_of_bindings(spec, OpenshiftClusterrolebindings, bindings?, cluster::login(&cluster, false, warnings)?)
        })
    });
    reader.each_file(OpenshiftGroups, CLUSTER, |reader, cluster| {
        let groups = grants
            .on(&cluster)
            .and_then(|grants| groups(grants, &cluster));
        let has_none = groups.as_ref().map_or(
            cluster.list("managedGroups")?.is_empty() && grants.on(&cluster).is_err(),
            BTreeMap::is_empty,
        );
        if has_none || cluster::disables(&cluster, OpenshiftGroups)? {
            return Ok(());
        }
        let members = groups
            .iter()
            .flat_map(BTreeMap::values)
            .map(BTreeMap::len)
            .sum();
        reader.add(
            unit_of_cluster(cluster, "groups", OpenshiftGroups, members)?,
            |warnings| {
                let member = |(user, lapse): (String, Lapse)| match lapse {
                    Lapse::At(until) => json!({"user": user, "until": until}),
                    Lapse::Never => json!({"user": user}),
                };
                let groups = groups?
                    .into_iter()
                    .map(|(name, members)| (name, Vec::from_iter(members.into_iter().map(member))));
                Ok(builtin(
                    json!({"groups": BTreeMap::from_iter(groups)}),
                    cluster::login(&cluster, false, warnings)?,
                ))
            },
        )
    });
}

fn unit_of_cluster<'a>(
    cluster: Field<'a>,
    kind: &str,
    integration: Integration,
    items: usize,
) -> Read<Unit<'a>> {
    Ok(Unit {
        integration,
        path: format!("kubernetes/{}/{kind}/{integration}", cluster.text("name")?),
        field: cluster,
        items,
        // No object of a namespace can have moved to these, and no namespace has this name.
        namespace: Some(String::new()),
    })
}

/// The fields of a user's file by which the cluster's login methods know the user.
fn user_keys(cluster: &Field<'_>) -> Read<Vec<UserKey>> {
    let key = |method: Field<'_>| {
        match method.text("service")?.as_str() {
        "github-org" | "github-org-team" => Ok(UserKey::GithubUsername),
        "oidc" | "rhidp" => Ok(UserKey::OrgUsername),
        other => Err(method.problem(format!("auth: unknown service `{other}`; the services are github-org, github-org-team, oidc and rhidp"))),
    }
    };
    let keys = cluster
        .all("auth")?
        .into_iter()
        .map(key)
        .collect::<Read<Vec<_>>>()?;
    Ok(if keys.is_empty() {
        vec![UserKey::GithubUsername]
    } else {
        keys
    })
}

struct Binding {
    manifest: Value,
    lapse: Lapse,
    location: Location,
}

/// Returns a binding of `kind` for each subject of each grant, by name.
fn bindings(
    grants: &[Grant<'_>],
    keys: &[UserKey],
    kind: &str,
    supports_role_ref: bool,
) -> Read<BTreeMap<String, Binding>> {
    let mut found = BTreeMap::<String, Binding>::new();
    for Grant { access, role } in grants {
        let own_role = access.filled("role")?.filter(|_| kind == "RoleBinding");
        let role_kind = if own_role.is_some() && supports_role_ref {
            "Role"
        } else {
            "ClusterRole"
        };
        let Some(role_name) = own_role.or(access.filled("clusterRole")?) else {
            continue;
        };
        let lapse = role.lapse()?;
        let users = role.user_names(keys)?.into_iter().map(|user| {
            (
                format!("{role_name}-{user}"),
                json!({"kind": "User", "name": user}),
            )
        });
        let bots = role
            .service_accounts()?
            .into_iter()
            .map(|(namespace, name)| {
                (
                    format!("{role_name}-{namespace}-{name}"),
                    json!({"kind": "ServiceAccount", "name": name, "namespace": namespace}),
                )
            });
        for (name, subject) in users.chain(bots) {
            let manifest = json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": kind,
                "metadata": {"name": name},
                "roleRef": {"kind": role_kind, "name": role_name},
                "subjects": [subject],
            });
            // Of the bindings of one name, the one that lasts longest wins, and else the first.
            if found.get(&name).is_none_or(|first| first.lapse < lapse) {
                found.insert(
                    name,
                    Binding {
                        manifest,
                        lapse,
                        location: access.location(),
                    },
                );
            }
        }
    }
    Ok(found)
}

fn set_of_bindings(
    mut spec: Value,
    integration: Integration,
    bindings: BTreeMap<String, Binding>,
    login: Login,
) -> Read<TreeBuiltin> {
    (spec["integration"], spec["prune"]) = (
        json!(integration),
        json!({"max": 0, "annotated": true, "revokes": true}),
    );
    let mut objects = Vec::new();
    for Binding {
        manifest,
        lapse,
        location,
    } in bindings.into_values()
    {
        if let Lapse::At(end) = lapse {
            spec["lapses"][objects::key_of(&manifest)] = json!(end);
        }
        objects.push(Object {
            manifest,
            recipe: None,
            location,
        });
    }
    objects::set_of(spec, objects, login)
}

/// Returns the members of each of the cluster's managed groups.
fn groups(
    grants: &[Grant<'_>],
    cluster: &Field<'_>,
) -> Read<BTreeMap<String, BTreeMap<String, Lapse>>> {
    let has_ocm = cluster.get("ocm")?.is_some();
    let is_ours = |group: &String| !(has_ocm && GROUPS_OF_OCM.contains(&group.as_str()));
    let managed = cluster.texts("managedGroups")?.into_iter().filter(is_ours);
    let mut groups =
        BTreeMap::from_iter(managed.map(|name| (name, BTreeMap::<String, Lapse>::new())));
    for Grant { access, role } in grants {
        let Some(name) = access.filled("group")?.filter(is_ours) else {
            continue;
        };
        if !groups.contains_key(&name) && role.has_lapsed()? {
            continue;
        }
        let unmanaged = || {
            access.problem(format!(
                "group {name} is not in the managedGroups of {}",
                cluster.location().file.display()
            ))
        };
        let (members, lapse) = (groups.get_mut(&name).ok_or_else(unmanaged)?, role.lapse()?);
        for user in role.user_names(&user_keys(cluster)?)? {
            members
                .entry(user)
                .and_modify(|end| *end = lapse.max(*end))
                .or_insert(lapse);
        }
    }
    Ok(groups)
}
