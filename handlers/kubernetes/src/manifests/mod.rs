//! The built-in type `kubernetes/*/manifests/*`, which manages a set of Kubernetes objects.
//!
//! Start at `Manifests::apply_all`. It checks what the objects need (`checks`), applies them in
//! order (`apply`), restarts the readers of changed configuration (`recycle`) and waits for
//! rollouts (`rollout`). Then it gives away the objects that have moved (`moves`), and deletes
//! those that are no longer declared (`prune`, `strays`).

mod apply;
mod checks;
mod differences;
mod keyed_lists;
mod moves;
mod prune;
mod recover;
mod recycle;
mod replicas;
mod request;
mod rollout;
mod spec;
mod strays;
mod verdict;
mod volumes;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::secrets::DigestKey;
use trimtab_cluster::objects::Objects;
use trimtab_cluster::{Clusters, Connection, call, hash};
use trimtab_schemas::changes::{ObjectAction, ObjectChange};
use trimtab_schemas::objects::MANIFESTS_TYPE;
use trimtab_schemas::{Action, Fault, Gauge, Invalid, RunHalt, StatePath, Timestamp};
use trimtab_sdk::mask::Masker;
use trimtab_sdk::{
    BuiltinType, CheckedSpec, Done, Failed, Handler, Next, ObjectMaker, StepContext, StepOutcome,
};

use self::apply::Applied;
use self::differences::Difference;
use self::spec::{ObjectRef, Spec};
use crate::ownership::Declarations;

/// The longest wait between two steps that poll the cluster.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long after writing a custom resource the run waits for its first status.
const FIRST_STATUS_WAIT: Duration = Duration::from_secs(10);
const MOST_ERRORS: usize = 20;

pub(crate) struct ManifestsHandler {
    clusters: Clusters,
    maker: Box<dyn ObjectMaker>,
}

impl ManifestsHandler {
    pub(crate) fn new(maker: Box<dyn ObjectMaker>) -> Self {
        Self {
            clusters: Clusters::default(),
            maker,
        }
    }
}

/// What the resource's record keeps between steps. The first five fields also outlast the run.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    /// Every object that this resource may have applied. An object is committed here before it is
    /// first written.
    inventory: BTreeSet<ObjectRef>,
    /// The objects whose manifests have held a secret value. They may still hold an old value,
    /// which masking would not recognise.
    confidential: BTreeSet<ObjectRef>,
    /// The objects in which a secret has been a key, whose removed keys a plan must hide.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    with_secret_keys: BTreeSet<ObjectRef>,
    /// The Jobs with `ttlSecondsAfterFinished` that have succeeded, with their manifests' hashes,
    /// so that such a Job is not run again once it has removed itself.
    finished: BTreeSet<(ObjectRef, String)>,
    /// The API version of each of `kinds` that no manifest has.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    versions: BTreeMap<String, String>,
    /// The time by which this run judges which objects have lapsed, so that all its steps agree.
    started_at: Option<Timestamp>,
    has_listed_strays: bool,
    /// The Secrets and ConfigMaps whose readers this run has yet to restart, each with the time
    /// stamp for the restart.
    recycled: BTreeSet<(String, ObjectRef)>,
    /// This run's workloads that read a Secret or ConfigMap which one of its Jobs may be about to
    /// make.
    awaiting_jobs: BTreeSet<ObjectRef>,
    /// The uids of the objects that a person has allowed this run to delete.
    approved: BTreeSet<String>,
    /// How many declared objects this run has tried to apply. `None` until its checks have passed.
    applied: Option<usize>,
    /// Why objects failed to apply in this run.
    errors: Vec<String>,
    /// Whether a retry might fix any of those failures.
    may_pass: bool,
}

impl Memory {
    fn for_a_new_run(self) -> Self {
        let Self {
            inventory,
            mut confidential,
            mut with_secret_keys,
            mut finished,
            versions,
            ..
        } = self;
        confidential.retain(|object| inventory.contains(object));
        with_secret_keys.retain(|object| inventory.contains(object));
        finished.retain(|(object, _)| inventory.contains(object));
        Self {
            inventory,
            confidential,
            with_secret_keys,
            finished,
            versions,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy)]
enum Verb {
    Create,
    Apply,
    Recreate,
    /// Removing labels and annotations that the manifest does not declare.
    Strip,
    Delete,
    HandOver,
}

impl Verb {
    fn past(self, dry_run: bool) -> String {
        let word = match self {
            Self::Create => "created",
            Self::Apply => "applied",
            Self::Recreate => "deleted and created",
            Self::Strip => "stripped of undeclared labels and annotations",
            Self::Delete => "deleted",
            Self::HandOver => "handed over",
        };
        format!("{} {word}", if dry_run { "would be" } else { "was" })
    }
}

/// The working state of one step.
struct Manifests<'a, 'b> {
    step: &'a mut StepContext<'b>,
    spec: &'a Spec,
    declared: &'a [(ObjectRef, &'a Value)],
    client: Client,
    memory: Memory,
    /// The kinds that the cluster serves, by API version.
    served: HashMap<String, Vec<APIResource>>,
    /// The PersistentVolumeClaims that this step has listed, by namespace; `None` is the whole
    /// cluster.
    claims: HashMap<Option<String>, volumes::Claims>,
    declarations: Declarations,
    /// Built when the step first shows a value.
    masker: Option<Masker>,
}

