//! Compares a source with the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use trimtab_backends::secrets::Entries;
use trimtab_backends::store::contents;
use trimtab_backends::store::records::{self, Table};
use trimtab_backends::{Result, Secrets, Store};
use trimtab_schemas::{Declared, Glob, Record, StatePath};

use crate::graph::{self, Parents};
use crate::{Problem, Resource, Source, tree, waves};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Create,
    Update,
    Delete,
    Orphan,
}

impl ChangeKind {
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Orphan];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Orphan => "orphan",
        }
    }
}

#[derive(Debug)]
pub struct Change<'a> {
    pub path: StatePath,
    pub kind: ChangeKind,
    pub stored: Option<Record>,
    /// `None` for an orphan.
    pub wanted: Option<(&'a Resource, Declared)>,
}

impl Change<'_> {
    /// False for a change of policy, or of being an orphan, which starts no run.
    pub fn makes_generation(&self) -> bool {
        self.wanted.as_ref().is_some_and(|(_, new)| {
            self.stored
                .as_ref()
                .is_none_or(|old| trimtab_engine::needs_new_generation(&old.desired.declared, new))
        })
    }
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// Parents first, orphans last.
    pub changes: Vec<Change<'a>>,
    pub unchanged: usize,
    /// Orphaned by an earlier apply.
    pub earlier_orphans: Vec<StatePath>,
    /// The source's conflicts, and what only the store or the secret store could show to be wrong.
    pub errors: Vec<Problem>,
    /// The resources that those errors stop.
    pub left_out: BTreeSet<StatePath>,
    pub warnings: Vec<Problem>,
    /// Parts of resources, such as machine pools, that its changes delete.
    pub deleted_parts: usize,
}

/// Reads the whole table once, and writes nothing.
pub async fn plan<'a>(
    source: &'a Source,
    only: Option<&Glob>,
    store: &dyn Store,
    secrets: &dyn Secrets,
) -> Result<Plan<'a>> {
    let is_chosen = |path: &StatePath| only.is_none_or(|glob| glob.matches(path));
    let live = source.resources.iter().filter(|resource| is_chosen(&resource.path) && !resource.delete);
    let entries = secrets.read(live.flat_map(|resource| resource.secrets.entries()).collect()).await?;
    let table = records::scan_all(store).await?;
    let mut plan = compare(source, &is_chosen, table, &entries, store.shared().is_none());
    for change in &plan.changes {
        let Some((resource, _)) = change.wanted.as_ref().filter(|(resource, _)| !resource.delete) else {
            continue;
        };
        let Some(reviewer) = resource.reviewer else { continue };
        let old: Option<Value> = match &change.stored {
            Some(record) => Some(contents::load(store, &record.desired.declared.input).await?),
            None => None,
        };
        let review = reviewer.review(old.as_ref(), &resource.data.parse().unwrap_or_default());
        plan.deleted_parts += review.deletes;
        plan.warnings.extend(
            review
                .warnings
                .iter()
                .map(|warning| resource.location.problem(format!("{}: {warning}", resource.path))),
        );
    }
    Ok(plan)
}

fn compare<'a>(
    source: &'a Source,
    is_chosen: &dyn Fn(&StatePath) -> bool,
    table: Table,
    entries: &Entries,
    is_local: bool,
) -> Plan<'a> {
    let unreadable: HashMap<&str, _> =
        table.unreadable.iter().map(|row| (row.key.as_str(), &row.cause)).collect();
    let mut stored: BTreeMap<StatePath, Record> =
        table.records.into_iter().map(|record| (record.path.clone(), record)).collect();
    let mut plan = Plan::default();
    let mut chosen: Vec<&Resource> =
        source.resources.iter().filter(|resource| is_chosen(&resource.path)).collect();

    for resource in &chosen {
        let path = &resource.path;
        // A superseded legacy row may lie beside the record.
        if let Some(cause) = unreadable.get(path.as_str()).filter(|_| !stored.contains_key(path)) {
            plan.refuse(resource, format!("{path}: {cause}"));
        }
        if let Some(owner) = stored
            .get(path)
            .map(|record| &record.desired.declared.source)
            .filter(|owner| **owner != source.name)
        {
            plan.refuse(
                resource,
                format!("{path} belongs to source `{owner}`; to move it, `trimtab forget` it first"),
            );
        }
        if let Some(cause) = backend_fault(resource, stored.get(path), is_local) {
            plan.refuse(resource, format!("{path}: {cause}"));
        }
        if !resource.delete {
            let faults =
                resource.secrets.faults(entries, false).into_iter().map(|fault| format!("{path} {fault}"));
            for cause in faults.chain(stored.get(path).and_then(|record| moved_state(resource, record))) {
                plan.refuse(resource, cause);
            }
        }
    }
    for conflict in source.conflicts.iter().filter(|conflict| conflict.paths.iter().any(is_chosen)) {
        plan.left_out.extend(conflict.paths.iter().cloned());
        plan.errors.push(conflict.problem.clone());
    }
    // Leaving a resource out brings back its stored parents, which can make another change unsound.
    loop {
        plan.drop_left_out(&mut chosen);
        let before = plan.left_out.len();
        plan.check_against_what_stays(&chosen, &stored);
        for (resource, earlier) in waves::skipping(source, &chosen, &stored, &plan.left_out, entries) {
            plan.refuse(
                resource,
                format!(
                    "{} is left as it is, since {earlier}, in an earlier wave, is left out",
                    resource.path
                ),
            );
        }
        if plan.left_out.len() == before {
            break;
        }
    }

    for resource in chosen {
        plan.add(resource, source.declared(resource, entries), stored.remove(&resource.path));
    }
    let declared_paths: BTreeSet<&StatePath> =
        source.resources.iter().map(|r| &r.path).chain(&source.left_out).collect();
    for (path, record) in stored {
        let desired = &record.desired;
        if desired.declared.source != source.name || !is_chosen(&path) || declared_paths.contains(&path) {
            continue;
        } else if desired.orphaned {
            plan.earlier_orphans.push(path);
        } else if source.is_complete && !desired.declared.delete {
            plan.changes.push(Change { path, kind: ChangeKind::Orphan, stored: Some(record), wanted: None });
        }
    }
    plan
}

