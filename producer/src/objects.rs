//! Tells workers which resource declares which Kubernetes object, so that a moved object is handed
//! over.

use std::collections::BTreeSet;

use serde_json::Value;
use trimtab_backends::store::{Conflicts, WriteOutcome, objects, records, sources};
use trimtab_backends::{Backends, queue};
use trimtab_engine as engine;
use trimtab_schemas::objects::{
    DeclaredObjects, MANIFESTS_TYPE, ObjectId, SECRET_TYPE, cluster_address,
};
use trimtab_schemas::{Id, Lane, Program, Record, StatePath};

use crate::{ApplyError, Plan, Resource, Source};

const MENDED: &str = "an error in its source was mended";

fn writes_objects(path: &StatePath) -> bool {
    [MANIFESTS_TYPE, SECRET_TYPE].contains(&path.module_type().as_str())
}

fn objects_of(resource: &Resource) -> BTreeSet<ObjectId> {
    let spec: Value = resource.data.parse().unwrap_or_default();
    let namespace = spec["namespace"].as_str();
    if resource.path.module_type().as_str() == SECRET_TYPE {
        let name = spec["name"].as_str().unwrap_or_default();
        return [ObjectId::secret(namespace.unwrap_or_default(), name)].into();
    }
    let namespace = namespace.filter(|namespace| *namespace != "cluster");
    let manifests = spec["objects"]
        .as_object()
        .into_iter()
        .flat_map(|objects| objects.values());
    let in_namespace = |id: ObjectId| ObjectId {
        namespace: namespace.map(str::to_owned).or(id.namespace),
        ..id
    };
    manifests.map(ObjectId::of).map(in_namespace).collect()
}

/// Lists the Kubernetes objects of the whole source, whichever part of it is applied.
pub fn declared_objects(source: &Source) -> DeclaredObjects {
    let mut declared = DeclaredObjects {
        source: source.name.clone(),
        broken: source
            .left_out
            .iter()
            .filter(|path| writes_objects(path))
            .cloned()
            .collect(),
        namespaces_of_broken: source
            .namespaces
            .iter()
            .filter(|(path, _)| source.left_out.contains(*path))
            .map(|(path, namespace)| (path.clone(), namespace.clone()))
            .collect(),
        has_unreadable_file: !source.is_complete,
        ..DeclaredObjects::default()
    };
    for resource in source
        .resources
        .iter()
        .filter(|resource| writes_objects(&resource.path))
    {
        if let (Program::Builtin { connection }, false) =
            (&resource.module.program, resource.delete)
        {
            declared.addresses.insert(
                resource.path.account(),
                cluster_address(connection).to_owned(),
            );
            declared
                .resources
                .insert(resource.path.clone(), objects_of(resource));
        }
    }
    declared
}

/// Stores the source's list under the apply's epoch. Call it before any record of `plan` is
/// written.
pub(crate) async fn publish(
    source: &Source,
    plan: &Plan<'_>,
    epoch: Id,
    backends: &Backends,
) -> Result<(), ApplyError> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let paths = || {
        source
            .resources
            .iter()
            .map(|resource| &resource.path)
            .chain(&source.left_out)
    };
    let (declared, earlier) = (
        declared_objects(source),
        objects::get(store, &source.name).await?,
    );
    if earlier
        .as_ref()
        .map_or(!paths().any(writes_objects), |earlier| *earlier == declared)
    {
        return Ok(());
    }
    let writes = vec![
        objects::prepare(store, &declared).await?,
        sources::unchanged(&source.name, epoch),
    ];
    let mut conflicts = Conflicts::new(store, clock, "the source's list of objects");
    while store.commit(writes.clone()).await? == WriteOutcome::Conflict {
        if sources::get(store, &source.name)
            .await?
            .is_none_or(|(_, current)| current != epoch)
        {
            return Err(ApplyError::Overtaken(source.name.clone()));
        }
        conflicts.wait().await?;
    }
    if earlier.is_some_and(|earlier| declared.mends(&earlier)) {
        // A resource that this apply changes runs anyway.
        let changed = plan
            .changes
            .iter()
            .filter(|change| change.makes_generation());
        let changed = BTreeSet::from_iter(changed.map(|change| &change.path));
        let others = paths().filter(|path| writes_objects(path) && !changed.contains(path));
        retry_stopped(&Vec::from_iter(others.cloned()), backends).await?;
    }
    Ok(())
}

/// Requests a run of each held, parked or running resource among `paths`. An error in the source,
/// now fixed, may have stopped it or be about to.
async fn retry_stopped(paths: &[StatePath], backends: &Backends) -> Result<(), ApplyError> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let may_be_stopped = |record: &Record| {
        !record.is_cancelled()
            && (record.observed.held.is_some() || record.observed.parked || record.run.is_some())
    };
    let id = clock.fresh_id().to_string();
    for record in records::get_known_formats(store, paths)
        .await?
        .into_iter()
        .filter(may_be_stopped)
    {
        let path = record.path.clone();
        records::update(store, clock, record, |record| {
            engine::request(record, &id, Some(MENDED), clock.now())
                .filter(|_| !record.is_cancelled())
        })
        .await?;
        if let Err(error) = queue::wake(&*backends.queue, Lane::Foreground, [&path], "apply").await
        {
            tracing::warn!("{error}; the request for {path} is stored, and workers will find it");
        }
    }
    Ok(())
}
