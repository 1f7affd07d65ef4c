//! The files that declarations name beside themselves: manifests, Terraform folders and scripts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trimtab_backends::files::parent_of;

use super::owned;
use crate::text;
use crate::yaml::{self, Dialect, Node};

/// The files that a source's declarations name. They are found from the text alone, so a
/// declaration that fails because a file is missing still names that file.
#[derive(Debug, Default)]
pub(crate) struct NamedFiles {
    /// Each pattern of a `files` list, with the file that declares it.
    manifests: BTreeSet<(PathBuf, String)>,
    pub(crate) terraform_folders: BTreeSet<PathBuf>,
    /// Each command's program, or the first operand of one that is on the `PATH`, as in
    /// `python3 -u tool.py`. Other arguments may name files that the module writes.
    pub(crate) scripts: BTreeSet<PathBuf>,
}

impl NamedFiles {
    pub(crate) fn in_declarations(files: &[PathBuf]) -> Self {
        let mut named = Self::default();
        for file in files {
            let may_name = |text: &String| {
                ["files", "terraform", "command"]
                    .iter()
                    .any(|key| text.contains(key))
            };
            let text = text::read(file).ok().filter(may_name);
            let documents =
                text.and_then(|text| yaml::parse(&text, Dialect::Native.or_json(file)).ok());
            owned::each_document(&documents.unwrap_or_default())
                .for_each(|node| named.add(node, file));
        }
        named
    }

    fn add(&mut self, node: &Node, file: &Path) {
        let texts = |field: Option<&Node>| -> Vec<String> {
            let nodes = field
                .into_iter()
                .flat_map(|field| field.items().iter().chain([field]));
            nodes.filter_map(Node::as_str).map(str::to_owned).collect()
        };
        let beside = |name: String| parent_of(file).join(name);
        match node.get("kind").and_then(Node::as_str) {
            Some("Module") => {
                self.terraform_folders
                    .extend(texts(node.get("terraform")).into_iter().map(beside));
                let mut words = texts(node.get("command"))
                    .into_iter()
                    .filter(|word| !word.starts_with('-'));
                let script = words
                    .next()
                    .filter(|program| program.contains('/'))
                    .or_else(|| words.next());
                self.scripts.extend(script.map(beside));
            }
            Some("Resource")
                if node
                    .get("path")
                    .and_then(Node::as_str)
                    .is_some_and(is_in_kubernetes) =>
            {
                let patterns = texts(node.get("spec").and_then(|spec| spec.get("files")));
                self.manifests.extend(
                    patterns
                        .into_iter()
                        .map(|pattern| (file.to_owned(), pattern)),
                );
            }
            _ => {}
        }
    }

    /// The manifests that the patterns match now.
    pub(crate) fn manifests(&self) -> impl Iterator<Item = PathBuf> {
        self.manifests
            .iter()
            .flat_map(|(file, pattern)| owned::matches(file, pattern))
            .flatten()
    }
}

/// Whether `files` in this resource's spec may name manifests. For other resources, `files` is
/// ordinary input for the module.
fn is_in_kubernetes(path: &str) -> bool {
    path.starts_with("kubernetes/")
}
