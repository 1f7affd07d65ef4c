//! Adjusts what the declarations want for a Terraform resource to what its record already has.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde_json::json;
use trimtab_backends::store::contents;
use trimtab_backends::{Result, Store};
use trimtab_schemas::terraform::{Code, Inherited, Memory, StateLocation, Terraform};
use trimtab_schemas::{Content, Record, StatePath, canonical};

use super::Root;
use crate::Resource;

/// A resource's Terraform settings, after taking its record into account.
pub(crate) struct Settled {
    pub(crate) terraform: Terraform,
    /// Why the resource's state cannot be kept where `terraform` says.
    pub(crate) fault: Option<String>,
}

/// Works out the final settings of each Terraform resource among `resources`. `has_one_host` says
/// that all workers share this host's disk.
pub(crate) async fn settle<'a>(
    resources: &[&'a Resource],
    stored: &BTreeMap<StatePath, Record>,
    has_one_host: bool,
    store: &dyn Store,
) -> Result<HashMap<&'a StatePath, Settled>> {
    let (mut settled, mut compared) = (HashMap::new(), HashMap::new());
    for resource in resources {
        let Some(wanted) = resource.module.program.terraform() else {
            continue;
        };
        let mut own = Settled {
            terraform: wanted.clone(),
            fault: resource.state_fault.clone(),
        };
        if let Some(record) = stored.get(&resource.path)
            && let Some(old) = record.desired.declared.module.program.terraform()
        {
            let root = resource.root.as_deref();
            let mut is_unedited = old.code == wanted.code;
            if let (false, true, Some(code), Some(root)) =
                (is_unedited, is_uncompared(old), &old.code, root)
            {
                let pair = (code.digest(), root.content.digest());
                is_unedited = match compared.get(&pair) {
                    Some(known) => *known,
                    None => is_same_by_format_1(code, root, store).await?,
                };
                compared.insert(pair, is_unedited);
            }
            keep_what_it_has(&mut own, record, old, root, is_unedited);
        }
        if own.terraform.strands_state(has_one_host) {
            let reason = if has_one_host {
                "it runs as a Job"
            } else {
                "the store is not SQLite"
            };
            own.fault.get_or_insert(format!(
                "its Terraform state would be on one host's disk, which workers cannot share since {reason}; give its folder or its Module a remote `backend`"
            ));
        }
        settled.insert(&resource.path, own);
    }
    keep_from_others_states(&mut settled, stored);
    Ok(settled)
}

/// Keeps a resource that has no state yet from starting with a copy of another resource's.
fn keep_from_others_states(
    settled: &mut HashMap<&StatePath, Settled>,
    stored: &BTreeMap<StatePath, Record>,
) {
    if settled.is_empty() {
        return;
    }
    let memories = HashMap::<_, _>::from_iter(stored.iter().filter_map(|(path, record)| {
        Some((
            path,
            record
                .desired
                .declared
                .module
                .program
                .terraform()
                .and_then(|_| Memory::of(record))?,
        ))
    }));
    let mut owners = HashMap::new();
    for (path, memory) in &memories {
        let present = memory
            .location
            .as_ref()
            .filter(|_| memory.lineage.is_some())
            .map(StateLocation::digest);
        owners.extend(
            memory
                .left_behind
                .iter()
                .map(|(place, _)| place.clone())
                .chain(present)
                .map(|place| (place, *path)),
        );
    }
    let has_no_state = |path: &StatePath| {
        memories
            .get(path)
            .is_none_or(|memory| memory.lineage.is_none())
    };
    let mut takers: HashMap<String, Vec<&mut Settled>> = HashMap::new();
    for (path, own) in settled.iter_mut().filter(|(path, _)| has_no_state(path)) {
        let other_owner =
            |place: &StateLocation| owners.get(&place.digest()).filter(|owner| **owner != *path);
        own.terraform.former_owner_of_state =
            other_owner(&own.terraform.state).map(|owner| (*owner).clone());
        own.terraform
            .state_in_root
            .take_if(|place| other_owner(place).is_some());
        if let Some(place) = own
            .terraform
            .state_in_root
            .as_ref()
            .map(StateLocation::digest)
        {
            takers.entry(place).or_default().push(own);
        }
    }
    for own in takers
        .into_values()
        .filter(|takers| takers.len() > 1)
        .flatten()
    {
        own.fault.get_or_insert(
            "its folder holds a terraform.tfstate and serves several new resources, so nothing shows whose that is. Apply its owner first, with `--only`, or remove the file".to_owned(),
        );
    }
}

