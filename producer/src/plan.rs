//! Compares a source with the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use trimtab_backends::secrets::Entries;
use trimtab_backends::store::{UnreadableRow, contents};
use trimtab_backends::{Result, Secrets, Store};
use trimtab_schemas::terraform::STATE_PLACE;
use trimtab_schemas::{Glob, Record, StatePath};

use crate::moves::{self, Moves};
use crate::reading::{self, Reading};
use crate::secret_needs::digest::{self, Comparison};
use crate::staying::{self, Refusal};
use crate::terraform::{self, Settled};
use crate::{
    CapChange, Change, ChangeKind, Dependant, Problem, Resource, Source, Wanted, caps, copies,
    other_sources, waves,
};

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// Parents first, orphans last.
    pub changes: Vec<Change<'a>>,
    pub unchanged: usize,
    pub caps: Vec<CapChange>,
    pub dependants: Vec<Dependant>,
    /// The resources that an earlier apply orphaned.
    pub earlier_orphans: Vec<StatePath>,
    /// The source's conflicts, and the errors that were found by reading the store or the secret
    /// store.
    pub errors: Vec<Problem>,
    /// The resources that those errors stop.
    pub left_out: BTreeSet<StatePath>,
    pub warnings: Vec<Problem>,
    /// How many parts of resources, such as machine pools, the changes delete.
    pub deleted_parts: usize,
    /// The resources that are still in a rollout under the source's former name. Nothing can be
    /// applied until there are none.
    pub(crate) in_former_rollouts: Vec<StatePath>,
    pub(crate) moves: Moves,
    /// The records that still have record format 1's plain digest of secrets. `apply` keys those.
    pub(crate) unkeyed: BTreeSet<StatePath>,
    /// Set if the whole table was read, and every record is in the index. It holds the other rows.
    pub(crate) rows_beside_index: Option<Vec<UnreadableRow>>,
}

/// Works out what applying `source` would change. It writes nothing.
pub async fn plan<'a>(
    source: &'a Source,
    only: Option<&Glob>,
    store: &dyn Store,
    secrets: &dyn Secrets,
) -> Result<Plan<'a>> {
    let is_chosen = |path: &StatePath| only.is_none_or(|glob| glob.matches(path));
    let live = source
        .resources
        .iter()
        .filter(|resource| is_chosen(&resource.path) && !resource.delete);
    let Reading {
        table,
        entries,
        examined,
        is_moving,
    } = reading::read(source, &is_chosen, store, secrets).await?;
    let is_examined = |path: &StatePath| examined.as_ref().is_none_or(|paths| paths.contains(path));
    let chosen = Vec::from_iter(
        source
            .resources
            .iter()
            .filter(|resource| is_chosen(&resource.path) && is_examined(&resource.path)),
    );
    let is_indexed =
        examined.is_none() && table.records.iter().all(|record| record.filing.is_some());
    let mut stored = BTreeMap::from_iter(
        table
            .records
            .into_iter()
            .map(|record| (record.path.clone(), record)),
    );
    let (moves, refusals) = moves::plan(source, &chosen, &mut stored, store).await?;
    let in_rollout = |path: &&StatePath| {
        stored
            .get(*path)
            .is_some_and(trimtab_engine::moves::is_in_rollout)
    };
    let in_former_rollouts = moves
        .of_former_source
        .iter()
        .filter(in_rollout)
        .cloned()
        .collect();

    let mut plan = Plan {
        caps: caps::plan(source, moves.former_source.as_deref(), only, &stored, store).await?,
        moves: Moves {
            is_noted: is_moving,
            ..moves
        },
        rows_beside_index: is_indexed.then(|| table.unreadable.clone()),
        in_former_rollouts,
        ..Plan::default()
    };
    refusals
        .into_iter()
        .chain(other_sources::refusals(source, &chosen, &stored))
        .for_each(|(resource, cause)| plan.refuse(resource, cause));
    let settled = terraform::settle(&chosen, &stored, store.is_on_one_host(), store).await?;
    plan.check_each(source, &chosen, &stored, &table.unreadable, &entries);
    plan.check_for_copies(source, &chosen, &stored, &table.unreadable, &settled);
    // Key old digests only if some declared secret was found. A secret store that has none is
    // probably the wrong one, and a key that was created there would be lost.
    if live
        .flat_map(|resource| &resource.secrets.present)
        .any(|secret| entries.get(secret).is_some())
    {
        let own = stored.values().filter(|record| {
            record.desired.declared.source == source.name && is_chosen(&record.path)
        });
        let unkeyed = own.filter(|record| digest::unkeyed(&record.desired.declared).is_some());
        plan.unkeyed = unkeyed
            .map(|record| {
                plan.moves
                    .paths
                    .get(&record.path)
                    .unwrap_or(&record.path)
                    .clone()
            })
            .collect();
    }
    let mut plan = compare(plan, source, chosen, &is_chosen, stored, &entries, &settled);
    for resource in source
        .resources
        .iter()
        .filter(|resource| !is_examined(&resource.path))
    {
        plan.add_stored_as_declared(resource, is_chosen(&resource.path));
    }
    for change in &plan.changes {
        let Some(resource) = change
            .wanted
            .as_ref()
            .map(|wanted| wanted.resource)
            .filter(|resource| !resource.delete)
        else {
            continue;
        };
        let Some(reviewer) = &resource.reviewer else {
            continue;
        };
        let old: Option<Value> = match &change.stored {
            Some(record) => Some(contents::load(store, &record.desired.declared.input).await?),
            None => None,
        };
        let review = reviewer.review(old.as_ref(), &resource.data.parse().unwrap_or_default());
        plan.deleted_parts += review.deletes;
        plan.warnings.extend(review.warnings.iter().map(|warning| {
            resource
                .location
                .problem(format!("{}: {warning}", resource.path))
        }));
    }
    Ok(plan)
}

