//! Gathers the documents of all files into one source.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use trimtab_backends::StoreAddress;
use trimtab_backends::files::parent_of;
use trimtab_schemas::declaration::{AccountDeclaration, SourceDeclaration};
use trimtab_schemas::typed::suggestion;
use trimtab_schemas::{AccountName, Module, ModuleType, Policy, StatePath};

use super::resource::Draft;
use super::{module, resource, typed};
use crate::yaml::{Body, Node};
use crate::{Location, Problem, Resource, Source, graph};

const KINDS: [&str; 4] = ["Module", "Account", "Source", "Resource"];
const DEFAULT_SOURCE: &str = "default";

/// Declarations by name. `None` is one that is broken, or declared twice.
struct Named<K, V>(BTreeMap<K, (Location, Option<V>)>);

impl<K, V> Default for Named<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Display, V> Named<K, V> {
    fn insert(&mut self, name: K, location: Location, value: Option<V>, errors: &mut Vec<Problem>) {
        match self.0.entry(name) {
            Entry::Vacant(entry) => drop(entry.insert((location, value.filter(|_| errors.is_empty())))),
            Entry::Occupied(mut entry) => {
                errors.push(location.problem(format!(
                    "{} is declared twice: here and at {}",
                    entry.key(),
                    entry.get().0
                )));
                entry.get_mut().1 = None;
            }
        }
    }
}

struct Identity {
    name: Option<String>,
    store: Option<(StoreAddress, Location)>,
}

#[derive(Default)]
pub(super) struct Assembly {
    modules: Named<ModuleType, (Arc<Module>, Policy)>,
    accounts: Named<AccountName, ()>,
    resources: Named<StatePath, Draft>,
    identity: Named<&'static str, Identity>,
    documents: usize,
    has_unreadable: bool,
    may_hide_resources: bool,
    may_hide_source: bool,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

fn name_in<K: FromStr>(node: &Node, field: &str) -> Option<K> {
    node.get(field)?.as_str()?.parse().ok()
}

impl Assembly {
    /// Notes something that could not be read as declarations; `text` is what there is of it.
    pub(super) fn unreadable(&mut self, problem: Problem, text: &str) {
        let names_source = |line: &str| {
            let line = line.to_lowercase();
            let mut words = line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            words.any(|word| word == "kind") && words.next() == Some("source")
        };
        self.has_unreadable = true;
        self.may_hide_resources = true;
        self.may_hide_source |= text.lines().any(names_source);
        self.errors.push(problem);
    }

    pub(super) fn add(&mut self, node: &Node, file: &Location) {
        self.documents += 1;
        let here = file.at(node.line_of("kind"));
        let errors = &mut Vec::new();
        match node.get("kind").and_then(Node::as_str) {
            Some("Module") => {
                let module =
                    typed::read(node, file, errors).and_then(|read| module::check(read, node, file, errors));
                if let Some(module_type) = name_in(node, "type") {
                    self.modules.insert(module_type, here, module, errors);
                }
            }
            Some("Account") => {
                let account: Option<AccountDeclaration> = typed::read(node, file, errors);
                if account.as_ref().is_some_and(|account| account.max_concurrent_runs.is_some()) {
                    let location = file.at(node.line_of("max_concurrent_runs"));
                    self.warnings.push(location.problem("this version does not enforce max_concurrent_runs"));
                }
                if let Some(name) = name_in(node, "name") {
                    self.accounts.insert(name, here, account.map(drop), errors);
                }
            }
            Some("Source") => {
                let identity = typed::read(node, file, errors).map(|read| identity(read, node, file, errors));
                self.identity.insert("the Source", here, identity, errors);
            }
            Some("Resource") => {
                let draft =
                    typed::read(node, file, errors).map(|read| resource::check(read, node, file, errors));
                match name_in(node, "path") {
                    Some(path) => self.resources.insert(path, file.at(node.line_of("path")), draft, errors),
                    None => self.may_hide_resources = true,
                }
            }
            kind => {
                self.may_hide_resources = true;
                self.may_hide_source |=
                    node.get("store").is_some() || kind.and_then(|k| suggestion(k, ["Source"])).is_some();
                errors.push(here.problem(unknown_kind(node, kind)));
            }
        }
        self.errors.append(errors);
    }