impl BuiltinType for ManifestsHandler {
    fn module_type(&self) -> &'static str {
        MANIFESTS_TYPE
    }

    fn reads_manifests(&self) -> bool {
        true
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        Connection::check(connection).map(|_| connection.clone())
    }

    fn connection_for(&self, spec: &Value, mut connection: Value) -> Result<Value, Invalid> {
        let admin_token = connection
            .as_object_mut()
            .and_then(|fields| fields.remove("admin_token"));
        if spec["cluster_admin"] == true {
            connection["token"] = admin_token.ok_or(
                "has `cluster_admin: true`, but its Account's connection has no `admin_token`",
            )?;
        }
        Ok(connection)
    }

    fn check_spec(&self, path: &StatePath, spec: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        spec::check(path, spec)
    }
}

#[async_trait]
impl Handler for ManifestsHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        let (mut spec, mut memory) = (Spec::deserialize(&step.spec)?, step.recall::<Memory>()?);
        if step.previous.is_none() {
            memory = memory.for_a_new_run();
        }
        step.lapse_at = spec.drop_lapsed(*memory.started_at.get_or_insert(step.now()));
        if step.action == Action::Apply {
            memory
                .confidential
                .extend(spec.follow_recipes(&*self.maker, step).await?);
        }
        let declared = spec.objects();
        let secrets = HashSet::from_iter(step.secrets.iter().map(String::as_str));
        let keyed = declared
            .iter()
            .filter(|(_, manifest)| request::has_any_key(manifest, &secrets));
        memory
            .with_secret_keys
            .extend(keyed.map(|(object, _)| object.clone()));
        if let Some(cause) = spec.first_fault().filter(|_| step.action == Action::Apply) {
            return Err(Failed::refused(format!(
                "with its references resolved, {cause}"
            )));
        }
        let client = self.clusters.client(&step.connection).await?;
        step.changes = step.dry_run.then(Vec::new);
        let mut manifests = Manifests {
            step,
            spec: &spec,
            declared: &declared,
            client,
            memory,
            served: HashMap::new(),
            claims: HashMap::new(),
            declarations: Declarations::default(),
            masker: None,
        };
        let outcome = if manifests.step.action == Action::Apply {
            manifests.apply_all().await
        } else {
            manifests.destroy().await
        };
        let memory = manifests.memory;
        step.remember(&memory);
        outcome
    }
}

impl Manifests<'_, '_> {
    fn note(&mut self, verb: Verb, object: &ObjectRef) {
        self.step
            .log
            .push(format!("{object} {}", verb.past(self.step.dry_run)));
    }

    /// Describes a change of `object` for a plan, with secrets hidden.
    fn change(
        &mut self,
        action: ObjectAction,
        object: &ObjectRef,
        differences: &[Difference],
        hides_old: bool,
    ) -> ObjectChange {
        let masker = self
            .masker
            .get_or_insert_with(|| Masker::new(&self.step.secrets));
        let hides_keys = self.memory.with_secret_keys.contains(object);
        let attributes = differences
            .iter()
            .map(|difference| difference.shown(masker, hides_old, hides_keys));
        ObjectChange::new(action, &object.to_string(), attributes.collect())
    }

    /// Adds a change to a dry run's plan. `differences` is not called in a real run.
    fn foresee(
        &mut self,
        action: ObjectAction,
        object: &ObjectRef,
        hides_old: bool,
        differences: impl FnOnce() -> Vec<Difference>,
    ) {
        if self.step.dry_run {
            let change = self.change(action, object, &differences(), hides_old);
            self.step.changes.get_or_insert_default().push(change);
        }
    }

    async fn served_kind(
        &mut self,
        version: &str,
        kind: &str,
    ) -> Result<Option<APIResource>, Failed> {
        if !self.served.contains_key(version) {
            let list = async {
                if version.contains('/') {
                    self.client.list_api_group_resources(version).await
                } else {
                    self.client.list_core_api_resources(version).await
                }
            };
            let resources = match call(&format!("list the kinds of {version}"), list).await {
                Err(error) if error.has_code(&[404]) => Vec::new(),
                list => list?.resources,
            };
            self.served.insert(version.to_owned(), resources);
        }
        Ok(self.served[version]
            .iter()
            .find(|found| found.kind == kind && !found.name.contains('/'))
            .cloned())
    }

