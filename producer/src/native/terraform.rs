//! Reads a Module's Terraform settings and the root folders that they name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::declaration::ModuleDeclaration;
use trimtab_schemas::terraform::{StateLocation, Terraform};
use trimtab_schemas::{ModuleType, Program, StatePath};

use super::{owned, typed};
use crate::budget::Budget;
use crate::terraform::{Checkouts, Root, check_backend};
use crate::yaml::{self, Body, Dialect, Node};
use crate::{Location, Problem, text};

pub(super) const FIELDS: [&str; 8] = [
    "backend",
    "workspace",
    "var_files",
    "files",
    "tool",
    "approval",
    "deletion",
    "drift",
];

/// The Terraform roots that a source's Modules name. They are read before the declarations, so that
/// their YAML and JSON files are not mistaken for declarations.
#[derive(Default)]
pub(super) struct Roots {
    pub(super) checkouts: Checkouts,
    /// The Modules that name a folder, each with the location of its `terraform` field.
    modules: HashMap<ModuleType, (ModuleDeclaration, Location)>,
    budget: Budget,
    read: HashMap<RootKey, Result<Arc<Root>, Problem>>,
}

/// A Module's type, and its folder and `var_files` with their placeholders filled in.
type RootKey = (ModuleType, String, Vec<String>);

fn documents_in(file: &Path, holding: &str) -> Vec<Node> {
    let text = text::read(file).ok().filter(|text| text.contains(holding));
    let documents = text.and_then(|text| yaml::parse(&text, Dialect::Native.or_json(file)).ok());
    owned::each_document(&documents.unwrap_or_default())
        .cloned()
        .collect()
}

fn has_placeholders(module: &ModuleDeclaration) -> bool {
    module
        .terraform
        .iter()
        .chain(module.var_files.iter().flatten())
        .any(|name| StatePath::has_placeholder(name))
}

impl Roots {
    pub(super) fn read(files: &[&PathBuf], own_files: &[PathBuf], budget: &Budget) -> Self {
        let mut roots = Self {
            checkouts: Checkouts::new(own_files),
            budget: budget.clone(),
            ..Self::default()
        };
        for file in files {
            let is_module = |node: &Node| node.get("kind").and_then(Node::as_str) == Some("Module");
            for node in documents_in(file, "terraform")
                .into_iter()
                .filter(is_module)
            {
                let place = Location::whole(file).at(node.line_of("terraform"));
                let module = typed::read::<ModuleDeclaration>(&node, &place, &mut Vec::new());
                if let Some(module) = module.filter(|module| module.terraform.is_some()) {
                    let module_type = module.module_type.clone();
                    roots.modules.insert(module_type.clone(), (module, place));
                    roots.shared_root(&module_type);
                }
            }
        }
        if roots
            .modules
            .values()
            .any(|(module, _)| has_placeholders(module))
        {
            let documents = files.iter().flat_map(|file| documents_in(file, "Resource"));
            for path in documents.filter_map(|node| node.get("path")?.as_str()?.parse().ok()) {
                roots.root_of(&path);
            }
        }
        roots
    }

    pub(super) fn serve(&self, module_type: &ModuleType) -> bool {
        self.modules.contains_key(module_type)
    }

    /// The root that all of a Module's resources share. `None` if the Module names no folder, or if
    /// placeholders give each resource its own root.
    pub(super) fn shared_root(
        &mut self,
        module_type: &ModuleType,
    ) -> Option<Result<Arc<Root>, Problem>> {
        self.modules
            .get(module_type)
            .filter(|(module, _)| !has_placeholders(module))?;
        self.read_once(module_type.clone(), &str::to_owned)
    }

    /// The root of the resource at `path`. `None` if its Module names no folder.
    pub(super) fn root_of(&mut self, path: &StatePath) -> Option<Result<Arc<Root>, Problem>> {
        self.read_once(path.module_type(), &|name| path.fill_in(name))
    }

    fn read_once(
        &mut self,
        module_type: ModuleType,
        fill_in: &dyn Fn(&str) -> String,
    ) -> Option<Result<Arc<Root>, Problem>> {
        let (module, place) = self.modules.get(&module_type)?;
        let folder = fill_in(module.terraform.as_ref()?);
        let var_files = Vec::from_iter(module.var_files.iter().flatten().map(|name| fill_in(name)));
        let entry = self
            .read
            .entry((module_type, folder, var_files))
            .or_insert_with_key(|(_, folder, var_files)| {
                self.budget.check(place)?;
                let root = Root::read(module, folder, var_files, place, &mut self.checkouts)?;
                self.budget.spend(root.code.len(), place)?;
                module
                    .backend
                    .iter()
                    .try_for_each(|backend| check_backend(backend, Some(&root)))
                    .map_err(|cause| place.problem(cause))?;
                Ok(Arc::new(root))
            });
        Some(entry.clone())
    }
}

/// The Terraform settings that all of the Module's resources share.
/// [`locate`](crate::terraform::locate) adds each resource's own.
pub(super) fn program(module: &ModuleDeclaration) -> Result<Program, (&'static str, String)> {
    if let Some(backend) = module
        .backend
        .as_ref()
        .filter(|_| module.terraform.is_none())
    {
        check_backend(backend, None).map_err(|cause| ("backend", cause.into()))?;
    }
    let image = match (&module.image, &module.version) {
        (None, None) => None,
        (Some(image), Some(version)) => Some(trimtab_schemas::job::image_name(image, version)),
        _ => {
            return Err((
                "terraform",
                "to run as a Job it needs both `image` and `version`".to_owned(),
            ));
        }
    };
    Ok(Program::Terraform(Box::new(Terraform {
        backend: module.backend.clone(),
        image,
        tool: module.tool,
        state: StateLocation {
            workspace: module.workspace.clone(),
            ..StateLocation::default()
        },
        ..Terraform::default()
    })))
}

/// Reports the parts of a resource's `spec` that would not reach `root` as written: unknown
/// variables, and numbers such as `1.0` that Terraform would shorten.
pub(super) fn check_spec(spec: &Node, root: &Root, file: &Location) -> Vec<Problem> {
    let Body::Map(entries) = &spec.body else {
        return Vec::new();
    };
    let unknown = entries
        .iter()
        .filter_map(|(name, node)| Some(file.at(node.line).problem(root.unknown_variable(name)?)));
    let mut problems = Vec::from_iter(unknown);
    let mut unseen = vec![spec];
    while let Some(node) = unseen.pop() {
        match &node.body {
            Body::Map(entries) => unseen.extend(entries.iter().map(|(_, node)| node)),
            Body::List(items) => unseen.extend(items),
            Body::Scalar(Value::Number(number))
                if let Some(whole) = number.as_str().strip_suffix(".0") =>
            {
                let cause = format!(
                    "spec: Terraform reads `{number}` as {whole}. Quote it, as \"{number}\", or write {whole}"
                );
                problems.push(file.at(node.line).problem(cause));
            }
            _ => {}
        }
    }
    problems
}