fn compare<'a>(
    mut plan: Plan<'a>,
    source: &'a Source,
    mut chosen: Vec<&'a Resource>,
    is_chosen: &dyn Fn(&StatePath) -> bool,
    mut stored: BTreeMap<StatePath, Record>,
    entries: &Entries,
    settled: &HashMap<&StatePath, Settled>,
) -> Plan<'a> {
    let wanted = |resource: &'a Resource| Wanted {
        resource,
        source,
        secrets_digest: resource.secrets_digest(entries),
        terraform: settled
            .get(&resource.path)
            .map(|settled| Box::new(settled.terraform.clone())),
    };
    let conflicts = source
        .conflicts
        .iter()
        .filter(|conflict| !conflict.depends_on_records);
    for conflict in conflicts.filter(|conflict| conflict.paths.iter().any(is_chosen)) {
        plan.left_out.extend(conflict.paths.iter().cloned());
        plan.errors.push(conflict.problem.clone());
    }
    // A resource that is left out keeps its stored parents, which can make another change invalid.
    // So repeat until nothing more is left out.
    let mut deferred = BTreeSet::new();
    loop {
        chosen.retain(|resource| !deferred.contains(&resource.path));
        plan.drop_left_out(&mut chosen);
        let before = plan.errors.len();
        for refusal in staying::refusals(source, &chosen, &stored, &deferred) {
            let Refusal {
                resource,
                cause,
                is_deferred,
            } = refusal;
            if is_deferred {
                deferred.insert(resource.path.clone());
                plan.errors.push(resource.location.problem(cause));
            } else {
                plan.refuse(resource, cause);
            }
        }

        for (resource, earlier) in
            waves::skipping(source, &chosen, &stored, &plan.left_out, &|resource| {
                wanted(resource).declared()
            })
        {
            plan.refuse(
                resource,
                format!(
                    "{} is left as it is, since {earlier}, in an earlier wave, is left out",
                    resource.path
                ),
            );
        }
        if plan.errors.len() == before {
            break;
        }
    }
    plan.left_out.append(&mut deferred);

    plan.changes
        .reserve(chosen.len().saturating_sub(stored.len()));
    for resource in chosen {
        plan.add(wanted(resource), stored.remove(&resource.path), entries);
    }
    let dropped = BTreeMap::from_iter(
        plan.moves
            .paths
            .extract_if(.., |to, _| plan.left_out.contains(to)),
    );
    plan.moves
        .relinks
        .retain(|relink| !dropped.contains_key(&relink.to));
    for relink in &mut plan.moves.relinks {
        relink.dependant = dropped
            .get(&relink.dependant)
            .unwrap_or(&relink.dependant)
            .clone();
    }
    if stored.is_empty() {
        return plan;
    }
    let declared_paths = source.declared_paths();
    let changed = HashMap::from_iter(
        plan.changes
            .iter()
            .enumerate()
            .map(|(place, change)| (change.path.clone(), place)),
    );
    for (path, record) in stored {
        let desired = &record.desired;
        if desired.declared.source != source.name {
            plan.add_foreign(record, &changed);
            continue;
        }
        let is_dropped = is_chosen(&path) && !declared_paths.contains(&path);
        if desired.orphaned {
            plan.earlier_orphans.extend(is_dropped.then_some(path));
        } else if is_dropped && source.is_complete && !desired.declared.delete {
            plan.changes.push(Change {
                path,
                kind: ChangeKind::Orphan,
                stored: Some(Box::new(record)),
                wanted: None,
            });
        } else {
            plan.dependants.extend(Dependant::of_record(record));
        }
    }
    plan
}