    /// Returns the API for `object`'s kind, and whether that kind has namespaces. `None` if the
    /// cluster does not serve the kind.
    async fn discover(&mut self, object: &ObjectRef) -> Result<Option<(Objects, bool)>, Failed> {
        let Some(kind) = self.served_kind(&object.api_version, &object.kind).await? else {
            return Ok(None);
        };
        if kind.namespaced && object.namespace.is_none() {
            return Err(Failed::refused(format!("{object} needs a namespace")));
        }
        let namespace = object.namespace.as_deref().filter(|_| kind.namespaced);
        Ok(Some((
            Objects::new(&self.client, &object.api_version, &kind.name, namespace),
            kind.namespaced,
        )))
    }

    async fn apply_all(&mut self) -> Result<StepOutcome, Failed> {
        let (declared, dry_run) = (self.declared, self.step.dry_run);
        if self.memory.applied.is_none() {
            match self.missing_namespace().await? {
                Some(name) if dry_run => self
                    .step
                    .log
                    .push(format!("it would wait for namespace {name}")),
                Some(name) => {
                    return Ok(Next::polling(
                        format!("waiting for namespace {name}"),
                        4 * LONGEST_PAUSE,
                    )
                    .waiting()
                    .into());
                }
                None => {}
            }
            if self.spec.revokes()
                && let Some(next) = self.prune().await?
            {
                return Ok(next.into());
            } else if self.spec.wait {
                self.check_references().await?;
            }
            let count = |memory: &Memory| memory.inventory.len() + memory.confidential.len();
            let before = count(&self.memory);
            let holders = declared
                .iter()
                .filter(|(_, manifest)| request::holds_any(manifest, &self.step.secrets));
            self.memory
                .confidential
                .extend(holders.map(|(object, _)| object.clone()));
            self.memory
                .inventory
                .extend(declared.iter().map(|(object, _)| object.clone()));
            self.memory.applied = Some(0);
            if count(&self.memory) > before && !dry_run {
                return Ok(Next::at_once("applying its objects").into());
            }
        }
        for (object, manifest) in &declared[self.memory.applied.unwrap_or(0).min(declared.len())..]
        {
            match self.apply_unless_awaiting(object, manifest).await {
                Ok(Applied::Done) => {}
                Ok(Applied::Later(label)) => return Ok(Next::polling(label, LONGEST_PAUSE).into()),
                Err(failed) if failed.halt == Some(RunHalt::Held) => return Err(failed),
                Err(failed) => {
                    self.memory.may_pass |= failed.halt.is_none();
                    self.memory.errors.extend(
                        (self.memory.errors.len() < MOST_ERRORS)
                            .then(|| self.step.masked(&failed.cause)),
                    );
                }
            }
            self.memory.applied = self.memory.applied.map(|count| count + 1);
            if self.step.is_short_of_time() {
                return Ok(Next::at_once("applying its objects").into());
            }
        }
        self.restart_readers().await?;
        if !self.memory.errors.is_empty() {
            return Err(Failed {
                halt: (!self.memory.may_pass).then_some(RunHalt::Refused),
                ..Failed::new(self.memory.errors.join("; "))
            });
        } else if let Some(label) = self.apply_awaiting().await? {
            return Ok(Next::polling(label, LONGEST_PAUSE).into());
        } else if self.spec.wait
            && let Some(label) = self.unfinished().await?
        {
            return Ok(Next::polling(label, LONGEST_PAUSE).into());
        } else if !self.spec.revokes()
            && let Some(next) = self.prune().await?
        {
            return Ok(next.into());
        }
        Ok(StepOutcome::Done(Done {
            gauges: self.gauges(),
            renew_at: self.step.lapse_at,
            ..Done::default()
        }))
    }

    /// Returns the hash that `Memory::finished` keeps for a Job's manifest. If the manifest holds a
    /// secret, the hash is keyed, so that a reader of the store cannot test guesses.
    async fn finished_job_hash(&self, job: &ObjectRef, manifest: &Value) -> Result<String, Failed> {
        let (
            hash,
            Backends {
                store,
                secrets,
                clock,
                ..
            },
        ) = (hash::of(manifest), self.step.backends);
        let key = match (self.memory.confidential.contains(job), self.step.dry_run) {
            (false, _) => None,
            (true, true) => DigestKey::current(&**store, &**secrets).await?,
            (true, false) => Some(DigestKey::obtain(&**store, &**secrets, &**clock).await?),
        };
        Ok(key.map_or(hash.clone(), |key| key.mac(&hash)))
    }

