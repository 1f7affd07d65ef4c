//! Gathers the documents of all files into one source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use trimtab_backends::StoreAddress;
use trimtab_backends::files::parent_of;
use trimtab_schemas::declaration::{
    AccountDeclaration, KINDS, ModuleDeclaration, SourceDeclaration,
};
use trimtab_schemas::typed::suggestion;
use trimtab_schemas::{AccountName, Glob, ModuleType, Program, Rollout, StatePath, limits};
use trimtab_sdk::BuiltinType;

use super::complete::Completion;
use super::module::{self, Fallback, Serving};
use super::named::Named;
use super::owned::{self, ManifestFiles};
use super::resource::{self, Draft};
use super::terraform::Roots;
use super::{account, typed};
use crate::budget::Budget;
use crate::caps::DeclaredCaps;
use crate::yaml::{self, Body, Dialect, Node};
use crate::{
    Coverage, Ignored, Location, Problem, Resource, Source, Tree, TreeResource, TreeScope,
    conflicts, graph, text, waves,
};

const DEFAULT_SOURCE: &str = "default";

enum Found {
    Native(Box<Draft>),
    OfTree(Box<TreeResource>),
}

/// What the `kind: Source` declaration says.
#[derive(Default)]
struct Identity {
    name: Option<String>,
    moved_from: Option<String>,
    store: Option<(StoreAddress, Location)>,
    readable_by: BTreeMap<String, Vec<Glob>>,
    reads_from: BTreeSet<String>,
    /// What to take from the tree, and where that is declared. `None` leaves the default.
    scope: Option<(TreeScope, Location)>,
}

/// A source that is being read: its declarations and errors so far.
#[derive(Default)]
pub(crate) struct Assembly<'a> {
    builtins: &'a [Arc<dyn BuiltinType>],
    /// What the tree holds that trimtab does not manage. `None` unless the source is a tree.
    ignored: Option<Ignored>,
    tree: Option<&'a dyn Tree>,
    coverage: Vec<Coverage>,
    namespaces: BTreeMap<StatePath, String>,
    modules: Named<ModuleType, Serving>,
    accounts: Named<AccountName, account::Written>,
    caps: BTreeMap<AccountName, usize>,
    rollouts: BTreeMap<ModuleType, (Rollout, Location)>,
    resources: Named<StatePath, Found>,
    identity: Named<&'static str, Identity>,
    manifests: ManifestFiles,
    roots: Roots,
    budget: Budget,
    documents: usize,
    /// How many errors were dropped because the list was full.
    unlisted_errors: usize,
    has_unreadable: bool,
    /// Something unreadable may declare resources, so no resource can be called an orphan.
    may_hide_resources: bool,
    /// Something unreadable may be the Source declaration, so the source's name is not known.
    may_hide_source: bool,
    /// Something unreadable may be a Module, so no type can be said to have none.
    may_hide_module: bool,
    /// The same for an Account. Without it, a resource would run with the worker's own credentials.
    may_hide_account: bool,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

fn name_in<K: FromStr>(node: &Node, field: &str) -> Option<K> {
    node.get(field)?.as_str()?.parse().ok()
}

impl<'a> Assembly<'a> {
    pub(crate) fn new(
        builtins: &'a [Arc<dyn BuiltinType>],
        tree: Option<&'a dyn Tree>,
        budget: &Budget,
    ) -> Self {
        Self {
            builtins,
            tree,
            budget: budget.clone(),
            ..Self::default()
        }
    }

