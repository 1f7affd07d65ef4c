//! Reads the records that a plan needs, and as few others as the store's index allows.
//!
//! The index has, for each bucket of paths, the sum of the digests of what the source has stored.
//! Where that equals the sum of what it declares, nothing has changed. The plan *examines* the
//! resources that differ, and those through which they affect each other. It takes the rest to be
//! stored as they are declared.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::secrets::{DigestKey, Entries};
use trimtab_backends::store::index::{Bucket, Index, List};
use trimtab_backends::store::records::{self, Table};
use trimtab_backends::store::{Row, UnreadableRow, edges, sources};
use trimtab_backends::{Result, Secrets, Store};
use trimtab_schemas::terraform::{Memory, StateLocation};
use trimtab_schemas::{Declared, Record, SecretEntry, StatePath};

use crate::secret_needs::digest::{self, Comparison};
use crate::{Resource, Source};

const READS_AT_ONCE: usize = 16;
/// How many dependants of a resource that is to be deleted are read. One is enough to refuse that,
/// but some may be leaving it in the same apply.
const DEPENDANTS_READ: usize = 10_000;

pub(crate) struct Reading {
    pub(crate) table: Table,
    /// The secrets of the chosen resources, and the keys of the digests in `table`.
    pub(crate) entries: Entries,
    /// The paths that were looked up. `None` if the whole table was read.
    pub(crate) examined: Option<HashSet<StatePath>>,
    /// Whether the source has a [note](sources::note_moving) of a move.
    pub(crate) is_moving: bool,
}

pub(crate) async fn read(
    source: &Source,
    is_chosen: &(dyn Fn(&StatePath) -> bool + Sync),
    store: &dyn Store,
    secrets: &dyn Secrets,
) -> Result<Reading> {
    let live = source
        .resources
        .iter()
        .filter(|resource| is_chosen(&resource.path) && !resource.delete);
    let mut wanted = BTreeSet::from_iter(live.flat_map(|resource| resource.secrets.entries()));
    let with_keys = |wanted: &BTreeSet<SecretEntry>, table: &Table| {
        let keys = table
            .records
            .iter()
            .filter(|_| !wanted.is_empty())
            .filter_map(digest::key_entry);
        BTreeSet::from_iter(keys.chain(wanted.iter().cloned()))
    };
    let moving = sources::moving(store).await?;
    let is_moving = moving.contains(&source.name);
    let index = if source.compares_all {
        None
    } else {
        Index::open(store).await?
    };
    let Some(index) = index else {
        let table = records::scan_all(store).await?;
        let entries = secrets.read(with_keys(&wanted, &table)).await?;
        return Ok(Reading {
            table,
            entries,
            examined: None,
            is_moving,
        });
    };

    // Without the key, each resource that has secrets is examined, which reports what is wrong.
    let key = match wanted.is_empty() {
        true => None,
        false => DigestKey::current(store, secrets).await.ok().flatten(),
    };
    wanted.extend(key.iter().map(|key| DigestKey::entry(key.id())));
    let mut search = Search {
        source,
        store,
        index,
        entries: secrets.read(wanted.clone()).await?,
        asked: HashSet::new(),
        records: HashMap::new(),
        unreadable: Vec::new(),
    };
    search.load_what_differs(key.as_ref()).await?;
    search.load_surroundings(!moving.is_empty()).await?;
    search.load_paths_between().await?;
    let Search {
        mut entries,
        asked,
        records,
        unreadable,
        ..
    } = search;
    let table = Table {
        records: records.into_values().collect(),
        unreadable,
    };
    let all = with_keys(&wanted, &table);
    if all != wanted {
        entries = secrets.read(all).await?;
    }
    Ok(Reading {
        table,
        entries,
        examined: Some(asked),
        is_moving,
    })
}

struct Search<'a> {
    source: &'a Source,
    store: &'a dyn Store,
    index: Index<'a>,
    entries: Entries,
    asked: HashSet<StatePath>,
    records: HashMap<StatePath, Record>,
    unreadable: Vec<UnreadableRow>,
}

impl<'a> Search<'a> {
    async fn load(&mut self, mut paths: Vec<StatePath>) -> Result<()> {
        paths.retain(|path| self.asked.insert(path.clone()));
        let mut pages = records::pages_of(self.store, paths);
        while let Some(page) = pages.try_next().await? {
            self.keep(page);
        }
        Ok(())
    }

    fn keep(&mut self, table: Table) {
        self.asked
            .extend(table.records.iter().map(|record| record.path.clone()));
        self.records.extend(
            table
                .records
                .into_iter()
                .map(|record| (record.path.clone(), record)),
        );
        self.unreadable.extend(table.unreadable);
    }

