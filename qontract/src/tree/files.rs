//! Lists and parses a tree's files. Most are of kinds that trimtab does not read, so each is parsed
//! only when first needed.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use trimtab_producer::budget::Budget;
use trimtab_producer::yaml::{self, Body, Dialect, Node};
use trimtab_producer::{Location, Problem, text, walk};

pub(crate) type Read<T> = Result<T, Problem>;

/// A values file's top-level keys, in the file's order. A bad value matters only if it is used.
pub(crate) type Values = Rc<Vec<(String, Read<serde_json::Value>)>>;

pub(crate) struct DataFile {
    pub(crate) location: Location,
    /// The file's `$schema`. It may be known even for a file that does not parse.
    pub(crate) kind: Option<String>,
    node: OnceCell<Read<Node>>,
    budget: Budget,
}

pub(crate) struct Files {
    /// The files under `data/`, by the path that a `$ref` gives.
    pub(crate) data: BTreeMap<String, DataFile>,
    /// Folders and links that could not be listed.
    pub(crate) unlisted: Vec<Problem>,
    /// Warnings of what looks like a part of the tree, but that its bundler does not read.
    pub(crate) passed_over: Vec<Problem>,
    pub(crate) data_dir: PathBuf,
    resources: PathBuf,
    pub(crate) budget: Budget,
    texts: RefCell<HashMap<String, Read<Rc<str>>>>,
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

    pub(crate) fn node(&self) -> Read<&Node> {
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
    pub(crate) fn list(dir: &Path, ignored: &[PathBuf], budget: &Budget) -> Self {
        let mut files = Self {
            data: BTreeMap::new(),
            unlisted: Vec::new(),
            passed_over: Vec::new(),
            data_dir: dir.join("data"),
            resources: dir.join("resources"),
            budget: budget.clone(),
            texts: RefCell::default(),
            values: RefCell::default(),
        };
        for file in walk::as_bundler(&files.data_dir, ignored) {
            match file {
                Ok(file) => files.add(&file),
                Err(problem) => files.unlisted.push(problem),
            }
        }
        files
    }

    fn add(&mut self, file: &Path) {
        let name = self.name_of(file);
        let cause = if file.is_symlink() && file.is_dir() {
            "app-interface's bundler enters no link to a folder, so trimtab does not either"
        } else if [".yml", ".yaml", ".json"]
            .iter()
            .any(|ending| name.ends_with(ending))
        {
            return drop(self.data.insert(name, DataFile::new(file, &self.budget)));
        } else if walk::is_declaration(file) {
            "app-interface's bundler reads only names that end in .yml, .yaml or .json in lower case, so trimtab skips it too"
        } else {
            return;
        };
        self.passed_over.push(Location::whole(file).problem(cause));
    }

    /// The path by which a `$ref` names a file under `data/`.
    pub(crate) fn name_of(&self, file: &Path) -> String {
        format!(
            "/{}",
            file.strip_prefix(&self.data_dir).unwrap_or(file).display()
        )
    }

    pub(crate) fn is_tree(&self) -> bool {
        self.data.values().any(|file| file.kind.is_some())
    }

    fn under_resources(&self, path: &str, what: &str) -> Result<PathBuf, String> {
        let relative = path.strip_prefix('/').map(Path::new);
        relative
            .filter(|relative| relative.components().all(|part| matches!(part, Component::Normal(_))))
            .map(|relative| self.resources.join(relative))
            .filter(|file| file.is_file())
            .ok_or_else(|| format!("there is no {what} `{path}`; its path must start with `/`, which stands for resources/"))
    }

    /// Reads the text of the file at `path` under `resources/`, with its lines ended as Python
    /// reads them.
    pub(crate) fn resource(
        &self,
        path: &str,
        problem_at_name: impl FnOnce(String) -> Problem,
    ) -> Read<(Location, Rc<str>)> {
        let location = Location::whole(
            &self
                .under_resources(path, "file")
                .map_err(problem_at_name)?,
        );
        let read = || {
            let text = text::read(&location.file).map_err(|cause| location.problem(cause))?;
            self.budget.spend(text.len(), &location)?;
            Ok(text.replace("\r\n", "\n").into())
        };
        let text = self
            .texts
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(read)
            .clone()?;
        Ok((location, text))
    }

    /// Reads the values file at `path` under `resources/`. A missing file is reported
    /// where it is named, and a fault inside the file at its own line.
    pub(crate) fn values(
        &self,
        path: &str,
        problem_at_name: impl FnOnce(String) -> Problem,
    ) -> Read<Values> {
        let file = self
            .under_resources(path, "values file")
            .map_err(problem_at_name)?;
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