    /// Adds the tree's resources, if there is a tree. Call it after [`add_files`](Self::add_files).
    pub(crate) fn add_tree(&mut self) {
        let identity = self
            .identity
            .0
            .values()
            .find_map(|(_, identity)| identity.as_ref());
        let scope = identity.and_then(|identity| identity.scope.clone());
        let Some(tree) = self.tree else {
            let cause = "`integrations` and its settings are only for an app-interface tree. Give the folder that holds data/ and trimtab/";
            return self
                .errors
                .extend(scope.map(|(_, location)| location.problem(cause)));
        };
        let contents = tree.read(&scope.map(|(scope, _)| scope).unwrap_or_default());
        (self.ignored, self.coverage, self.namespaces) = (
            Some(contents.ignored),
            contents.coverage,
            contents.namespaces,
        );
        self.may_hide_resources |= contents.may_hide_resources;
        self.warnings.extend(contents.warnings);
        self.errors.extend(contents.errors);
        for (path, location, resource) in contents.resources {
            let errors = &mut Vec::new();
            self.resources.insert(
                path,
                location,
                resource.map(Box::new).map(Found::OfTree),
                errors,
            );
            self.errors.append(errors);
        }
    }

    /// Adds the declarations in `files`. It skips the files that a declaration names as its
    /// manifests or Terraform code.
    pub(crate) fn add_files(
        &mut self,
        files: Vec<Result<PathBuf, Problem>>,
        own_files: &[PathBuf],
    ) -> Result<(), Problem> {
        self.roots = Roots::read(
            &Vec::from_iter(files.iter().flatten()),
            own_files,
            &self.budget,
        );
        let owned = owned::owned_by(files.iter().flatten(), |path| self.reads_manifests(path));
        for file in files {
            match file {
                Ok(file)
                    if !owned.is_empty()
                        && file.canonicalize().is_ok_and(|file| owned.contains(&file)) => {}
                Ok(file) if self.roots.checkouts.is_code(&file) => {}
                Ok(file) => self.add_file(&file)?,
                Err(problem) => self.unreadable(problem, ""),
            }
        }
        Ok(())
    }

    fn reads_manifests(&self, path: &str) -> bool {
        let module_type = path.parse::<StatePath>().map(|path| path.module_type());
        module_type.is_ok_and(|own| {
            self.builtins
                .iter()
                .any(|builtin| builtin.module_type() == own.as_str() && builtin.reads_manifests())
        })
    }

    /// Adds one file's declarations, and collects their errors. It fails only if the whole source
    /// is past a limit.
    fn add_file(&mut self, file: &Path) -> Result<(), Problem> {
        let location = Location::whole(file);
        let text = text::read(file)
            .map_err(|cause| self.unreadable(location.problem(cause), ""))
            .unwrap_or_default();
        let documents = yaml::parse(&text, Dialect::Native.or_json(file)).unwrap_or_else(|error| {
            self.unreadable(
                Location {
                    line: error.line,
                    ..location.clone()
                }
                .problem(error.cause),
                &text,
            );
            Vec::new()
        });
        for node in owned::each_document(&documents) {
            if self.documents == limits::SOURCE_DOCUMENTS {
                let cause = format!(
                    "the source has more than {} declarations; split it",
                    self.documents
                );
                return Err(location.at(node.line).problem(cause));
            }
            self.budget.check(&location.at(node.line))?;
            let kept = self.add(node, &location);
            self.budget.spend(kept, &location.at(node.line))?;
            self.unlisted_errors += self
                .errors
                .drain(limits::PROBLEMS.min(self.errors.len())..)
                .count();
        }
        Ok(())
    }

    fn fallback(&self, module_type: &str) -> Fallback {
        if let Some(builtin) = self
            .builtins
            .iter()
            .find(|builtin| builtin.module_type() == module_type)
        {
            match builtin.program(serde_json::Value::Null) {
                trimtab_schemas::Program::Terraform(_) => Fallback::BuiltinTerraform,
                _ => Fallback::Builtin,
            }
        } else if self.tree.is_some_and(|tree| tree.has_type(module_type)) {
            Fallback::Tree
        } else {
            Fallback::Nothing
        }
    }

