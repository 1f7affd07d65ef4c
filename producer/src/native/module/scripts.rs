//! Finds the scripts that a Module's `command` names, so that editing one makes a new generation.
//!
//! Not every file that a command names is a script. A log that each run appends to would cause runs
//! without end, and the store must hold no digest of a private key.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use trimtab_schemas::Invalid;

const SCRIPT_EXTENSIONS: [&str; 24] = [
    "awk", "bash", "cjs", "exs", "go", "groovy", "jar", "java", "jl", "jq", "js", "lua", "mjs",
    "mk", "php", "pl", "ps1", "py", "r", "rb", "sh", "tcl", "ts", "zsh",
];

/// A digest of each script, by its name. `dir` is the folder that the command runs in.
pub(super) fn digests(argv: &[String], dir: &Path) -> Result<BTreeMap<String, String>, Invalid> {
    let digest = |name: &str| {
        let mut content = Sha256::new();
        File::open(dir.join(name))
            .and_then(|mut file| io::copy(&mut file, &mut content))
            .map_err(|error| format!("command: cannot read {name}: {error}"))?;
        Ok((name.to_owned(), format!("{:.32x}", content.finalize())))
    };
    named_by(argv, dir).into_iter().map(digest).collect()
}

pub(in crate::native) fn named_by<'a>(argv: &'a [String], dir: &Path) -> BTreeSet<&'a str> {
    let Some((program, arguments)) = argv.split_first() else {
        return BTreeSet::new();
    };
    // An absolute path to elsewhere is the worker's own file, which this host may lack or have in
    // another version.
    let is_in_source = |name: &&str| {
        let file = dir.join(name);
        file.is_file()
            && (Path::new(name).is_relative()
                || file.starts_with(dir)
                || file.canonicalize().is_ok_and(|file| file.starts_with(dir)))
    };
    let arguments = arguments.iter().map(String::as_str);
    // A program from outside the source is assumed to be an interpreter, whose first operand is the
    // script, as in `python3 -u tool` or `make -f Makefile`.
    let main_script = Some(program.as_str())
        .filter(|program| program.contains('/') && is_in_source(program))
        .or_else(|| {
            arguments
                .clone()
                .find(|argument| !argument.starts_with('-'))
                .filter(is_in_source)
        });
    // A name may be part of an argument, as in `--hook=./x.py` or `sh -c '. ./lib.sh; deploy'`.
    let is_separator = |c: char| c.is_whitespace() || "=;&|<>()'\"`".contains(c);
    let words = arguments.flat_map(|argument| argument.split(is_separator).chain([argument]));
    words
        .filter(is_in_source)
        .filter(|name| looks_like_a_script(&dir.join(name)))
        .chain(main_script)
        .collect()
}

fn looks_like_a_script(file: &Path) -> bool {
    let has_extension = |known: &&str| {
        file.extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(known))
    };
    let mut start = [0; 2];
    SCRIPT_EXTENSIONS.iter().any(has_extension)
        || file
            .metadata()
            .is_ok_and(|found| found.permissions().mode() & 0o111 != 0)
        || (File::open(file)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
            && start == *b"#!")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_found_wherever_the_command_names_them_and_other_files_are_not() {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().canonicalize().unwrap();
        for name in ["run", "x.py", "my lib.sh", "Makefile", "out.log", "key.pem"] {
            std::fs::write(dir.join(name), "text").unwrap();
        }
        std::fs::write(dir.join("hook"), "#!/bin/sh").unwrap();
        let absolute = dir.join("run").display().to_string();
        let cases: [(&[&str], &[&str]); 8] = [
            (&["./run", "out.log", "--key=key.pem"], &["./run"]),
            (&["python3", "-u", "./x.py", "out.log"], &["./x.py"]),
            (&["make", "-f", "Makefile"], &["Makefile"]),
            (
                &["./run", "--after=hook", "my lib.sh"],
                &["./run", "hook", "my lib.sh"],
            ),
            (
                &["sh", "-c", "python3 x.py >>out.log; ./hook"],
                &["./hook", "x.py"],
            ),
            (&["/bin/sh", "missing.sh", ".", "/bin/sh"], &[]),
            (&["run"], &[]),
            (&[&absolute], &[&absolute]),
        ];
        for (argv, expected) in cases {
            let argv = Vec::from_iter(argv.iter().map(|word| (*word).to_owned()));
            assert_eq!(Vec::from_iter(named_by(&argv, &dir)), expected, "{argv:?}");
        }
    }
}
