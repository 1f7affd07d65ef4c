//! Lists and parses a tree's files. Most are of kinds that trimtab does not read, so each is parsed
//! only when first needed.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use trimtab_producer::budget::Budget;
use trimtab_producer::yaml::{self, Body, Dialect, Node};
use trimtab_producer::{Location, Problem, text, walk};

pub(super) type Read<T> = Result<T, Problem>;

/// A values file's top-level keys, in the file's order. A bad value matters only if it is used.
pub(super) type Values = Rc<Vec<(String, Read<serde_json::Value>)>>;

pub(super) struct DataFile {
    pub(super) location: Location,
    /// The file's `$schema`. It may be known even for a file that does not parse.
    pub(super) kind: Option<String>,
    node: OnceCell<Read<Node>>,
    budget: Budget,
}

pub(super) struct Files {
    /// The files under `data/`, by the path that a `$ref` gives.
    pub(super) data: BTreeMap<String, DataFile>,
    /// Folders and links that could not be listed.
    pub(super) unlisted: Vec<Problem>,
    resources: PathBuf,
    budget: Budget,
    values: RefCell<HashMap<String, Read<Values>>>,
}

fn parse(location: &Location, dialect: Dialect, budget: &Budget) -> Read<Node> {
    budget.check(location)?;
    let text = text::read(&location.file).map_err(|cause| location.problem(cause))?;
    let documents = yaml::parse(&text, dialect);
    let mut documents = documents
        .map_err(|error| {
            Location {
                line: error.line,
                ..location.clone()
            }
            .problem(error.cause)
        })?
        .into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(location
            .at(second.line)
            .problem("a file of a tree must hold only one document")),
        (Some(node), None) => budget.spend(node.weight(), location).map(|()| node),
        (None, None) => Ok(Node {
            line: 1,
            body: Body::Map(Vec::new()),
        }),
    }
}

/// Finds the file's `$schema` at the start of a line, without parsing the file.
fn shown_kind(file: &Path) -> Option<String> {
    text::read(file).ok()?.lines().find_map(|line| {
        let value = line
            .trim_start_matches(['"', '\''])
            .strip_prefix("$schema")?
            .split_once(':')?
            .1;
        let kind = value
            .split_whitespace()
            .next()?
            .trim_matches(['"', '\'', ',']);
        kind.starts_with('/').then(|| kind.to_owned())
    })
}

impl DataFile {
    fn new(file: &Path, budget: &Budget) -> Self {
        let mut found = Self {
            location: Location::whole(file),
            kind: shown_kind(file),
            node: OnceCell::new(),
            budget: budget.clone(),
        };
        if found.kind.is_none() {
            let schema = found
                .node()
                .ok()
                .and_then(|node| node.get("$schema")?.as_str());
            // Only a `$schema` that starts with `/` is a tree's kind. A native declaration may name
            // its JSON Schema, by URL or by a relative path.
            found.kind = schema
                .filter(|kind| kind.starts_with('/'))
                .map(str::to_owned);
        }
        found
    }

    pub(super) fn node(&self) -> Read<&Node> {
        let node = self.node.get_or_init(|| {
            parse(
                &self.location,
                Dialect::Tree.or_json(&self.location.file),
                &self.budget,
            )
        });
        node.as_ref().map_err(Clone::clone)
    }
}

impl Files {
    pub(super) fn list(dir: &Path, ignored: &[PathBuf], budget: &Budget) -> Self {
        let root = dir.join("data");
        let (mut data, mut unlisted) = (BTreeMap::new(), Vec::new());
        for file in walk::files(&root, ignored, walk::is_declaration) {
            match file {
                Ok(file) => {
                    let name = format!("/{}", file.strip_prefix(&root).unwrap_or(&file).display());
                    data.insert(name, DataFile::new(&file, budget));
                }
                Err(problem) => unlisted.push(problem),
            }
        }
        Self {
            data,
            unlisted,
            resources: dir.join("resources"),
            budget: budget.clone(),
            values: RefCell::default(),
        }
    }

    pub(super) fn is_tree(&self) -> bool {
        self.data.values().any(|file| file.kind.is_some())
    }

    /// Reads the values file at `path` under `resources/`. A missing file is reported
    /// where it is named, and a fault inside the file at its own line.
    pub(super) fn values(
        &self,
        path: &str,
        problem_at_name: impl FnOnce(String) -> Problem,
    ) -> Read<Values> {
        let relative = path.strip_prefix('/').map(Path::new);
        let file = relative
            .filter(|relative| relative.components().all(|part| matches!(part, Component::Normal(_))))
            .map(|relative| self.resources.join(relative))
            .filter(|file| file.is_file())
            .ok_or_else(|| {
                problem_at_name(format!(
                    "there is no values file `{path}`; its path must start with `/`, which stands for resources/"
                ))
            })?;
        self.values
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(|| read_values(&Location::whole(&file), &self.budget))
            .clone()
    }
}

fn read_values(location: &Location, budget: &Budget) -> Read<Values> {
    let node = parse(location, Dialect::Tree, budget)?;
    let Body::Map(entries) = node.body else {
        return Err(location
            .at(node.line)
            .problem("a values file must be a mapping"));
    };
    let value = |node: Node| {
        node.unusable().map_or_else(
            || Ok(node.to_value()),
            |(line, cause)| Err(location.at(line).problem(cause)),
        )
    };
    Ok(Rc::new(
        entries
            .into_iter()
            .filter(|(key, _)| key != "$schema")
            .map(|(key, node)| (key, value(node)))
            .collect(),
    ))
}