    /// Records that something could not be read as declarations. `text` is as much of it as was
    /// read, and is searched for the kinds that it may declare. If none was read, it may hold any
    /// Module or Account.
    fn unreadable(&mut self, problem: Problem, text: &str) {
        let names = |kind: &str, line: &str| {
            let line = line.to_lowercase();
            let mut words = line
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !word.is_empty());
            words.any(|word| word == "kind") && words.next() == Some(kind)
        };
        self.has_unreadable = true;
        self.may_hide_resources = true;
        self.may_hide_source |= text.lines().any(|line| names("source", line));
        self.may_hide_module |= text.is_empty() || text.lines().any(|line| names("module", line));
        self.may_hide_account |= text.is_empty() || text.lines().any(|line| names("account", line));
        self.errors.push(problem);
    }

    /// Adds one declaration, and returns how many bytes it counts for in the budget.
    fn add(&mut self, node: &Node, file: &Location) -> usize {
        self.documents += 1;
        let mut weight = node.weight();
        let here = file.at(node.line_of("kind"));
        let errors = &mut Vec::new();
        match node.get("kind").and_then(Node::as_str) {
            Some("Module") => {
                let fallback =
                    self.fallback(node.get("type").and_then(Node::as_str).unwrap_or_default());
                let module = typed::read(node, file, errors).and_then(|read: ModuleDeclaration| {
                    self.rollouts.extend(read.rollout.clone().map(|rollout| {
                        (
                            read.module_type.clone(),
                            (rollout, file.at(node.line_of("rollout"))),
                        )
                    }));
                    module::check(read, fallback, node, file, &mut self.roots, errors)
                });
                if let Some(module_type) = name_in(node, "type") {
                    self.modules.insert(module_type, here, module, errors);
                } else {
                    self.may_hide_module = true;
                }
            }
            Some("Account") => {
                let account: Option<AccountDeclaration> = typed::read(node, file, errors);
                let cap = account
                    .as_ref()
                    .and_then(|account| account.max_concurrent_runs)
                    .map(|cap| cap.get() as usize);
                if cap > Some(limits::CAP) {
                    errors.push(
                        file.at(node.line_of("max_concurrent_runs"))
                            .problem(format!("max_concurrent_runs is limited to {}", limits::CAP)),
                    );
                }
                if let Some(name) = name_in::<AccountName>(node, "name") {
                    self.caps.extend(cap.map(|cap| (name.clone(), cap)));
                    let written = account.map(|account| {
                        account
                            .connection
                            .and_then(|_| node.get("connection").cloned())
                    });
                    self.accounts.insert(name, here, written, errors);
                } else {
                    self.may_hide_account = true;
                }
            }
            Some("Source") => {
                let identity = typed::read(node, file, errors)
                    .and_then(|read| identity(read, node, file, errors));
                self.identity.insert("the Source", here, identity, errors);
            }
            Some("Resource") => {
                let has_files = node
                    .get("path")
                    .and_then(Node::as_str)
                    .is_some_and(|path| self.reads_manifests(path));
                let manifests =
                    has_files.then(|| self.manifests.of(node, file, &self.budget, errors));
                let draft = typed::read(node, file, errors)
                    .map(|read| resource::check(read, manifests, node, file, errors));
                match name_in::<StatePath>(node, "path") {
                    Some(path) => {
                        let is_builtin = matches!(
                            self.fallback(path.module_type().as_str()),
                            Fallback::Builtin | Fallback::BuiltinTerraform
                        );
                        let is_checked_later = is_builtin || self.roots.serve(&path.module_type());
                        let spec = node.get("spec").filter(|_| is_checked_later).cloned();
                        // Of any other spec only the text is kept, which takes far less room.
                        if let Some(draft) = draft
                            .as_ref()
                            .filter(|_| !is_checked_later && errors.is_empty())
                        {
                            let lists = ["depends_on", "deletion_approvals"]
                                .into_iter()
                                .filter_map(|field| node.get(field));
                            weight = draft.data.len() + lists.map(Node::weight).sum::<usize>();
                        }
                        let found =
                            draft.map(|draft| Found::Native(Box::new(Draft { spec, ..draft })));
                        self.resources
                            .insert(path, file.at(node.line_of("path")), found, errors);
                    }
                    None => self.may_hide_resources = true,
                }
            }
            kind => {
                self.may_hide_resources = true;
                let may_be = |meant: &str, fields: &[&str]| {
                    kind.and_then(|kind| suggestion(kind, [meant])).is_some()
                        || fields.iter().any(|field| node.get(field).is_some())
                };
                self.may_hide_source |= may_be("Source", &["store"]);
                self.may_hide_module |=
                    may_be("Module", &["command", "image", "terraform", "rollout"]);
                self.may_hide_account |= may_be("Account", &["connection", "max_concurrent_runs"]);
                errors.push(here.problem(unknown_kind(node, kind)));
            }
        }
        self.errors.append(errors);
        weight
    }

    /// Completes, checks and orders the resources. Returns `None` if nothing at all was found.
    pub(crate) fn finish(mut self) -> Option<Source> {
        if self.documents == 0 && self.errors.is_empty() && self.ignored.is_none() {
            return None;
        }
        let mut left_out = BTreeSet::new();
        let mut sound = Vec::with_capacity(self.resources.0.len());
        let accounts = account::connect(&self.accounts, self.builtins, &mut self.errors);
        let broken = accounts
            .iter()
            .filter(|(_, connections)| connections.is_none());
        let caps = DeclaredCaps {
            is_complete: !self.may_hide_resources && !self.may_hide_account,
            sizes: self.caps,
            broken: broken.map(|(name, _)| name.clone()).collect(),
        };
        let mut completion = Completion {
            modules: &self.modules,
            accounts,
            caps: &caps.sizes,
            roots: &mut self.roots,
            builtins: self.builtins,
            has_unreadable: self.has_unreadable,
            may_hide_module: self.may_hide_module,
            may_hide_account: self.may_hide_account,
            errors: &mut self.errors,
            warnings: &mut self.warnings,
        };
        for (path, (location, found)) in self.resources.0 {
            let resource = found.and_then(|found| match found {
                Found::Native(draft) => completion.native(&path, location, *draft),
                Found::OfTree(_) if self.may_hide_module || self.may_hide_account => None,
                Found::OfTree(found) => match *found {
                    TreeResource::External(resource, login) => completion.of_tree(*resource, login),
                    TreeResource::Builtin(builtin) => {
                        completion.builtin_of_tree(&path, location, *builtin)
                    }
                },
            });
            match resource {
                Some(resource) => {
                    let pace = self
                        .rollouts
                        .get(&path.module_type())
                        .map(|(rollout, _)| rollout.pace_of(&path));
                    sound.push(Resource { pace, ..resource });
                }
                None => drop(left_out.insert(path)),
            }
        }
        for (own, (rollout, location)) in self.rollouts.iter().filter(|_| !self.has_unreadable) {
            let paths = Vec::from_iter(
                sound
                    .iter()
                    .map(|resource| &resource.path)
                    .chain(&left_out)
                    .filter(|path| path.module_type() == *own),
            );
            let is_empty =
                |wave: &&Glob| !paths.is_empty() && !paths.iter().any(|path| wave.matches(path));
            let empty = rollout.waves.iter().filter(is_empty);
            self.warnings.extend(
                empty.map(|wave| location.problem(format!("wave `{wave}` matches no resource"))),
            );
        }
        let mut identities = self.identity.0.values().flat_map(|(_, identity)| identity);
        let reads_others = identities.any(|identity| !identity.reads_from.is_empty());
        let resources = graph::check(sound, reads_others, &mut left_out, &mut self.errors);
        let resources = waves::order(resources, &mut left_out, &mut self.errors);
        let mut files_read = self.roots.checkouts.files_read;
        for (_, serving) in self.modules.0.values() {
            if let Some(Serving::Program(served)) = serving
                && let Program::Command { argv, dir } = &served.module.program
            {
                files_read.extend(
                    module::scripts::named_by(argv, dir)
                        .into_iter()
                        .map(|name| dir.join(name)),
                );
            }
        }
        let identity = self
            .identity
            .0
            .into_values()
            .next()
            .map(|(_, identity)| identity);
        let is_identified = identity
            .as_ref()
            .map_or(!self.may_hide_source, Option::is_some);
        let Identity {
            name,
            moved_from,
            store,
            readable_by,
            reads_from,
            ..
        } = identity.flatten().unwrap_or_default();
        let name = name.unwrap_or_else(|| DEFAULT_SOURCE.to_owned());
        for (problems, unlisted) in [
            (&mut self.errors, self.unlisted_errors),
            (&mut self.warnings, 0),
        ] {
            problems.sort();
            problems.dedup();
            let more = unlisted
                + problems
                    .drain(limits::PROBLEMS.min(problems.len())..)
                    .count();
            let last = problems
                .last()
                .filter(|_| more > 0)
                .map(|last| last.location.clone());
            problems.extend(
                last.map(|last| last.problem(format!("and {more} more, here and in other files"))),
            );
        }
        Some(Source {
            moved_from: moved_from.filter(|former| *former != name),
            name,
            readable_by,
            reads_from,
            caps,
            files_read,
            store,
            conflicts: conflicts::find(&resources),
            ignored: self.ignored,
            coverage: self.coverage,
            namespaces: self.namespaces,
            resources,
            left_out,
            is_complete: !self.may_hide_resources,
            is_identified,
            compares_all: false,
            errors: self.errors,
            warnings: self.warnings,
        })
    }
}