fn is_uncompared(terraform: &Terraform) -> bool {
    terraform
        .inherited
        .as_ref()
        .is_some_and(|inherited| inherited.is_uncompared)
}

/// Whether the root is unedited since record format 1 stored it as `stored`, and needs no file
/// outside its folder. Format 1 stored only the root's folder, with the files that git ignores and
/// without dot-files.
async fn is_same_by_format_1(stored: &Content, root: &Root, store: &dyn Store) -> Result<bool> {
    let old: Code = contents::load(store, stored).await?;
    let new: Code = serde_json::from_str(&root.code).unwrap_or_default();
    let is_hidden = |name: &str| {
        name.split('/')
            .any(|part| part.starts_with('.') && part != "..")
    };
    let is_kept = |(name, file)| {
        new.get(name)
            .map_or_else(|| root.folder.join(name).exists(), |now| now == file)
    };
    Ok(old.iter().all(is_kept)
        && new
            .keys()
            .all(|name| old.contains_key(name) || is_hidden(name)))
}

/// Carries over from the `old` settings what must not change by itself: the work folder, the
/// location of an existing state, and the version of unedited code.
fn keep_what_it_has(
    settled: &mut Settled,
    record: &Record,
    old: &Terraform,
    root: Option<&Root>,
    is_unedited: bool,
) {
    let new = &mut settled.terraform;
    // A run that reached its backend leaves `observed.memory` set.
    let may_have_state = record.observed.memory.is_some() || record.run.is_some();
    if root.is_none_or(|root| has_room_for(&old.work_folder.root, root)) {
        new.work_folder = old.work_folder.clone();
    }
    // A local backend's unused default, such as its folder for workspaces, lies in the checkout.
    // Another checkout must not count as a change.
    if old.state.is_local() && old.state.address() == new.state.address() {
        new.state = old.state.clone();
    }

    let block = root.and_then(|root| root.config.backend.as_ref());
    let digest_of_block = block.map(|block| {
        canonical::sha256_hex(canonical::to_string(&json!([block, new.backend])).as_bytes())
    });
    let unused_block = digest_of_block.filter(|digest| match &old.inherited {
        Some(inherited) if inherited.is_uncompared => may_have_state && old.backend == new.backend,
        Some(inherited) => inherited.unused_block.as_ref() == Some(digest),
        None => false,
    });
    let names_no_backend = block.is_none() && new.backend.is_none();
    let by_path = StateLocation {
        workspace: new.state.workspace.clone(),
        ..StateLocation::of_module(new.backend.as_ref(), &record.path)
    };
    if unused_block.is_some() || (names_no_backend && may_have_state && old.state.backend.is_none())
    {
        let declared = std::mem::replace(&mut new.state, by_path);
        (new.uses_own_block, new.has_guessed_key) = (false, false);
        if names_no_backend && declared.backend.is_some() {
            new.state_in_root = Some(declared);
        }
        settled.fault = None;
    } else if names_no_backend
        && may_have_state
        && old.state.is_local()
        && new.state.backend.is_none()
    {
        // Keep the stored location. Git ignores a state file in the root, so this checkout may lack
        // it although another has it.
        new.state = StateLocation {
            workspace: by_path.workspace,
            ..old.state.clone()
        };
    }

    let code_version = old
        .code_version()
        .filter(|version| is_unedited && Some(*version) != new.code_version());
    let inherited = Inherited {
        is_uncompared: false,
        code_version: code_version.map(str::to_owned),
        unused_block,
    };
    new.inherited = Some(inherited).filter(|inherited| *inherited != Inherited::default());
}

/// Whether the code would find its files with its root at `place`, whose folders may have other
/// names than the real ones.
fn has_room_for(place: &str, root: &Root) -> bool {
    let place = Path::new(place);
    let mut names = place
        .iter()
        .rev()
        .zip(root.folder.iter().rev())
        .take(root.levels_up);
    place.iter().count() > root.levels_up
        && names.all(|(kept, real)| {
            kept == real
                || [kept, real]
                    .iter()
                    .all(|name| !root.folders_entered.contains(&*name.to_string_lossy()))
        })
}