impl<'a> Plan<'a> {
    pub fn count(&self, kind: ChangeKind) -> usize {
        self.changes
            .iter()
            .filter(|change| change.kind == kind)
            .count()
    }

    /// The count that `--max-deletes` and `--fail-on` use, in which a deleted part of a resource is
    /// a deletion too.
    pub fn count_with_deleted_parts(&self, kind: ChangeKind) -> usize {
        self.count(kind)
            + if kind == ChangeKind::Delete {
                self.deleted_parts
            } else {
                0
            }
    }

    /// The source's former name, and how many records pass from it.
    pub fn former_source(&self) -> Option<(&str, usize)> {
        let count = self.moves.of_former_source.len();
        self.moves
            .former_source
            .as_deref()
            .filter(|_| count > 0)
            .map(|name| (name, count))
    }

    /// Refuses each resource whose row is unreadable or belongs to another source, whose secrets
    /// are unusable, or whose Terraform state would be lost.
    fn check_each(
        &mut self,
        source: &Source,
        chosen: &[&Resource],
        stored: &BTreeMap<StatePath, Record>,
        unreadable: &[UnreadableRow],
        entries: &Entries,
    ) {
        let unreadable: HashMap<&str, _> = unreadable
            .iter()
            .map(|row| (row.key.as_str(), &row.cause))
            .collect();
        for resource in chosen {
            let path = &resource.path;
            // An unreadable row matters only if the resource has no record, since a superseded
            // legacy row may lie beside the record.
            for row in [path]
                .into_iter()
                .chain(&resource.moved_from)
                .filter(|_| !stored.contains_key(path))
            {
                if let Some(cause) = unreadable.get(row.as_str()) {
                    self.refuse(resource, format!("{row}: {cause}"));
                }
            }
            let owner = stored
                .get(path)
                .map(|record| &record.desired.declared.source);
            if let Some(owner) =
                owner.filter(|owner| **owner != source.name && !self.left_out.contains(path))
            {
                self.refuse(resource, format!(
                    "{path} belongs to source `{owner}`. To take it, give it `moved_from: {path}`; to rename that whole source, give the Source `moved_from: {owner}`"
                ));
            }
            if !resource.delete {
                let faults = resource
                    .secrets
                    .faults(entries, false)
                    .into_iter()
                    .map(|fault| format!("{path} {fault}"));
                for cause in faults.chain(
                    stored
                        .get(path)
                        .and_then(|record| moved_state(resource, record)),
                ) {
                    self.refuse(resource, cause);
                }
                if let Some(Comparison::KeyForbidden(key)) = stored
                    .get(path)
                    .map(|record| digest::compare(record, &resource.secrets, entries))
                {
                    let (name, absence) = (&key.path, entries.absence(&key));
                    self.refuse(resource, format!("{path} needs the key `{name}` to notice a changed secret, and that {absence}; let this login read it"));
                }
            }
        }
    }

    /// Refuses each resource that would be a second copy of something, or whose Terraform state is
    /// another resource's or has no valid place. A resource gets at most one such error.
    fn check_for_copies(
        &mut self,
        source: &Source,
        chosen: &[&Resource],
        stored: &BTreeMap<StatePath, Record>,
        unreadable: &[UnreadableRow],
        settled: &HashMap<&StatePath, Settled>,
    ) {
        let (mut refusals, mut states) = (Vec::new(), Vec::new());
        for resource in chosen
            .iter()
            .filter(|resource| !resource.delete || stored.contains_key(&resource.path))
        {
            match settled.get(&resource.path) {
                Some(Settled {
                    fault: Some(fault), ..
                }) => refusals.push((*resource, fault.clone())),
                Some(Settled { terraform, .. }) => states.push((*resource, &terraform.state)),
                None => {}
            }
        }
        refusals.extend(terraform::shared_states(&states, stored));
        let of_states = refusals
            .into_iter()
            .map(|(resource, cause)| (resource, format!("{}: {cause}", resource.path)));
        for (resource, cause) in copies::refusals(source, chosen, stored, &self.moves)
            .into_iter()
            .chain(copies::like_unreadable(source, chosen, stored, unreadable))
            .chain(of_states)
        {
            if !self.left_out.contains(&resource.path) {
                self.refuse(resource, cause);
            }
        }
    }