    fn examined(&self) -> impl Iterator<Item = &'a Resource> {
        self.source
            .resources
            .iter()
            .filter(|resource| self.asked.contains(&resource.path))
    }

    /// Loads the records that are not stored as declared, the retired ones, and those of resources
    /// that may be refused although they are unchanged.
    async fn load_what_differs(&mut self, key: Option<&DigestKey>) -> Result<()> {
        let source = self.source;
        let mut paths = self.index.list(List::Retired).await?;
        paths.extend(
            self.index
                .coverage
                .unreadable
                .keys()
                .filter_map(|key| key.parse().ok()),
        );
        paths.extend(
            source
                .conflicts
                .iter()
                .flat_map(|conflict| conflict.paths.iter().cloned()),
        );
        let own = if source.reads_from.is_empty() {
            HashSet::new()
        } else {
            source.declared_paths()
        };
        let mut buckets = HashMap::<Bucket, Vec<(&StatePath, u64)>>::new();
        for resource in &source.resources {
            let mut declared = source.declared(resource, &self.entries);
            if let Some(key) = key {
                digest::add_key(&mut declared, &resource.path, key);
            }
            let others = resource
                .parents
                .iter()
                .filter(|parent| !own.is_empty() && !own.contains(parent));
            if others.clone().next().is_some()
                || digest::unkeyed(&declared).is_some()
                || self.needs_record(resource)
            {
                paths.extend(others.chain([&resource.path]).cloned());
            }
            if !resource.delete {
                buckets
                    .entry(Bucket::of(&resource.path))
                    .or_default()
                    .push((&resource.path, declared.digest(&resource.path)));
            }
        }
        let sums = self.index.sums(&source.name).await?;
        for bucket in sums.keys() {
            buckets.entry(bucket.clone()).or_default();
        }
        let mut differing = Vec::from_iter(buckets.into_iter().filter(|(bucket, declared)| {
            sums.get(bucket) != Some(&declared.iter().map(|(_, digest)| i128::from(*digest)).sum())
        }));
        differing.sort_unstable();
        let index = &self.index;
        let compare = |(bucket, declared): (Bucket, Vec<(&'a StatePath, u64)>)| async move {
            let mut stored =
                HashMap::<_, _>::from_iter(index.declared_in(&source.name, &bucket).await?);
            let differs =
                |(path, digest): &(&StatePath, u64)| stored.remove(*path) != Some(*digest);
            let mut paths = Vec::from_iter(
                declared
                    .into_iter()
                    .filter(differs)
                    .map(|(path, _)| path.clone()),
            );
            paths.extend(BTreeSet::from_iter(stored.into_keys()));
            Ok(paths)
        };
        let comparisons = Vec::from_iter(differing.into_iter().map(compare));
        paths.extend(all_of(comparisons).await?);
        self.load(paths).await
    }

    /// Whether a plan has something to say of `resource` even if its digest is the stored one.
    fn needs_record(&self, resource: &Resource) -> bool {
        let has_stranded_state = resource
            .module
            .program
            .terraform()
            .is_some_and(|terraform| terraform.strands_state(self.store.is_on_one_host()));
        resource.delete
            || has_stranded_state
            || resource.state_fault.is_some()
            || !resource.secrets.faults(&self.entries, false).is_empty()
    }

    /// Whether `resource` differs from its record in more than what a plan carries over.
    fn is_changed(&self, resource: &Resource) -> bool {
        let Some(record) = self.records.get(&resource.path) else {
            return !resource.delete;
        };
        let (old, new) = (
            &record.desired.declared,
            self.source.declared(resource, &self.entries),
        );
        let has_new_secrets = new.secrets_digest.is_some()
            && digest::compare(record, &resource.secrets, &self.entries) != Comparison::Same;
        record.desired.orphaned
            || has_new_secrets
            || !old.module.does_the_same_as(&new.module)
            || *old
                != Declared {
                    module: old.module.clone(),
                    secrets_digest: old.secrets_digest.clone(),
                    ..new
                }
    }

    /// Loads the records against which the changed resources must be checked.
    async fn load_surroundings(&mut self, has_unfinished_move: bool) -> Result<()> {
        let (source, store) = (self.source, self.store);
        let examined = Vec::from_iter(self.examined());
        let changed = Vec::from_iter(
            examined
                .iter()
                .copied()
                .filter(|resource| self.is_changed(resource)),
        );
        let is_new = |resource: &&Resource| !self.records.contains_key(&resource.path);
        let places = BTreeSet::from_iter(
            examined
                .iter()
                .flat_map(|resource| self.unsettled_places(resource)),
        );
        let creates = changed.iter().any(is_new);
        let is_absent =
            |parent: &StatePath| self.asked.contains(parent) && !self.records.contains_key(parent);
        let may_meet_a_move = !places.is_empty()
            || examined
                .iter()
                .any(|resource| is_new(resource) || resource.parents.iter().any(is_absent));

        let index = &self.index;
        let mut paths = all_of(Vec::from_iter(
            places.iter().map(|place| index.users_of(place)),
        ))
        .await?;
        let deleted = changed.iter().filter(|resource| resource.delete);
        let dependants =
            deleted.map(|resource| edges::dependants(store, &resource.path, None, DEPENDANTS_READ));
        paths.extend(all_of(Vec::from_iter(dependants)).await?);
        paths.extend(
            examined
                .iter()
                .filter_map(|resource| resource.moved_from.clone()),
        );
        self.load(paths).await?;

        let moves = changed
            .iter()
            .filter_map(|resource| {
                resource
                    .moved_from
                    .as_ref()
                    .filter(|from| **from != resource.path)
            })
            .any(|from| self.records.contains_key(from));
        let former = source.moved_from.as_ref();
        let is_renamed = match former {
            Some(former) => !sources::has_taken_over(store, &source.name, former).await?,
            None => false,
        };
        let may_be_a_copy = creates && self.index.coverage.has_other_rows;
        let needs_scan = has_unfinished_move
            || moves
            || is_renamed
            || may_be_a_copy
            || self.reaches_other_sources(&changed);
        if needs_scan {
            let is_wanted = |record: &Record| {
                let declared = &record.desired.declared;
                let has_parents = !declared.parents.is_empty() && declared.source != source.name;
                has_parents
                    || Some(&declared.source) == former
                    || record
                        .links
                        .keys()
                        .any(|link| !declared.parents.contains(link))
            };
            let table =
                records::scan_where(store, "", |row: &Row| row.as_ref().map_or(true, is_wanted))
                    .await?;
            self.keep(table);
        }
        if needs_scan || may_meet_a_move {
            self.load(self.index.list(List::Moved).await?).await?;
        }
        // A former path may have been used again.
        let former_paths = BTreeSet::from_iter(
            self.records
                .values()
                .flat_map(|record| record.former_paths.iter().cloned()),
        );
        self.load(Vec::from_iter(former_paths)).await
    }

    /// Returns the digests of the places where `resource` would look for a Terraform state, unless
    /// it has its state there already.
    fn unsettled_places(&self, resource: &Resource) -> Vec<String> {
        let Some(wanted) = resource.module.program.terraform() else {
            return Vec::new();
        };
        let memory = self.records.get(&resource.path).and_then(Memory::of);
        let present = memory.and_then(|memory| memory.lineage.and(memory.location));
        if present.is_some_and(|present| present.address() == wanted.state.address()) {
            return Vec::new();
        }
        wanted
            .state_in_root
            .iter()
            .chain([&wanted.state])
            .map(StateLocation::digest)
            .collect()
    }

    /// Whether another source may depend on one of `changed`, or on a descendant.
    fn reaches_other_sources(&self, changed: &[&Resource]) -> bool {
        let was_readable = |resource: &&Resource| {
            self.records
                .get(&resource.path)
                .is_some_and(|record| !record.desired.declared.readable_by.is_empty())
        };
        let is_readable = |path: &StatePath| !self.source.readers_of(path).is_empty();
        let with_descendants =
            || self.with_descendants(changed.iter().map(|resource| &resource.path).collect());
        changed.iter().any(was_readable)
            || (!self.source.readable_by.is_empty()
                && with_descendants().into_iter().any(is_readable))
    }

    fn with_descendants<'s>(&'s self, mut paths: HashSet<&'s StatePath>) -> HashSet<&'s StatePath> {
        for resource in &self.source.resources {
            if resource.parents.iter().any(|parent| paths.contains(parent)) {
                paths.insert(&resource.path);
            }
        }
        paths
    }

    /// Loads the unchanged resources through which a refusal or a cycle could pass from one examined
    /// resource to another, or to a rollout.
    async fn load_paths_between(&mut self) -> Result<()> {
        let descendants = self.with_descendants(self.asked.iter().collect());
        let mut ancestors = HashSet::<_>::from_iter(
            self.records
                .values()
                .flat_map(|record| &record.desired.declared.parents),
        );
        let mut between = Vec::new();
        for resource in self.source.resources.iter().rev() {
            let path = &resource.path;
            if descendants.contains(path)
                && (self.asked.contains(path)
                    || ancestors.contains(path)
                    || resource.pace.is_some())
            {
                ancestors.extend(&resource.parents);
                between.push(path.clone());
            }
        }
        self.load(between).await
    }
}

async fn all_of(
    reads: Vec<impl Future<Output = Result<Vec<StatePath>>>>,
) -> Result<Vec<StatePath>> {
    stream::iter(reads)
        .buffered(READS_AT_ONCE)
        .try_concat()
        .await
}
