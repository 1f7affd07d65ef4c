//! Reads an app-interface tree, giving each resource the input that qontract-reconcile gives it.
//!
//! `files` and `field` read the YAML, and `inventory` lists the declared resources. For each of
//! them, `module` chooses the image, `types`, `data` and `rules` build the input, and `resource`
//! puts the parts together.

mod data;
mod field;
mod files;
mod inventory;
mod javascript;
mod module;
mod resource;
mod rules;
mod types;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trimtab_producer::budget::Budget;
use trimtab_producer::{Ignored, Location, Problem, Tree};

use self::field::Field;
use self::files::Files;
use self::files::Read;
use self::inventory::Inventory;
use self::module::ModuleFiles;

const NAMESPACE: &str = "/openshift/namespace-1.yml";
const SETTINGS: &str = "/external-resources/settings-1.yml";
const MODULE: &str = "/external-resources/module-1.yml";
/// The kinds of file that are read only through a `$ref`.
const REFERRED_TO: [&str; 6] = [
    "/app-sre/app-1.yml",
    "/app-sre/environment-1.yml",
    "/openshift/cluster-1.yml",
    "/aws/account-1.yml",
    "/aws/vpc-1.yml",
    "/cloudflare/account-1.yml",
];

/// Whether `dir` is a tree's `data/` folder, and not the tree's root.
fn is_data_folder_of_tree(dir: &Path) -> bool {
    dir.canonicalize().is_ok_and(|dir| {
        dir.ends_with("data")
            && dir
                .parent()
                .is_some_and(|root| Files::list(root, &[], &Budget::default()).is_tree())
    })
}

/// The producer's [`TreeReader`](trimtab_producer::TreeReader) for app-interface.
pub fn read_tree(
    dir: &Path,
    ignored: &[PathBuf],
    budget: &Budget,
) -> Result<Option<Tree>, Problem> {
    let files = Files::list(dir, ignored, budget);
    if !files.is_tree() {
        if is_data_folder_of_tree(dir) {
            return Err(Location::whole(dir)
                .problem("this is a tree's data/ folder; give the folder that holds it"));
        }
        return Ok(None);
    }
    let (inventory, modules) = (
        Inventory::of(Field::roots_of_kind(&files, NAMESPACE)),
        ModuleFiles::of(Field::roots_of_kind(&files, MODULE)),
    );
    let (ignored_files, mut errors) = survey(&files);
    errors.extend(files.unlisted.iter().chain(&inventory.errors).cloned());
    let may_hide_resources = !errors.is_empty();
    errors.extend(modules.errors.iter().cloned());

    let settings = settings(&files, dir);
    let build = |declaration| {
        let built = settings
            .clone()
            .and_then(|settings| resource::build(declaration, &inventory, &modules, settings))
            .and_then(|resource| {
                budget
                    .spend(resource.data.len(), &resource.location)
                    .map(|()| resource)
            });
        (
            declaration.path.clone(),
            declaration.fields.location(),
            built.map_err(|problem| errors.insert(problem)).ok(),
        )
    };
    let resources: Vec<_> = inventory.declarations.iter().map(build).collect();
    let sound = resources
        .iter()
        .filter_map(|(.., resource)| resource.as_ref());
    Ok(Some(Tree {
        warnings: sound.flat_map(resource::warnings).collect(),
        has_type: |module_type| types::find(module_type).is_some(),
        resources,
        errors,
        may_hide_resources,
        ignored: Ignored {
            files: ignored_files,
            resources: inventory.ignored,
        },
    }))
}

/// Counts the files of kinds that trimtab ignores. Also returns a problem for each file that has no
/// kind and might be a namespace.
fn survey(files: &Files) -> (usize, BTreeSet<Problem>) {
    let (mut ignored, mut doubtful) = (0, BTreeSet::new());
    for file in files.data.values() {
        match file.kind.as_deref() {
            Some(kind)
                if [NAMESPACE, SETTINGS, MODULE].contains(&kind) || REFERRED_TO.contains(&kind) => {
            }
            Some(_) => ignored += 1,
            None => match file.node() {
                Ok(node) if node.get("externalResources").is_none() => ignored += 1,
                Ok(_) => doubtful.extend([file
                    .location
                    .problem("it has externalResources, but no `$schema`")]),
                Err(problem) => doubtful.extend([problem]),
            },
        }
    }
    (ignored, doubtful)
}

fn settings<'a>(files: &'a Files, dir: &Path) -> Read<Field<'a>> {
    let mut found = Field::roots_of_kind(files, SETTINGS);
    let missing =
        || Location::whole(&dir.join("data")).problem(format!("no file has `$schema: {SETTINGS}`"));
    let first = found.next().ok_or_else(missing)??;
    match found.next() {
        Some(second) => Err(second?.problem(format!(
            "the settings are declared twice: here and at {}",
            first.location()
        ))),
        None => Ok(first),
    }
}