    fn refuse(&mut self, resource: &Resource, cause: String) {
        self.left_out.insert(resource.path.clone());
        self.errors.push(resource.location.problem(cause));
    }

    /// Removes the left-out resources from `chosen`, and leaves out their dependants too. `chosen`
    /// has parents first, so one pass reaches every dependant.
    fn drop_left_out(&mut self, chosen: &mut Vec<&Resource>) {
        chosen.retain(|resource| {
            if resource
                .parents
                .iter()
                .any(|parent| self.left_out.contains(parent))
            {
                self.left_out.insert(resource.path.clone());
            }
            !self.left_out.contains(&resource.path)
        });
    }

    /// Adds a resource of another source, which runs again after a parent like any dependant.
    /// `changed` has the place of each path in `changes`.
    fn add_foreign(&mut self, record: Record, changed: &HashMap<StatePath, usize>) {
        let declared = &record.desired.declared;
        let changes = declared
            .parents
            .iter()
            .filter(|_| !declared.delete)
            .filter_map(|parent| self.changes.get(*changed.get(parent)?));
        let warnings = changes.filter_map(|change| {
            let (resource, new) = change
                .wanted
                .as_ref()
                .map(|wanted| (wanted.resource, wanted.declared()))?;
            let is_moved = change.moved_from().is_some_and(|from| *from != change.path);
            let warning = other_sources::warning(
                resource,
                &record,
                new.is_readable_by(&declared.source),
                is_moved,
            )?;
            Some(resource.location.problem(warning))
        });
        self.warnings.extend(warnings);
        let dependant = Some(record)
            .filter(|record| !record.desired.orphaned)
            .and_then(Dependant::of_record);
        self.dependants.extend(dependant.map(|dependant| Dependant {
            is_foreign: true,
            ..dependant
        }));
    }

    /// Adds a resource whose record was not read, since the index shows that it is unchanged.
    fn add_stored_as_declared(&mut self, resource: &Resource, is_chosen: bool) {
        let follows_left_out = resource
            .parents
            .iter()
            .any(|parent| self.left_out.contains(parent));
        if is_chosen && follows_left_out {
            self.left_out.insert(resource.path.clone());
        }
        let is_unchanged = is_chosen && !follows_left_out;
        self.unchanged += usize::from(is_unchanged);
        if !self.changes.is_empty() {
            self.dependants
                .extend(Dependant::of_resource(resource, is_unchanged));
        }
    }

    fn add(&mut self, mut new: Wanted<'a>, stored: Option<Record>, entries: &Entries) {
        let resource = new.resource;
        if let Some(record) = stored.as_ref().filter(|_| new.secrets_digest.is_some()) {
            match digest::compare(record, &resource.secrets, entries) {
                Comparison::Same => new
                    .secrets_digest
                    .clone_from(&record.desired.declared.secrets_digest),
                Comparison::KeyLost(key) => self.warnings.push(resource.location.problem(format!(
                    "{}: its secrets count as changed, because the key `{}` of their digest {}",
                    resource.path,
                    key.path,
                    entries.absence(&key)
                ))),
                Comparison::Changed | Comparison::KeyForbidden(_) => {}
            }
        }
        let kind = match stored.as_ref().map(|record| &record.desired) {
            None if resource.delete => return,
            None => ChangeKind::Create,
            // A deletion must count towards the guards, whatever else it is.
            Some(_) if self.moves.paths.contains_key(&resource.path) && !resource.delete => {
                ChangeKind::Move
            }
            Some(old) if old.declared == new.declared() && !old.orphaned => {
                self.dependants
                    .extend(Dependant::of_resource(resource, true));
                return self.unchanged += 1;
            }
            Some(old) if resource.delete && !old.declared.delete => ChangeKind::Delete,
            Some(_) => ChangeKind::Update,
        };
        self.changes.push(Change {
            path: resource.path.clone(),
            kind,
            stored: stored.map(Box::new),
            wanted: Some(new),
        });
    }
}

/// Returns an error message if the resource's `provision` now puts its Terraform state elsewhere. A
/// run that looked for the state in the new place would create everything again.
fn moved_state(resource: &Resource, stored: &Record) -> Option<String> {
    let old = stored.snapshot.as_ref()?.provision.get(STATE_PLACE)?;
    let new = resource.provision.get(STATE_PLACE).unwrap_or(&Value::Null);
    let name = ["tf_state_bucket", "tf_state_region", "tf_state_key"]
        .into_iter()
        .find(|name| old[name] != new[name])?;
    Some(format!(
        "{}: {name} was {} and is now {}, which would lose its Terraform state; if the state has been moved, `trimtab forget` the resource first",
        resource.path, old[name], new[name]
    ))
}
