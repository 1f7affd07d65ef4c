//! The files whose edits change what a source declares.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use trimtab_backends::files::parent_of;

use crate::load::source_files;
use crate::native::NamedFiles;
use crate::walk;

const TERRAFORM_ENDINGS: [&str; 7] = [
    ".tf",
    ".tf.json",
    ".tofu",
    ".tofu.json",
    ".tfvars",
    ".tfvars.json",
    ".hcl",
];

/// Where to look for a source's files. [`Watched::new`] reads the declarations, while
/// [`Watched::files`] only lists folders.
#[derive(Debug)]
pub struct Watched {
    dir: PathBuf,
    ignored: Vec<PathBuf>,
    named: NamedFiles,
    code_files: BTreeSet<PathBuf>,
}

#[derive(Debug, Default)]
pub struct WatchedFiles {
    /// The files that loading reads. Any edit to one of them matters.
    pub read: BTreeSet<PathBuf>,
    /// Other files in the folders of Terraform code. A new one may be code, but an edit to one that
    /// was not read, such as a log, changes nothing.
    pub beside_code: BTreeSet<PathBuf>,
}

impl Watched {
    /// `dir` and `ignored` are as for [`load`](crate::load). `code_files` is every file of code
    /// that loading read, wherever it is.
    pub fn new(dir: &Path, ignored: &[PathBuf], code_files: BTreeSet<PathBuf>) -> Self {
        let named = NamedFiles::in_declarations(&source_files(dir, ignored));
        Self {
            dir: dir.to_owned(),
            ignored: ignored.to_owned(),
            named,
            code_files,
        }
    }

    /// The files that exist now.
    pub fn files(&self) -> WatchedFiles {
        let mut read = BTreeSet::from_iter(source_files(&self.dir, &self.ignored));
        read.extend(self.named.manifests());
        read.extend(
            self.code_files
                .iter()
                .chain(&self.named.scripts)
                .filter(|file| file.is_file())
                .cloned(),
        );

        let mut near_code = BTreeSet::new();
        for folder in &self.named.terraform_folders {
            near_code.extend(
                walk::files(folder, &self.ignored, |_| true)
                    .into_iter()
                    .flatten(),
            );
            read.extend(Some(folder.join(".terraform.lock.hcl")).filter(|file| file.is_file()));
        }
        // A shared module is all the Terraform files in its folder, including new ones.
        let modules = self
            .code_files
            .iter()
            .filter(|file| is_terraform(file))
            .map(|file| parent_of(file));
        for folder in BTreeSet::from_iter(modules) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let shown =
                entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            near_code.extend(
                shown
                    .map(|entry| entry.path())
                    .filter(|file| file.is_file()),
            );
        }
        let (code, beside_code): (BTreeSet<_>, _) =
            near_code.into_iter().partition(|file| is_terraform(file));
        read.extend(code);
        WatchedFiles { read, beside_code }
    }
}

fn is_terraform(file: &Path) -> bool {
    TERRAFORM_ENDINGS.iter().any(|ending| {
        file.as_os_str()
            .as_encoded_bytes()
            .ends_with(ending.as_bytes())
    })
}
