//! A Module's Terraform settings.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::declaration::ModuleDeclaration;
use trimtab_schemas::terraform::{StateLocation, Terraform};
use trimtab_schemas::{ModuleType, Program};

use super::{owned, typed};
use crate::terraform::{Checkouts, Root, check_backend};
use crate::yaml::{self, Body, Dialect, Node};
use crate::{Location, Problem, text};

pub(super) const FIELDS: [&str; 8] =
    ["backend", "workspace", "var_files", "files", "tool", "approval", "deletion", "drift"];

type ReadRoot = Result<Arc<Root>, Problem>;

/// The roots that a source's Modules name. They are read before the declarations, since their files may lie among those.
#[derive(Default)]
pub(super) struct Roots {
    pub(super) checkouts: Checkouts,
    /// By the Module's type and file.
    read: HashMap<ModuleType, HashMap<Arc<PathBuf>, ReadRoot>>,
}

impl Roots {
    pub(super) fn read<'a>(files: impl Iterator<Item = &'a PathBuf>, own_files: &[PathBuf]) -> Self {
        let mut roots = Self { checkouts: Checkouts::new(own_files), read: HashMap::new() };
        for file in files {
            let text = text::read(file).ok().filter(|text| text.contains("terraform"));
            let documents = text
                .and_then(|text| yaml::parse(&text, Dialect::Native.or_json(file)).ok())
                .unwrap_or_default();
            let is_module = |node: &&Node| node.get("kind").and_then(Node::as_str) == Some("Module");
            for node in owned::each_document(&documents).filter(is_module) {
                let file = Location::whole(file);
                if let Some(module) = typed::read(node, &file, &mut Vec::new()) {
                    roots.of(&module, node, &file);
                }
            }
        }
        roots
    }

    pub(super) fn serve(&self, module_type: &ModuleType) -> bool {
        self.read.contains_key(module_type)
    }

    /// `None` if the Module names no folder.
    pub(super) fn of(
        &mut self,
        module: &ModuleDeclaration,
        node: &Node,
        file: &Location,
    ) -> Option<ReadRoot> {
        let (folder, place) = (module.terraform.as_ref()?, file.at(node.line_of("terraform")));
        let entry = self.read.entry(module.module_type.clone()).or_default().entry(file.file.clone());
        Some(
            entry
                .or_insert_with(|| Root::read(module, folder, &place, &mut self.checkouts).map(Arc::new))
                .clone(),
        )
    }
}

/// What all of the Module's resources share. [`locate`](crate::terraform::locate) adds what is each one's own.
pub(super) fn program(
    module: &ModuleDeclaration,
    root: Option<&Root>,
) -> Result<Program, (&'static str, String)> {
    if let Some(backend) = &module.backend {
        check_backend(backend, root).map_err(|cause| ("backend", cause))?;
    }
    let image = match (&module.image, &module.version) {
        (None, None) => None,
        (Some(image), Some(version)) => Some(trimtab_schemas::job::image_name(image, version)),
        _ => return Err(("terraform", "to run as a Job it needs both `image` and `version`".to_owned())),
    };
    Ok(Program::Terraform(Box::new(Terraform {
        code: root.map(|root| root.content.clone()),
        backend: module.backend.clone(),
        image,
        tool: module.tool,
        var_files: root.map(|root| root.var_files.clone()).unwrap_or_default(),
        state: StateLocation { workspace: module.workspace.clone(), ..StateLocation::default() },
        ..Terraform::default()
    })))
}

/// What in a resource's `spec` would not reach `root` as it is written.
pub(super) fn check_spec(spec: &Node, root: &Root, file: &Location) -> Vec<Problem> {
    let Body::Map(entries) = &spec.body else { return Vec::new() };
    let unknown = entries
        .iter()
        .filter_map(|(name, node)| Some(file.at(node.line).problem(root.unknown_variable(name)?)));
    let mut problems = Vec::from_iter(unknown);
    let mut unseen = vec![spec];
    while let Some(node) = unseen.pop() {
        match &node.body {
            Body::Map(entries) => unseen.extend(entries.iter().map(|(_, node)| node)),
            Body::List(items) => unseen.extend(items),
            Body::Scalar(Value::Number(number)) if let Some(whole) = number.as_str().strip_suffix(".0") => {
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
