//! Reads a Module's Terraform root, with the local modules and files that it needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use trimtab_backends::files::parent_of;
use trimtab_schemas::Content;
use trimtab_schemas::declaration::ModuleDeclaration;
use trimtab_schemas::terraform::{
    Code, CodeFile, REMOTE_STATE, ToolName, files_in_order, is_automatic_var_file, is_config,
};
use trimtab_schemas::typed::suggestion;

use super::config::{self, Config, PathRead};
use super::files::{Checkouts, Gathering, Placed, holds_configuration};
use super::ignored::repository_of;
use crate::{Location, Problem};

const MOST_MODULES: usize = 1000;

#[derive(Debug)]
pub struct Root {
    /// The root's folder, as an absolute path with no link in it.
    pub(super) folder: PathBuf,
    /// The root's [`Code`], as JSON text.
    pub(crate) code: Arc<str>,
    pub(super) content: Content,
    /// How many folders above the root the code's files reach.
    pub(super) levels_up: usize,
    /// The names that follow `../` in the code's text or in its files' paths.
    pub(super) folders_entered: BTreeSet<String>,
    /// The Module's `var_files`, as paths relative to the root.
    pub(super) var_files: Vec<String>,
    pub(super) config: Config,
    pub(super) reads_remote_state: bool,
    /// The variables that the root's tfvars files and the Module's `var_files` set.
    pub(super) variables: Map<String, Value>,
    /// The folder that holds a local state, if any: the root, or the same folder in another of the
    /// repository's working trees.
    pub(super) folder_with_state: Option<PathBuf>,
}

impl Root {
    /// Reads the root in `folder`, with the variable files `var_file_names`. `module` names them,
    /// and is declared at `declared_at`.
    pub(crate) fn read(
        module: &ModuleDeclaration,
        folder: &str,
        var_file_names: &[String],
        declared_at: &Location,
        checkouts: &mut Checkouts,
    ) -> Result<Self, Problem> {
        let missing = |field: &str, name: &str, error| {
            declared_at.problem(format!("{field}: cannot read {name}: {error}"))
        };
        let beside = parent_of(&declared_at.file);
        let real = beside
            .join(folder)
            .canonicalize()
            .map_err(|error| missing("terraform", folder, error))?;
        if !holds_configuration(&real) {
            return Err(declared_at.problem(format!("terraform: {folder} holds no .tf file")));
        }
        let mut twins = [real.clone()]
            .into_iter()
            .chain(checkouts.rules.twins_of(&real));
        let folder_with_state = twins.find(|folder| holds_state(folder));
        let root = Placed {
            place: real.clone(),
            real,
        };
        let mut reader = Reader {
            gathering: Gathering::new(checkouts),
            root: &root,
            tool: module.tool,
        };
        let names = reader.gathering.add_module(&root, true)?;

        let automatic = names.iter().filter(|name| is_automatic_var_file(name));
        let mut automatic = Vec::from_iter(automatic.map(|name| root.place.join(name)));
        automatic.sort_by_key(|file| file.to_string_lossy().contains(".auto.tfvars"));
        let mut var_files = Vec::new();
        for name in var_file_names {
            let file = root
                .join(name)
                .map_err(|error| missing("var_files", name, error))?;
            reader.gathering.require_not_ignored(&file.real)?;
            reader.gathering.add(&file, |_| false)?;
            var_files.push(file.place);
        }
        let mut variables = Map::new();
        for file in automatic.iter().chain(&var_files) {
            let stored = reader.gathering.files.get(file);
            let stored = stored
                .ok_or_else(|| Location::whole(file).problem("it is not a file of variables"))?;
            variables.extend(config::variable_values(file, &stored.content)?);
        }

        let config = reader.read_modules(&variables)?;
        let beside = beside
            .canonicalize()
            .map_err(|error| missing("files", ".", error))?;
        let beside = Placed {
            place: beside.clone(),
            real: beside,
        };
        for name in module.files.iter().flatten() {
            let named = beside
                .join(name)
                .map_err(|error| missing("files", name, error))?;
            reader.gathering.require_not_ignored(&named.real)?;
            reader.gathering.add(&named, |_| true)?;
        }

        let code = Code::from_iter(reader.gathering.files.iter().map(|(place, file)| {
            let base64 = BASE64_STANDARD.encode(&file.content);
            (
                relative(place, &root.place),
                CodeFile {
                    base64,
                    is_executable: file.is_executable,
                },
            )
        }));
        let text = serde_json::json!(code).to_string();
        let contents = reader
            .gathering
            .files
            .values()
            .filter_map(|file| str::from_utf8(&file.content).ok());
        let after_climbs = contents
            .chain(code.keys().map(String::as_str))
            .flat_map(|text| text.split("../").skip(1));
        let reads_remote_state = reader.gathering.files.iter().any(|(place, file)| {
            is_config(&place.file_name().unwrap_or_default().to_string_lossy())
                && String::from_utf8_lossy(&file.content).contains(REMOTE_STATE)
        });
        Ok(Self {
            reads_remote_state,
            folders_entered: after_climbs
                .filter_map(|rest| rest.split(['/', '"', '\n']).next())
                .map(str::to_owned)
                .collect(),
            levels_up: code
                .keys()
                .map(|name| name.split('/').filter(|part| *part == "..").count())
                .max()
                .unwrap_or(0),
            var_files: var_files
                .iter()
                .map(|file| relative(file, &root.place))
                .collect(),
            folder_with_state,
            content: Content::of(&text),
            code: text.into(),
            folder: root.real.clone(),
            config,
            variables,
        })
    }

