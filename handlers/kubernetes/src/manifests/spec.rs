//! The spec of a `kubernetes/manifests` resource, its validation, and the order of applying
//! objects.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_cluster::objects::{each, name_of};
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::objects::ObjectId;
use trimtab_schemas::{Fault, Reference, StatePath, Timestamp, typed};
use trimtab_sdk::{CheckedSpec, Failed, ObjectMaker, StepContext};

/// The name with which qontract-reconcile's openshift-resources annotates its objects.
const DEFAULT_INTEGRATION: &str = "openshift_resources";
/// trimtab's first release wrote this by default, and objects in clusters still carry it.
const OLD_DEFAULT_INTEGRATION: &str = "openshift-resources";

/// Whether an object that is annotated with `written` belongs to the integration `own`.
pub(super) fn is_integration(own: &str, written: Option<&str>) -> bool {
    written == Some(own) || (own == DEFAULT_INTEGRATION && written == Some(OLD_DEFAULT_INTEGRATION))
}

/// The order in which kinds are applied. Any other kind goes at `*`.
const ORDER: [&str; 23] = [
    "Namespace",
    "CustomResourceDefinition",
    "PriorityClass",
    "StorageClass",
    "ResourceQuota",
    "LimitRange",
    "NetworkPolicy",
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    "Secret",
    "ConfigMap",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Service",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "*",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spec {
    namespace: Option<String>,
    /// The manifests that `apply` read from the declaration's `files`, by kind and name.
    objects: BTreeMap<String, Value>,
    /// How to complete those of `objects` that depend on secrets, by the same keys. Only a tree's
    /// resources have any.
    #[serde(default)]
    recipes: BTreeMap<String, Value>,
    /// When those of `objects` that lapse cease to be declared, by the same keys.
    #[serde(default)]
    lapses: BTreeMap<String, Timestamp>,
    pub(super) kinds: Vec<String>,
    #[serde(default)]
    managed_names: BTreeMap<String, Vec<String>>,
    /// Whether a run checks what workloads read, and waits for objects to roll out.
    #[serde(default = "yes")]
    pub(super) wait: bool,
    pub(super) prune: Option<Prune>,
    #[serde(default)]
    recreate: Vec<String>,
    #[serde(default = "yes")]
    pub(super) keep_foreign_metadata: bool,
    #[serde(default)]
    pub(super) take_over: bool,
    /// Whether each write also sets the annotation from which `kubectl apply` learns what to remove.
    #[serde(default)]
    pub(super) last_applied: bool,
    #[serde(default)]
    #[expect(dead_code, reason = "`apply` has chosen the token by it")]
    cluster_admin: bool,
    #[serde(default = "default_integration")]
    pub(super) integration: String,
    #[serde(default = "default_version")]
    pub(super) integration_version: String,
    pub(super) caller: Option<String>,
    #[serde(default)]
    pub(super) known_callers: Vec<String>,
}

fn yes() -> bool {
    true
}

fn default_integration() -> String {
    DEFAULT_INTEGRATION.to_owned()
}

