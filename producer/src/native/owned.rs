//! Finds and reads the Kubernetes manifests that a resource lists in `files`. Such files belong to
//! the resource, and are not read as declarations.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;
use trimtab_backends::files::parent_of;

use crate::budget::Budget;
use crate::yaml::{self, Body, Dialect, Node};
use crate::{Location, Problem, text, walk};

/// The key of the stored spec that holds the manifests, in place of `files`.
pub(super) const OBJECTS: &str = "objects";

/// The files that `pattern` matches. It names a file or a folder, relative to the folder of the
/// file `beside`, and its last part may hold `*`.
pub(super) fn matches(beside: &Path, pattern: &str) -> Vec<Result<PathBuf, Problem>> {
    let path: PathBuf = parent_of(beside)
        .join(pattern)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let path = if path.as_os_str().is_empty() {
        PathBuf::from(".")
    } else {
        path
    };
    let (folder, wild) = match path.to_str().and_then(|text| text.split_once('*')) {
        Some((before, _)) => (
            PathBuf::from(before.rsplit_once('/').map_or(".", |(folder, _)| folder)),
            true,
        ),
        None if path.is_file() => return vec![Ok(path)],
        None => (path.clone(), false),
    };
    if !folder.is_dir() {
        return Vec::new();
    }
    let glob = globset::GlobBuilder::new(&path.to_string_lossy())
        .literal_separator(true)
        .build()
        .map(|glob| glob.compile_matcher());
    let is_wanted = |file: &Path| {
        walk::is_declaration(file)
            && (!wild
                || glob
                    .as_ref()
                    .is_ok_and(|glob| glob.is_match(file.strip_prefix("./").unwrap_or(file))))
    };
    let own = beside.canonicalize().ok();
    walk::files(&folder, &[], is_wanted)
        .into_iter()
        .filter(|file| {
            file.as_ref()
                .map_or(true, |file| file.canonicalize().ok() != own)
        })
        .collect()
}

/// The documents of a file, where a list stands for several.
pub(super) fn each_document(documents: &[Node]) -> impl Iterator<Item = &Node> {
    documents.iter().flat_map(|document| {
        if let Body::List(items) = &document.body {
            &items[..]
        } else {
            std::slice::from_ref(document)
        }
    })
}

/// The canonical paths of the manifests that the declarations in `files` name. `has_files` says
/// whether the resource at a state path is of a type that takes `files`.
pub(super) fn owned_by<'a>(
    files: impl Iterator<Item = &'a PathBuf>,
    has_files: impl Fn(&str) -> bool,
) -> BTreeSet<PathBuf> {
    let mut owned = BTreeSet::new();
    for file in files {
        let text = text::read(file).ok().filter(|text| text.contains("files"));
        let documents = text
            .and_then(|text| yaml::parse(&text, Dialect::Native).ok())
            .unwrap_or_default();
        for node in each_document(&documents) {
            let field = |name| node.get(name).and_then(Node::as_str);
            let listed = node
                .get("spec")
                .and_then(|spec| spec.get("files"))
                .filter(|_| field("path").is_some_and(&has_files));
            let listed = listed
                .into_iter()
                .flat_map(|list| list.items().iter().chain([list]))
                .filter_map(Node::as_str);
            owned.extend(
                listed
                    .flat_map(|pattern| matches(file, pattern))
                    .flatten()
                    .filter_map(|file| file.canonicalize().ok()),
            );
        }
    }
    owned
}

/// A cache of parsed manifest files, so that each is read once however many resources share it.
#[derive(Default)]
pub(super) struct ManifestFiles(HashMap<PathBuf, Result<Rc<Vec<Node>>, Problem>>);

pub(super) struct Manifest {
    /// The object's kind, namespace and name. The key does not change when files are renamed.
    pub(super) key: String,
    pub(super) file: Location,
    pub(super) node: Node,
}

fn read(file: &Location) -> Result<Rc<Vec<Node>>, Problem> {
    let text = text::read(&file.file).map_err(|cause| file.problem(cause))?;
    let documents = yaml::parse(&text, Dialect::Manifest).map_err(|error| {
        Location {
            line: error.line,
            ..file.clone()
        }
        .problem(error.cause)
    })?;
    Ok(Rc::new(
        each_document(&documents)
            .cloned()
            .flat_map(objects_in)
            .collect(),
    ))
}