    /// Returns an error message if the root has no variable `name`. Terraform would ignore such a
    /// key of a spec, and use the default of the variable that was meant.
    pub(crate) fn unknown_variable(&self, name: &str) -> Option<String> {
        let known = Vec::from_iter(self.config.variables.keys().map(String::as_str));
        let all = || match &known[..] {
            [] => "; it has none".to_owned(),
            known => format!("; it has {}", known.join(", ")),
        };
        let hint = || suggestion(name, known.iter().copied()).unwrap_or_else(all);
        (!known.contains(&name)).then(|| {
            format!(
                "spec: its Terraform folder has no variable `{name}`{}",
                hint()
            )
        })
    }
}

struct Reader<'a> {
    gathering: Gathering<'a>,
    root: &'a Placed,
    tool: Option<ToolName>,
}

impl Reader<'_> {
    /// Reads the root and each local module that it calls, however indirectly. Returns the root's
    /// configuration.
    fn read_modules(&mut self, variables: &Map<String, Value>) -> Result<Config, Problem> {
        let root_config = self.read_module(self.root)?;
        let mut unread = local_modules(self.root, &root_config, variables)?;
        let mut seen = BTreeSet::from([self.root.place.clone()]);
        while let Some(folder) = unread.pop() {
            if seen.len() > MOST_MODULES {
                return Err(Location::whole(&self.root.real)
                    .problem(format!("it uses more than {MOST_MODULES} local modules")));
            } else if seen.insert(folder.place.clone()) {
                let config = self.read_module(&folder)?;
                unread.extend(local_modules(&folder, &config, &Map::new())?);
            }
        }
        Ok(root_config)
    }

    fn read_module(&mut self, folder: &Placed) -> Result<Config, Problem> {
        let names = self.gathering.add_module(folder, false)?;
        let (mut config, mut text) = (Config::default(), String::new());
        for name in files_in_order(&names, self.tool) {
            if let Some(file) = self.gathering.files.get(&folder.place.join(name)) {
                config.add(&folder.real.join(name), &file.content)?;
                text.push_str(&String::from_utf8_lossy(&file.content));
            }
        }
        // A subfolder with configuration is another module, and is gathered only if it is called. A
        // module above the root is often a whole repository, so its other subfolders are gathered
        // only if its code names them.
        let is_above_root =
            self.root.real.starts_with(&folder.real) && self.root.real != folder.real;
        let is_named = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            path.parent() != Some(&folder.real)
                || ['/', '"']
                    .iter()
                    .any(|before| text.contains(&format!("{before}{name}")))
        };
        self.gathering.add(folder, |path| {
            !holds_configuration(path) && (!is_above_root || is_named(path))
        })?;

        // What lies outside the repository may be anything on this host, so a person must name it
        // in `files`.
        let repository = repository_of(&self.root.real);
        for path in &config.paths_read {
            let read = match path {
                PathRead::FromModule(name) => folder.join(name),
                PathRead::FromRoot(name) => self.root.join(name),
            };
            let may_be_stored =
                |read: &Placed| read.real.starts_with(repository.unwrap_or(&folder.real));
            if let Some(read) = read.ok().filter(may_be_stored) {
                self.gathering
                    .add(&read, |path| !holds_configuration(path))?;
            }
        }
        Ok(config)
    }
}

fn local_modules(
    caller: &Placed,
    config: &Config,
    variables: &Map<String, Value>,
) -> Result<Vec<Placed>, Problem> {
    let mut folders = Vec::new();
    for (source, location) in config.sources.values() {
        let source = config
            .evaluate(source, variables)
            .unwrap_or_default()
            .replace('\\', "/");
        if source.starts_with("./") || source.starts_with("../") || source == "." || source == ".."
        {
            let missing =
                |error| location.problem(format!("cannot read the module {source}: {error}"));
            folders.push(caller.join(&source).map_err(missing)?);
        }
    }
    Ok(folders)
}

/// The path to `path` from the folder `from`. Both must be absolute.
fn relative(path: &Path, from: &Path) -> String {
    let below = from
        .ancestors()
        .enumerate()
        .find_map(|(levels, base)| Some((levels, path.strip_prefix(base).ok()?)));
    below.map_or_else(String::new, |(levels, rest)| {
        format!("{}{}", "../".repeat(levels), rest.display())
    })
}

/// Whether `folder` holds a local Terraform state. An unreadable state counts, since it may hold
/// anything. An empty file does not: Terraform leaves one when it moves a state.
fn holds_state(folder: &Path) -> bool {
    #[derive(Deserialize)]
    struct State {
        resources: Vec<IgnoredAny>,
    }
    let file = folder.join("terraform.tfstate");
    let is_empty = || {
        let reader = std::fs::File::open(&file).map(std::io::BufReader::new);
        reader.is_ok_and(|reader| {
            serde_json::from_reader(reader).is_ok_and(|state: State| state.resources.is_empty())
        })
    };
    folder.join("terraform.tfstate.d").is_dir()
        || (file.metadata().is_ok_and(|found| found.len() > 0) && !is_empty())
}
