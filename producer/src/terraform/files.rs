//! Gathers the files of a root, of the local modules that it calls, and of what they read.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;
use trimtab_schemas::declaration::KINDS;
use trimtab_schemas::limits;
use trimtab_schemas::terraform::is_config;
use trimtab_schemas::typed::suggestion;
use walkdir::WalkDir;

use super::ignored::IgnoreRules;
use crate::{Location, Problem, text, walk};

const MOST_FILES: usize = 20_000;
const WORKING_FOLDERS: [&str; 4] = [".git", ".terraform", ".terragrunt-cache", ".trimtab"];

/// What the Terraform Modules of one source share: git's ignore rules, and which files are code.
#[derive(Default)]
pub(crate) struct Checkouts {
    pub(super) rules: IgnoreRules,
    /// trimtab's own files and folders.
    own_files: Vec<PathBuf>,
    /// The folders and files that some Module takes code from.
    code_places: BTreeSet<PathBuf>,
    pub(crate) files_read: BTreeSet<PathBuf>,
}

impl Checkouts {
    pub(crate) fn new(own_files: &[PathBuf]) -> Self {
        Self {
            own_files: own_files
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .collect(),
            ..Self::default()
        }
    }

    /// Whether a YAML or JSON file belongs to some Module's code, and so is not to be read as
    /// declarations.
    pub(crate) fn is_code(&self, file: &Path) -> bool {
        let is_in_code = |file: PathBuf| {
            file.ancestors()
                .any(|place| self.code_places.contains(place))
        };
        !self.code_places.is_empty()
            && file.canonicalize().is_ok_and(is_in_code)
            && !holds_declarations(file)
    }

    /// Whether git ignores `path`. A symbolic link also counts as ignored if its target is.
    fn ignores(&mut self, path: &Path) -> bool {
        let itself = path
            .parent()
            .zip(path.file_name())
            .and_then(|(folder, name)| Some(folder.canonicalize().ok()?.join(name)));
        let target = path
            .canonicalize()
            .ok()
            .filter(|target| Some(target) != itself.as_ref());
        itself
            .into_iter()
            .chain(target)
            .any(|path| self.rules.ignores(&path))
    }
}

/// Whether `file` looks like trimtab declarations. It searches the text without parsing it, so that
/// a declaration with a typo is reported and not taken for code.
fn holds_declarations(file: &Path) -> bool {
    static KIND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?im)(?:^(?:- |  )?|[{,]\s*)["']?kind["']?\s*:\s*["']?(\w+)"#)
            .expect("the pattern is fixed")
    });
    let text = walk::is_declaration(file)
        .then(|| text::read(file).ok())
        .flatten()
        .unwrap_or_default();
    !text.contains("apiVersion")
        && KIND
            .captures_iter(&text)
            .any(|found| suggestion(&found[1], KINDS).is_some())
}

/// Resolves `.` and `..` by the text alone, as Terraform does for a module's source.
pub(super) fn normalised(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut result, part| {
        match part {
            Component::ParentDir => drop(result.pop()),
            Component::CurDir => {}
            other => result.push(other),
        }
        result
    })
}

/// A file or folder, with the path that the code uses and its real path. Symbolic links can make
/// the two differ.
#[derive(Clone)]
pub(super) struct Placed {
    /// Where the code expects it.
    pub(super) place: PathBuf,
    pub(super) real: PathBuf,
}

impl Placed {
    pub(super) fn join(&self, relative: impl AsRef<Path>) -> std::io::Result<Self> {
        Ok(Self {
            place: normalised(&self.place.join(&relative)),
            real: self.real.join(relative).canonicalize()?,
        })
    }
}

pub(super) struct File {
    pub(super) content: Vec<u8>,
    pub(super) is_executable: bool,
}

/// The files gathered so far for one root, by their absolute place.
pub(super) struct Gathering<'a> {
    checkouts: &'a mut Checkouts,
    pub(super) files: BTreeMap<PathBuf, File>,
    bytes: u64,
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Problem {
    move |error| Location::whole(path).problem(format!("cannot read it: {error}"))
}

fn names_in(folder: &Path) -> Result<Vec<String>, Problem> {
    let entries = std::fs::read_dir(folder)
        .map_err(unreadable(folder))?
        .flatten();
    let files = entries.filter(|entry| entry.path().is_file());
    Ok(Vec::from_iter(BTreeSet::from_iter(
        files.filter_map(|entry| entry.file_name().into_string().ok()),
    )))
}

pub(super) fn holds_configuration(folder: &Path) -> bool {
    names_in(folder).is_ok_and(|names| names.iter().any(|name| is_config(name)))
}