fn default_version() -> String {
    "1.9.3".to_owned()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {max: 5}")]
pub(super) struct Prune {
    pub(super) max: usize,
    /// Whether to prune also the objects that carry the integration's annotations, but that this
    /// resource has never declared.
    #[serde(default)]
    pub(super) annotated: bool,
    /// Whether the objects grant access. They are then pruned before anything is applied, with no
    /// limit, and even while an error in the source may hide that one has moved.
    #[serde(default)]
    pub(super) revokes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ObjectRef {
    pub(super) api_version: String,
    pub(super) kind: String,
    /// The namespace as declared. It means nothing for a kind that has no namespaces.
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl std::fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl ObjectRef {
    pub(super) fn group(&self) -> &str {
        self.api_version
            .rsplit_once('/')
            .map_or("", |(group, _)| group)
    }

    pub(super) fn id(&self) -> ObjectId {
        ObjectId {
            group: self.group().to_owned(),
            kind: self.kind.clone(),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
        }
    }

    /// Whether both have the same group, kind and name. Version and namespace may differ.
    pub(super) fn is_named_as(&self, other: &Self) -> bool {
        (self.group(), &self.kind, &self.name) == (other.group(), &other.kind, &other.name)
    }

    /// Whether the object's kind matches `pattern`, which is `Kind`, `Kind.group` or
    /// `Kind.group/version`.
    pub(super) fn is_of(&self, pattern: &str) -> bool {
        let (kind, rest) = pattern
            .split_once('.')
            .map_or((pattern, None), |(kind, rest)| (kind, Some(rest)));
        kind == self.kind
            && rest.is_none_or(|rest| rest == self.group() || rest == self.api_version)
    }

    /// Returns the place of the object's kind in [`ORDER`].
    pub(super) fn rank(&self) -> Option<usize> {
        [self.kind.as_str(), "*"]
            .into_iter()
            .find_map(|kind| ORDER.iter().position(|known| *known == kind))
    }
}

impl Spec {
    /// Returns the resource's namespace. As in qontract-reconcile, `cluster` stands for no
    /// namespace.
    pub(super) fn namespace(&self) -> Option<&str> {
        self.namespace
            .as_deref()
            .filter(|namespace| *namespace != "cluster")
    }

    pub(super) fn reference(&self, object: &Value) -> ObjectRef {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let namespace = self
            .namespace()
            .or(object["metadata"]["namespace"].as_str())
            .map(str::to_owned);
        ObjectRef {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace,
            name: name_of(object).to_owned(),
        }
    }

    /// Returns the manifests in the order in which they are applied.
    pub(super) fn objects(&self) -> Vec<(ObjectRef, &Value)> {
        let mut objects: Vec<_> = self
            .objects
            .values()
            .map(|object| (self.reference(object), object))
            .collect();
        objects.sort_by_key(|(reference, _)| reference.rank());
        objects
    }

    /// Drops the objects that have lapsed by `now`, and returns when the next one does.
    pub(super) fn drop_lapsed(&mut self, now: Timestamp) -> Option<Timestamp> {
        let lapses = &self.lapses;
        self.objects
            .retain(|key, _| lapses.get(key).is_none_or(|end| *end > now));
        lapses.values().copied().filter(|end| *end > now).min()
    }

    /// Completes each object that has a recipe, and returns those objects.
    pub(super) async fn follow_recipes(
        &mut self,
        maker: &dyn ObjectMaker,
        step: &mut StepContext<'_>,
    ) -> Result<Vec<ObjectRef>, Failed> {
        let mut made = Vec::new();
        for (key, recipe) in &self.recipes {
            let Some(outline) = self.objects.get(key) else {
                continue;
            };
            let own = self.reference(outline);
            let object = maker
                .make(outline, recipe, step)
                .await
                .map_err(|failed| failed.within(&own))?;
            if self.reference(&object) != own {
                return Err(Failed::refused(format!(
                    "{own}: its kind or name depends on a secret, which trimtab does not allow"
                )));
            }
            self.objects.insert(key.clone(), object);
            made.push(own);
        }
        Ok(made)
    }

    /// The only names that objects of `kind`, an item of `kinds`, may have. `None` allows any.
    pub(super) fn names_of(&self, kind: &str) -> Option<&[String]> {
        self.managed_names.get(kind).map(Vec::as_slice)
    }

    pub(super) fn revokes(&self) -> bool {
        self.prune.as_ref().is_some_and(|prune| prune.revokes)
    }

    pub(super) fn may_recreate(&self, object: &ObjectRef) -> bool {
        self.recreate.iter().any(|pattern| object.is_of(pattern))
    }

    pub(super) fn first_fault(&self) -> Option<String> {
        self.objects
            .values()
            .find_map(|object| self.fault(object))
            .map(|(_, cause)| cause)
    }

    /// Returns the first fault of a manifest: the path of the field, and the message.
    fn fault(&self, object: &Value) -> Option<(&'static [&'static str], String)> {
        let own = self.reference(object);
        let is_rbac = own.group() == "rbac.authorization.k8s.io"
            || own.group() == "authorization.openshift.io";
        let is_name = is_kubernetes_name(&own.name, true)
            || (is_rbac
                && !own.name.contains(['/', '%', '?', '#', ' '])
                && !own.name.starts_with('.'));
        let is_version = own
            .api_version
            .splitn(2, '/')
            .all(|part| is_kubernetes_name(part, true));
        let written = object["metadata"]
            .get("namespace")
            .filter(|namespace| !namespace.is_null());
        let pod = &object["spec"]["template"]["spec"];
        let mut containers = each(&pod["containers"])
            .chain(each(&pod["initContainers"]))
            .map(|container| &container["name"]);
        let is_map = |field: &&str| {
            object["metadata"][field].is_null() || object["metadata"][field].is_object()
        };
        Some(if !is_version {
            (
                &["apiVersion"],
                format!("{own} needs an apiVersion such as apps/v1"),
            )
        } else if !self.kinds.iter().any(|pattern| own.is_of(pattern)) {
            (
                &["kind"],
                format!(
                    "{own}: kind {} of {} is not in the resource's `kinds`",
                    own.kind, own.api_version
                ),
            )
        } else if !is_name {
            (
                &["metadata", "name"],
                format!("{own}: Kubernetes does not allow that name"),
            )
        } else if self
            .managed_names
            .iter()
            .any(|(pattern, names)| own.is_of(pattern) && !names.contains(&own.name))
        {
            (
                &["metadata", "name"],
                format!("{own} is not in the resource's `managed_names`"),
            )
        } else if written.is_some_and(|written| {
            written.as_str() != own.namespace.as_deref()
                || !written
                    .as_str()
                    .is_some_and(|name| is_kubernetes_name(name, false))
        }) {
            (
                &["metadata", "namespace"],
                format!("{own} names a namespace that is not the resource's"),
            )
        } else if !["labels", "annotations"].iter().all(is_map) {
            (
                &["metadata"],
                format!("{own}: its labels and annotations must be mappings"),
            )
        } else {
            let name = containers.find(|name| {
                !name
                    .as_str()
                    .is_some_and(|name| is_kubernetes_name(name, false))
            })?;
            (
                &["spec"],
                format!("{own}: Kubernetes allows no container named {name}"),
            )
        })
    }
}

/// Guesses from its name whether a kind has no namespaces. Only the cluster knows for certain, so
/// the guess only serves to name the objects that a resource claims.
fn has_no_namespace(kind: &str) -> bool {
    kind.starts_with("Cluster")
        || kind.ends_with("Class")
        || kind.ends_with("WebhookConfiguration")
        || ["Namespace", "CustomResourceDefinition", "PersistentVolume"].contains(&kind)
}

pub(super) fn check(path: &StatePath, written: &Value) -> Result<CheckedSpec, Vec<Fault>> {
    let (spec, mut faults, mut checked) = (
        typed::strict::<Spec>(written)?,
        Vec::new(),
        CheckedSpec::default(),
    );
    if spec
        .namespace()
        .is_some_and(|namespace| !is_kubernetes_name(namespace, false))
    {
        faults.push(Fault::at(
            &["namespace"],
            "namespace: use lower-case letters, digits and `-`",
        ));
    }
    if spec.integration_version.parse::<semver::Version>().is_err() {
        faults.push(Fault::at(
            &["integration_version"],
            "integration_version: expected a version such as 1.9.3",
        ));
    }
    let kind_of = |pattern: &str| pattern.split('.').next().map(str::to_owned);
    for (field, pattern) in spec.recreate.iter().map(|kind| ("recreate", kind)).chain(
        spec.managed_names
            .keys()
            .map(|kind| ("managed_names", kind)),
    ) {
        if spec
            .kinds
            .iter()
            .all(|listed| kind_of(listed) != kind_of(pattern))
        {
            faults.push(Fault::at(
                &[field],
                format!("{field}: {pattern} is not in `kinds`"),
            ));
        }
    }
    let objects = spec.objects();
    for kind in spec.kinds.iter().filter(|kind| !kind.contains('.')) {
        if BTreeSet::from_iter(
            objects
                .iter()
                .filter(|(own, _)| own.kind == *kind)
                .map(|(own, _)| own.group()),
        )
        .len()
            > 1
        {
            faults.push(Fault::at(
                &["kinds"],
                format!(
                    "kinds: {kind} is in two groups among these manifests; write each as Kind.group"
                ),
            ));
        }
    }
    for (key, object) in &spec.objects {
        let own = spec.reference(object);
        faults.extend(
            spec.fault(object)
                .map(|(field, cause)| Fault::at(&[&["objects", key], field].concat(), cause)),
        );
        let scope = own
            .namespace
            .as_ref()
            .filter(|_| !has_no_namespace(&own.kind))
            .map(|namespace| format!("{namespace}/"))
            .unwrap_or_default();
        let kind = [&own.kind, own.group()].join(".");
        checked.claims.push(format!(
            "{} {scope}{} in cluster {}",
            kind.trim_end_matches('.'),
            own.name,
            path.segments()[1]
        ));
        let is_literal = |value: &Value| {
            value
                .as_object()
                .is_none_or(|map| Reference::read(map).is_none())
        };
        let has_literal = |field: &&str| {
            object[field].as_object().is_some_and(|data| {
                Reference::read(data).is_none() && data.values().any(is_literal)
            })
        };
        if let Some(field) = ["data", "stringData"]
            .into_iter()
            .find(has_literal)
            .filter(|_| own.kind == "Secret")
        {
            checked.warnings.push(Fault::at(
                &["objects", key, field],
                format!("{own} has literal data, which is stored as it is; use $secret"),
            ));
        }
    }
    if faults.is_empty() {
        Ok(checked)
    } else {
        Err(faults)
    }
}