/// Returns the items of a `List` or of a typed list such as `RoleList`, and any other manifest as
/// it is.
fn objects_in(node: Node) -> Vec<Node> {
    let item_kind = node
        .get("kind")
        .and_then(Node::as_str)
        .and_then(|kind| kind.strip_suffix("List"));
    // A custom kind may end in `List` too, but its objects have names.
    let has_name = node
        .get("metadata")
        .is_some_and(|metadata| metadata.get("name").is_some());
    let item_kind = item_kind.filter(|kind| kind.is_empty() || !has_name);
    let (Some(item_kind), Some(items)) = (item_kind, node.get("items")) else {
        return vec![node];
    };
    if !matches!(items.body, Body::List(_) | Body::Scalar(Value::Null)) {
        return vec![node];
    }
    // The API server leaves the type out of a typed list's items.
    let with_type = |item: &Node| {
        let mut item = item.clone();
        let is_untyped = item.get("kind").is_none() && item.get("apiVersion").is_none();
        if let (Body::Map(fields), Some(version)) = (&mut item.body, node.get("apiVersion"))
            && is_untyped
            && !item_kind.is_empty()
        {
            let kind = Node {
                line: item.line,
                body: Body::Scalar(item_kind.into()),
            };
            fields.extend([
                ("apiVersion".to_owned(), version.clone()),
                ("kind".to_owned(), kind),
            ]);
        }
        item
    };
    items
        .items()
        .iter()
        .map(with_type)
        .flat_map(objects_in)
        .collect()
}

fn key_of(node: &Node) -> Option<String> {
    let (metadata, group) = (
        node.get("metadata")?,
        node.get("apiVersion")?
            .as_str()?
            .rsplit_once('/')
            .map(|(group, _)| format!(".{group}")),
    );
    let namespace = metadata
        .get("namespace")
        .and_then(Node::as_str)
        .map(|namespace| format!("{namespace}/"));
    Some(format!(
        "{}{}/{}{}",
        node.get("kind")?.as_str()?,
        group.unwrap_or_default(),
        namespace.unwrap_or_default(),
        metadata.get("name")?.as_str()?
    ))
}

impl ManifestFiles {
    /// Reads the manifests of `resource`, which is declared in `here`.
    pub(super) fn of(
        &mut self,
        resource: &Node,
        here: &Location,
        budget: &Budget,
        errors: &mut Vec<Problem>,
    ) -> Vec<Manifest> {
        let spec = resource.get("spec").unwrap_or(resource);
        // A Destroy works from what was applied, so the files may have moved to another resource.
        let needs_manifests = resource
            .get("delete")
            .is_none_or(|delete| delete.to_value() != true);
        let (patterns, mut files) = (
            spec.get("files").map_or(&[][..], Node::items),
            BTreeSet::new(),
        );
        if patterns.is_empty() || spec.get(OBJECTS).is_some() {
            errors.push(
                here.at(spec.line_of("files"))
                    .problem("spec: give its manifests as `files`, a list of files and folders"),
            );
        }
        for pattern in patterns {
            let found = pattern
                .as_str()
                .map(|pattern| matches(&here.file, pattern))
                .unwrap_or_default();
            if found.is_empty() && needs_manifests {
                errors.push(
                    here.at(pattern.line)
                        .problem(format!("files: {} matches no manifest", pattern.to_value())),
                );
            }
            files.extend(
                found
                    .into_iter()
                    .filter_map(|file| file.map_err(|problem| errors.push(problem)).ok()),
            );
        }
        let mut manifests: HashMap<String, Manifest> = HashMap::new();
        for file in files {
            let location = Location::whole(&file);
            let nodes = self
                .0
                .entry(file)
                .or_insert_with(|| read(&location))
                .clone();
            // The weight counts twice: each resource gets its own copy of the nodes, and a JSON
            // form of that copy.
            let weight = nodes
                .iter()
                .flat_map(|nodes| nodes.iter())
                .map(Node::weight)
                .sum::<usize>();
            if let Err(problem) = budget.spend(2 * weight, &location) {
                errors.push(problem);
                break;
            }
            if nodes.as_ref().is_ok_and(|nodes| nodes.is_empty())
                && spec.get("prune").is_some()
                && needs_manifests
            {
                errors.push(
                    location
                        .problem("it holds no manifest; to prune what it held, remove the file"),
                );
            }
            for node in nodes
                .map_err(|problem| errors.push(problem))
                .unwrap_or_default()
                .iter()
            {
                let Some(key) = key_of(node) else {
                    errors.push(location.at(node.line).problem(
                        "a manifest needs apiVersion, kind and metadata.name, each as text",
                    ));
                    continue;
                };
                if let Some(first) = manifests.insert(
                    key.clone(),
                    Manifest {
                        key,
                        file: location.clone(),
                        node: node.clone(),
                    },
                ) {
                    errors.push(location.at(node.line).problem(format!(
                        "{} is declared twice: here and at {}",
                        first.key,
                        first.file.at(first.node.line)
                    )));
                }
            }
        }
        // With pruning on, a file emptied by mistake would otherwise delete everything.
        if manifests.is_empty() && errors.is_empty() && needs_manifests {
            errors.push(
                here.at(spec.line_of("files"))
                    .problem("files: the listed files hold no manifest"),
            );
        }
        manifests.into_values().collect()
    }
}

/// The spec as it is stored, with the manifests' contents in place of the list of `files`.
pub(super) fn inlined(
    mut spec: serde_json::Map<String, Value>,
    manifests: &[Manifest],
) -> serde_json::Map<String, Value> {
    spec.remove("files");
    spec.insert(
        OBJECTS.to_owned(),
        manifests
            .iter()
            .map(|manifest| (manifest.key.clone(), manifest.node.to_value()))
            .collect(),
    );
    spec
}