impl<'a> Plan<'a> {
    pub fn count(&self, kind: ChangeKind) -> usize {
        self.changes.iter().filter(|change| change.kind == kind).count()
    }

    /// For guards, to which a deleted part is a deletion too.
    pub fn guarded_count(&self, kind: ChangeKind) -> usize {
        self.count(kind) + if kind == ChangeKind::Delete { self.deleted_parts } else { 0 }
    }

    fn refuse(&mut self, resource: &Resource, cause: String) {
        self.left_out.insert(resource.path.clone());
        self.errors.push(resource.location.problem(cause));
    }

    /// `chosen` has parents first, so one pass reaches every dependant.
    fn drop_left_out(&mut self, chosen: &mut Vec<&Resource>) {
        chosen.retain(|resource| {
            if resource.parents.iter().any(|parent| self.left_out.contains(parent)) {
                self.left_out.insert(resource.path.clone());
            }
            !self.left_out.contains(&resource.path)
        });
    }

    /// The source is sound by itself, but orphans and what is broken or not chosen stay as stored.
    fn check_against_what_stays(&mut self, chosen: &[&Resource], stored: &BTreeMap<StatePath, Record>) {
        let chosen: HashMap<&StatePath, &Resource> =
            chosen.iter().map(|resource| (&resource.path, *resource)).collect();
        let staying = stored
            .values()
            .filter(|record| !chosen.contains_key(&record.path) && !record.desired.declared.delete);
        let mut parents: Parents<'_> =
            staying.map(|record| (&record.path, &record.desired.declared.parents)).collect();
        if parents.values().all(|own| own.is_empty()) {
            return;
        }
        let is_newly_deleted = |resource: &&&Resource| {
            resource.delete
                && stored.get(&resource.path).is_some_and(|record| !record.desired.declared.delete)
        };
        for (path, own) in &parents {
            for parent in own.iter().filter_map(|parent| chosen.get(parent)).filter(is_newly_deleted) {
                let cause =
                    format!("{} cannot be deleted: {path}, as stored, still depends on it", parent.path);
                self.refuse(parent, cause + "; delete or forget that first");
            }
        }
        parents.extend(
            chosen
                .values()
                .filter(|resource| !resource.delete)
                .map(|resource| (&resource.path, &resource.parents)),
        );
        for cycle in graph::cycles(&parents) {
            for resource in cycle.members.iter().filter_map(|path| chosen.get(path)) {
                self.refuse(resource, format!("with what is stored, this makes a {}", cycle.cause));
            }
        }
    }

    fn add(&mut self, resource: &'a Resource, new: Declared, stored: Option<Record>) {
        let kind = match stored.as_ref().map(|record| &record.desired) {
            None if new.delete => return,
            None => ChangeKind::Create,
            Some(old) if old.declared == new && !old.orphaned => return self.unchanged += 1,
            Some(old) if new.delete && !old.declared.delete => ChangeKind::Delete,
            Some(_) => ChangeKind::Update,
        };
        self.changes.push(Change {
            path: resource.path.clone(),
            kind,
            stored,
            wanted: Some((resource, new)),
        });
    }
}

/// A run that looked for its Terraform state in a new place would create everything again.
fn moved_state(resource: &Resource, stored: &Record) -> Option<String> {
    let old = stored.snapshot.as_ref()?.provision.get(tree::STATE_PLACE)?;
    let new = resource.provision.get(tree::STATE_PLACE).unwrap_or(&Value::Null);
    let name = ["tf_state_bucket", "tf_state_region", "tf_state_key"]
        .into_iter()
        .find(|name| old[name] != new[name])?;
    Some(format!(
        "{}: {name} was {} and is now {}, which would lose its Terraform state; if that has been moved, `trimtab forget` the resource first",
        resource.path, old[name], new[name]
    ))
}

fn backend_fault(resource: &Resource, stored: Option<&Record>, is_local: bool) -> Option<String> {
    let place = |module: &trimtab_schemas::Module| match &module.program {
        trimtab_schemas::Program::Terraform(terraform) => {
            Some(terraform.backend.as_ref().map(|backend| format!("bucket {}", backend.s3.bucket)))
        }
        _ => None,
    };
    // A run that reached its backend leaves a memory.
    let may_have_state = |record: &&Record| record.observed.memory.is_some() || record.run.is_some();
    let (old, new) = (
        stored.filter(may_have_state).and_then(|record| place(&record.snapshot.as_ref()?.module)),
        place(&resource.module)?,
    );
    let named = |place: Option<String>| place.unwrap_or_else(|| "trimtab's home".to_owned());
    match old.filter(|old| *old != new) {
        _ if new.is_none() && !is_local => {
            Some("its Module needs a `backend`, since the store is not SQLite".to_owned())
        }
        Some(old) => Some(format!(
            "its Terraform state is in {}, not in {}; if it has been moved, `trimtab forget` the resource first",
            named(old),
            named(new)
        )),
        None => None,
    }
}