pub(super) fn is_variables_file(name: &str) -> bool {
    name.ends_with(".tfvars") || name.ends_with(".tfvars.json")
}

/// Whether `content` is a saved Terraform plan: a zip archive, under any file name, that holds the
/// state.
fn is_saved_plan(content: &[u8]) -> bool {
    let has = |name: &[u8]| content.windows(name.len()).any(|part| part == name);
    content.starts_with(b"PK") && has(b"tfplan") && has(b"tfstate")
}

/// Whether `content` is a Terraform state. The file's name cannot tell, since a local backend or
/// `state pull` may give a state any name.
fn is_state(content: &[u8]) -> bool {
    let keys = serde_json::from_slice::<BTreeMap<String, serde::de::IgnoredAny>>(content)
        .unwrap_or_default();
    keys.contains_key("lineage") && keys.contains_key("serial")
}

impl<'a> Gathering<'a> {
    pub(super) fn new(checkouts: &'a mut Checkouts) -> Self {
        Self {
            checkouts,
            files: BTreeMap::new(),
            bytes: 0,
        }
    }

    /// Adds the files that lie in `folder` itself, and returns their names.
    ///
    /// Leaving out configuration or variables would change what the code does, so it is an error if
    /// git ignores them.
    pub(super) fn add_module(
        &mut self,
        folder: &Placed,
        is_root: bool,
    ) -> Result<Vec<String>, Problem> {
        self.checkouts.code_places.insert(folder.real.clone());
        let names = names_in(&folder.real)?;
        for name in names
            .iter()
            .filter(|name| is_config(name) || (is_root && is_variables_file(name)))
        {
            self.require_not_ignored(&folder.real.join(name))?;
        }
        self.add(folder, |_| false)?;
        Ok(names)
    }

    pub(super) fn require_not_ignored(&mut self, path: &Path) -> Result<(), Problem> {
        if !self.checkouts.ignores(path) {
            return Ok(());
        }
        let other_way = match is_variables_file(&path.to_string_lossy()) {
            true => {
                "move its values to the resource's `spec`, with secrets as `$secret`, and remove the file"
            }
            false => "do without it",
        };
        Err(Location::whole(path).problem(format!(
            "git ignores it, so trimtab will not store it, and runs would lack it. Commit it (`git add -f`), or {other_way}"
        )))
    }

    /// Adds a file, or a folder's files and those of the subfolders that it `enters`.
    pub(super) fn add(
        &mut self,
        start: &Placed,
        enters: impl Fn(&Path) -> bool,
    ) -> Result<(), Problem> {
        self.checkouts.code_places.insert(start.real.clone());
        let mut entries = WalkDir::new(&start.real)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                // A link that leads nowhere or in a circle, such as an editor's mark on an open
                // file.
                Err(error) if error.path().is_some_and(Path::is_symlink) => continue,
                Err(error) => {
                    let place = error.path().unwrap_or(&start.real).to_owned();
                    return Err(unreadable(&place)(error.into()));
                }
            };
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
            let is_folder = entry.file_type().is_dir();
            let is_left_out = (is_folder && entry.depth() > 0 && !enters(path))
                || WORKING_FOLDERS.contains(&&*name)
                || (name.contains(".tfstate") && !name.contains(".tfstate.tf"))
                || self.checkouts.own_files.iter().any(|own| own == path)
                || self.checkouts.ignores(path);
            if is_left_out && is_folder {
                entries.skip_current_dir();
            } else if !is_left_out && entry.file_type().is_file() {
                let below = path.strip_prefix(&start.real).unwrap_or(path);
                self.add_file(path, normalised(&start.place.join(below)))?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, file: &Path, place: PathBuf) -> Result<(), Problem> {
        if self.files.contains_key(&place) || holds_declarations(file) {
            return Ok(());
        }
        let metadata = file.metadata().map_err(unreadable(file))?;
        self.bytes += metadata.len();
        if self.bytes > limits::CODE_BYTES as u64 || self.files.len() == MOST_FILES {
            return Err(Location::whole(file).problem(format!(
                "with this file a Module's Terraform code is more than {} MiB or {MOST_FILES} files; have git ignore what is not code",
                limits::CODE_BYTES >> 20
            )));
        }
        let content = std::fs::read(file).map_err(unreadable(file))?;
        if !is_saved_plan(&content) && !is_state(&content) {
            self.checkouts.files_read.insert(file.to_owned());
            self.files.insert(
                place,
                File {
                    content,
                    is_executable: metadata.permissions().mode() & 0o100 != 0,
                },
            );
        }
        Ok(())
    }
}