    /// `None` if nothing at all was found.
    pub(super) fn finish(mut self) -> Option<Source> {
        if self.documents == 0 && self.errors.is_empty() {
            return None;
        }
        let mut left_out = BTreeSet::new();
        let mut sound = BTreeMap::new();
        for (path, (location, draft)) in std::mem::take(&mut self.resources.0) {
            match draft.and_then(|draft| self.complete(&path, location, draft)) {
                Some(resource) => drop(sound.insert(path, resource)),
                None => drop(left_out.insert(path)),
            }
        }
        let resources = graph::check(sound, &mut left_out, &mut self.errors);
        let identity = self.identity.0.into_values().next().map(|(_, identity)| identity);
        let is_identified = identity.as_ref().map_or(!self.may_hide_source, Option::is_some);
        let (name, store) =
            identity.flatten().map_or((None, None), |identity| (identity.name, identity.store));
        self.errors.sort();
        Some(Source {
            name: name.unwrap_or_else(|| DEFAULT_SOURCE.to_owned()),
            store,
            resources,
            left_out,
            is_complete: !self.may_hide_resources,
            is_identified,
            errors: self.errors,
            warnings: self.warnings,
        })
    }

    /// Joins a resource to its Module. A broken Module or Account has its error already.
    fn complete(&mut self, path: &StatePath, location: Location, mut draft: Draft) -> Option<Resource> {
        let module_type = path.module_type();
        let Some((_, module)) = self.modules.0.get(&module_type) else {
            // What could not be read may hold the Module, and has its own error.
            if self.has_unreadable {
                return None;
            }
            let hint = suggestion(module_type.as_str(), self.modules.0.keys().map(ModuleType::as_str))
                .unwrap_or_default();
            self.errors.push(
                location.problem(format!(
                    "{path} needs a Module of type `{module_type}`, and there is none{hint}"
                )),
            );
            return None;
        };
        let (module, policy) = module.clone()?;
        if self.accounts.0.get(&path.account()).is_some_and(|(_, account)| account.is_none()) {
            return None;
        }
        draft.secrets.extend(module.secrets().cloned());
        let Draft { data, parents, secrets, delete } = draft;
        Some(Resource { path: path.clone(), location, data, module, policy, parents, secrets, delete })
    }
}

fn identity(
    declaration: SourceDeclaration,
    node: &Node,
    file: &Location,
    errors: &mut Vec<Problem>,
) -> Identity {
    let location = file.at(node.line_of("store"));
    let folder = parent_of(&file.file).canonicalize().unwrap_or_default();
    let store = declaration.store.and_then(|store| {
        StoreAddress::parse(&store, &folder)
            .map_err(|error| errors.push(location.problem(format!("store: {error}"))))
            .ok()
    });
    Identity { name: declaration.name, store: store.map(|store| (store, location)) }
}

fn unknown_kind(node: &Node, kind: Option<&str>) -> String {
    let all = || format!("; the kinds are {}", KINDS.join(", "));
    match (kind, &node.body) {
        (Some(kind), _) => format!("unknown kind `{kind}`{}", suggestion(kind, KINDS).unwrap_or_else(all)),
        (None, Body::Map(entries)) => {
            match entries.iter().find(|(key, _)| key != "kind" && key.eq_ignore_ascii_case("kind")) {
                Some((key, _)) => format!("unknown field `{key}`; did you mean `kind`?"),
                None => format!(
                    "a declaration needs a `kind`{}. Start the name of any other file, or of its folder, with a dot",
                    all()
                ),
            }
        }
        (None, _) => "a declaration is a mapping with a `kind`".to_owned(),
    }
}
