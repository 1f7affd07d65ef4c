//! Reads an app-interface tree, giving each resource what qontract-reconcile would apply.
//!
//! `files` and `field` read the YAML, and `cluster` says how to reach a cluster. Each of the other
//! modules reads the declarations of some integrations into a [`Reader`]:
//!
//! - `external` has the external resources, which the tree's own modules run.
//! - `objects` has a namespace's manifests and Secrets, and `certificates` its certificates.
//! - `access` has role bindings and group members.
//! - `ocm` has machine pools and upgrades, and `gateways` the transit gateway attachments.

mod access;
mod certificates;
mod cluster;
mod external;
mod field;
mod files;
mod gateways;
mod javascript;
mod objects;
mod ocm;
mod reader;
mod typos;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trimtab_producer::budget::Budget;
use trimtab_producer::{Location, Problem, Tree, TreeContents, TreeScope};

use self::files::Files;
pub(crate) use self::javascript::compact_json;
use self::reader::Reader;

const NAMESPACE: &str = "/openshift/namespace-1.yml";
const CLUSTER: &str = "/openshift/cluster-1.yml";
const ORGANISATION: &str = "/openshift/openshift-cluster-manager-1.yml";
const SETTINGS: &str = "/external-resources/settings-1.yml";
const APP_INTERFACE_SETTINGS: &str = "/app-interface/app-interface-settings-1.yml";
const MODULE: &str = "/external-resources/module-1.yml";
const ROLE: &str = "/access/role-1.yml";
const USER: &str = "/access/user-1.yml";
const BOT: &str = "/access/bot-1.yml";
const SHARED_RESOURCES: &str = "/openshift/shared-resources-1.yml";

/// The kind of file that a `$ref` must name, by the field that holds it.
const KINDS_OF_REFERENCES: [(&str, &str); 6] = [
    ("app", "/app-sre/app-1.yml"),
    ("cluster", CLUSTER),
    ("namespace", NAMESPACE),
    ("ocm", ORGANISATION),
    ("roles", ROLE),
    ("sharedResources", SHARED_RESOURCES),
];
/// The other kinds of file that trimtab reads.
const OTHER_KINDS: [&str; 10] = [
    SETTINGS,
    APP_INTERFACE_SETTINGS,
    MODULE,
    USER,
    BOT,
    ENVIRONMENT,
    "/openshift/openshift-cluster-manager-environment-1.yml",
    "/aws/account-1.yml",
    "/aws/vpc-1.yml",
    "/cloudflare/account-1.yml",
];
const ENVIRONMENT: &str = "/app-sre/environment-1.yml";
/// A file that has one of these fields and no `$schema` probably declares something.
const TELLING_FIELDS: [&str; 7] = [
    "externalResources",
    "openshiftResources",
    "managedRoles",
    "machinePools",
    "upgradePolicy",
    "access",
    "roles",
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
) -> Result<Option<Box<dyn Tree>>, Problem> {
    let files = Files::list(dir, ignored, budget);
    if files.is_tree() {
        Ok(Some(Box::new(files)))
    } else if is_data_folder_of_tree(dir) {
        Err(Location::whole(dir)
            .problem("this is a tree's data/ folder; give the folder that holds it"))
    } else {
        Ok(None)
    }
}

impl Tree for Files {
    fn has_type(&self, module_type: &str) -> bool {
        external::has_type(module_type)
    }

    fn read(&self, scope: &TreeScope) -> TreeContents {
        let (ignored_files, mut errors) = survey(self);
        errors.extend(self.unlisted.iter().cloned());
        let mut reader = Reader::new(self, scope, errors);
        reader.contents.ignored.files = ignored_files;
        reader
            .contents
            .warnings
            .extend(self.passed_over.iter().cloned());
        external::read(&mut reader);
        objects::read(&mut reader);
        certificates::read(&mut reader);
        access::read(&mut reader);
        ocm::read(&mut reader);
        gateways::read(&mut reader);
        reader.contents
    }
}

/// Counts the files of kinds that trimtab ignores. Also returns a problem for each file that might
/// declare something, but whose kind is missing or misspelt.
fn survey(files: &Files) -> (usize, BTreeSet<Problem>) {
    let (mut ignored, mut doubtful) = (0, BTreeSet::new());
    let known = || {
        OTHER_KINDS
            .into_iter()
            .chain(KINDS_OF_REFERENCES.map(|(_, kind)| kind))
    };
    for file in files.data.values() {
        let lack = match file.kind.as_deref() {
            Some(kind) if known().any(|known| known == kind) => continue,
            Some(kind) => known()
                .find(|known| typos::is_near(kind, known))
                .map(|known| format!("an unknown `$schema`; did you mean {known}?")),
            None => Some("no `$schema`".to_owned()),
        };
        let telling_field = || {
            file.node().map(|node| {
                TELLING_FIELDS
                    .iter()
                    .find(|field| node.get(field).is_some())
            })
        };
        match lack.map(|lack| (lack, telling_field())) {
            None | Some((_, Ok(None))) => ignored += 1,
            Some((lack, Ok(Some(field)))) => {
                doubtful.extend([file.location.problem(format!("it has {field}, but {lack}"))])
            }
            Some((_, Err(problem))) => doubtful.extend([problem]),
        }
    }
    (ignored, doubtful)
}