    /// Whether a Job with this manifest has succeeded before. A hash without a key counts too,
    /// since records of format 1 stored every hash so.
    async fn has_finished(&self, job: &ObjectRef, manifest: &Value) -> Result<bool, Failed> {
        let Some((_, mark)) = self.memory.finished.iter().find(|(other, _)| other == job) else {
            return Ok(false);
        };
        Ok(*mark == hash::of(manifest) || *mark == self.finished_job_hash(job, manifest).await?)
    }

    /// Whether a new object's controller may still be about to write its first status. Some kinds
    /// never get one.
    fn may_get_first_status(&self, object: &ObjectRef, live: &Value) -> bool {
        let kinds = self
            .served
            .get(&object.api_version)
            .map_or(&[][..], Vec::as_slice);
        let has_status = kinds
            .iter()
            .any(|kind| kind.kind == object.kind && kind.name.ends_with("/status"));
        let is_custom = object.group().contains('.') && !object.group().ends_with(".k8s.io");
        // Use the time in the annotation: it comes from a worker's clock, and the cluster's clock
        // may disagree.
        let written_at =
            hash::annotation(live, hash::UPDATE).and_then(|time| time.parse::<Timestamp>().ok());
        let is_new = written_at
            .is_some_and(|at| at <= self.step.now() && self.step.now() < at + FIRST_STATUS_WAIT);
        has_status && is_custom && is_new && rollout::has_no_status(live)
    }

    /// Returns a label that names the first object that has not rolled out yet, if there is one.
    async fn unfinished(&mut self) -> Result<Option<String>, Failed> {
        for (object, manifest) in self.declared {
            if rollout::is_awaited(&object.api_version, &object.kind)
                && !self.step.dry_run
                && let Some((api, _)) = self.discover(object).await?
            {
                let removes_itself = manifest["spec"].get("ttlSecondsAfterFinished").is_some();
                let live = api.get(&object.name).await?;
                let is_done = match &live {
                    Some(live) => rollout::is_done(live)
                        .map(|is_done| is_done && !self.may_get_first_status(object, live)),
                    None if removes_itself => Ok(true),
                    None => Err("it was deleted".into()),
                };
                if !is_done
                    .map_err(|cause| Failed::new(format!("{object} did not roll out: {cause}")))?
                {
                    let complaint = live
                        .as_ref()
                        .and_then(rollout::complaint)
                        .map(|words| format!(": {words}"));
                    return Ok(Some(format!(
                        "waiting for {object} to roll out{}",
                        complaint.unwrap_or_default()
                    )));
                } else if removes_itself {
                    let mark = self.finished_job_hash(object, manifest).await?;
                    self.memory.finished.retain(|(other, _)| other != object);
                    self.memory.finished.insert((object.clone(), mark));
                }
            }
        }
        Ok(None)
    }

    /// Deletes the inventory's objects, except those that another resource declares. An object that
    /// is no longer declared is deleted only if `prune` is set.
    async fn destroy(&mut self) -> Result<StepOutcome, Failed> {
        let spared = if self.spec.prune.is_some() {
            Vec::new()
        } else {
            self.leftovers().await?
        };
        let mut doomed = Vec::from_iter(self.memory.inventory.iter().cloned());
        if let Some(next) = self.give_away(&mut doomed).await? {
            return Ok(next.into());
        }
        doomed.retain(|entry| !spared.contains(entry));
        Ok(self
            .delete(doomed, usize::MAX)
            .await?
            .map_or(StepOutcome::done([]), StepOutcome::Next))
    }

    fn gauges(&self) -> Vec<Gauge> {
        let mut counts: BTreeMap<(&str, &str), i64> = BTreeMap::new();
        let desired = self.declared.iter().map(|(object, _)| (object, "desired"));
        for (object, state) in desired.chain(
            self.memory
                .inventory
                .iter()
                .map(|object| (object, "current")),
        ) {
            *counts.entry((&object.kind, state)).or_default() += 1;
        }
        let (integration, namespace) = (
            self.spec.integration.replace('_', "-"),
            self.spec.namespace().unwrap_or("cluster"),
        );
        let gauge = |((kind, state), count)| {
            let labels = [
                ("integration", &*integration),
                ("cluster", self.step.path.segments()[1]),
                ("namespace", namespace),
                ("kind", kind),
                ("state", state),
            ];
            Gauge::new("openshift_resource_inventory", labels, count)
        };
        counts.into_iter().map(gauge).collect()
    }
}