fn identity(
    declaration: SourceDeclaration,
    node: &Node,
    file: &Location,
    errors: &mut Vec<Problem>,
) -> Option<Identity> {
    let location = file.at(node.line_of("store"));
    let folder = parent_of(&file.file).canonicalize().unwrap_or_default();
    let store = declaration.store.and_then(|store| {
        StoreAddress::parse(&store, &folder)
            .map_err(|error| errors.push(location.problem(format!("store: {error}"))))
            .ok()
    });
    if declaration.readable_by.len() > limits::READERS
        || declaration
            .readable_by
            .keys()
            .any(|name| name.len() > limits::READER_BYTES)
    {
        let cause = format!(
            "readable_by is limited to {} sources, with names of up to {} bytes",
            limits::READERS,
            limits::READER_BYTES
        );
        errors.push(file.at(node.line_of("readable_by")).problem(cause));
        return None;
    }
    let sets_scope = declaration.integrations.is_some()
        || declaration.support_role_ref
        || !declaration.enforced_user_keys.is_empty();
    let scope = TreeScope {
        integrations: declaration
            .integrations
            .map_or_else(|| TreeScope::default().integrations, BTreeSet::from_iter),
        support_role_ref: declaration.support_role_ref,
        enforced_user_keys: declaration.enforced_user_keys,
    };
    Some(Identity {
        scope: sets_scope.then(|| (scope, file.at(node.line_of("integrations")))),
        readable_by: declaration.readable_by,
        reads_from: declaration.reads_from,
        name: declaration.name,
        moved_from: declaration.moved_from,
        store: store.map(|store| (store, location)),
    })
}

fn unknown_kind(node: &Node, kind: Option<&str>) -> String {
    let all = || format!("; the kinds are {}", KINDS.join(", "));
    match (kind, &node.body) {
        (Some(kind), _) => format!(
            "unknown kind `{kind}`{}",
            suggestion(kind, KINDS).unwrap_or_else(all)
        ),
        (None, Body::Map(entries)) => {
            match entries
                .iter()
                .find(|(key, _)| key != "kind" && key.eq_ignore_ascii_case("kind"))
            {
                Some((key, _)) => format!("unknown field `{key}`; did you mean `kind`?"),
                None => format!(
                    "a declaration needs a `kind`{}. To have trimtab skip a file, start its name, or its folder's, with a dot",
                    all()
                ),
            }
        }
        (None, _) => "a declaration is a mapping with a `kind`".to_owned(),
    }
}
