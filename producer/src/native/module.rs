//! Checks the rules of a Module declaration that deserializing it does not enforce.

pub(super) mod scripts;

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trimtab_backends::files::parent_of;
use trimtab_schemas::declaration::ModuleDeclaration;
use trimtab_schemas::{EnvValue, Invalid, JobSettings, Module, Policy, Program, Rollout, limits};

use super::terraform::{self, Roots};
use crate::yaml::Node;
use crate::{Location, Problem};

/// The variables that trimtab sets for each run, which a Module's `env` may not set.
const CONTRACT_VARIABLES: [&str; 8] = [
    "ACTION",
    "DRY_RUN",
    "INPUT_FILE",
    "WORK",
    "TRIMTAB_PATH",
    "TRIMTAB_CURRENT_PATH",
    "TRIMTAB_RUN_ID",
    "TRIMTAB_GENERATION",
];

const JOB_FIELDS: [&str; 6] = [
    "service_account",
    "pull_policy",
    "pull_secrets",
    "resources",
    "outputs",
    "security_context",
];

/// The program and settings that a Module gives to the resources of its type.
#[derive(Clone)]
pub(super) struct Served {
    pub(super) module: Arc<Module>,
    pub(super) policy: Policy,
    pub(super) guard: trimtab_schemas::terraform::Guard,
    /// The Module names a Terraform folder. False for a built-in type that writes its own Terraform
    /// code.
    pub(super) has_folder: bool,
}

/// What a Module declaration does for its type.
pub(super) enum Serving {
    Program(Served),
    /// The Module names no program, and only adjusts the settings of a built-in type or a tree's
    /// type.
    Tuning(Box<ModuleDeclaration>),
}

/// What runs a type's resources if no Module names a program for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fallback {
    Nothing,
    Builtin,
    BuiltinTerraform,
    Tree,
}

pub(super) fn check(
    declaration: ModuleDeclaration,
    fallback: Fallback,
    node: &Node,
    file: &Location,
    roots: &mut Roots,
    errors: &mut Vec<Problem>,
) -> Option<Serving> {
    let (policy, job) = (
        declaration.policy_or(Policy::default()),
        declaration.job_settings_or(JobSettings::default()),
    );
    if policy.retry.attempts == 0 {
        errors.push(
            file.at(node.line_of("retry"))
                .problem("retry.attempts counts the first try, so it is at least 1"),
        );
    }
    let is_too_large = |rollout: &Rollout| {
        rollout.waves.len() > limits::WAVES
            || rollout
                .max_concurrent
                .is_some_and(|most| usize::from(most.get()) > limits::CAP)
    };
    if declaration.rollout.as_ref().is_some_and(is_too_large) {
        let cause = format!(
            "a rollout is limited to {} waves and a max_concurrent of {}",
            limits::WAVES,
            limits::CAP
        );
        errors.push(file.at(node.line_of("rollout")).problem(cause));
    }
    let is_terraform = node.get("terraform").is_some()
        || (fallback == Fallback::BuiltinTerraform && node.get("command").is_none());
    let is_tuning = fallback != Fallback::Nothing
        && !is_terraform
        && ["command", "image", "version"]
            .iter()
            .all(|field| node.get(field).is_none());
    let mut forbid = |fields: &[&str], cause: &str| {
        let given = fields
            .iter()
            .filter_map(|field| Some((field, node.get(field)?.line)));
        errors
            .extend(given.map(|(field, line)| file.at(line).problem(format!("`{field}` {cause}"))));
    };
    if declaration.command.is_some() || (is_tuning && fallback == Fallback::Builtin) {
        forbid(&JOB_FIELDS, "is only for modules that run as Jobs");
    }
    if !is_terraform {
        forbid(&terraform::FIELDS, "is only for Terraform modules");
    }
    if is_tuning {
        forbid(&["env"], "needs a `command` or an `image`");
        return Some(Serving::Tuning(Box::new(declaration)));
    }
    let (env, guard) = (
        declaration.env.clone().unwrap_or_default(),
        declaration.guard(),
    );
    roots
        .shared_root(&declaration.module_type)
        .transpose()
        .map_err(|problem| errors.push(problem))
        .ok()?;
    let (of_terraform, has_folder) = (
        terraform::program(&declaration),
        declaration.terraform.is_some(),
    );
    for (name, value) in &env {
        if let Some(cause) = variable_fault(name, value) {
            errors.push(
                file.at(node.get("env").unwrap_or(node).line_of(name))
                    .problem(format!("env: `{name}` {cause}")),
            );
        }
    }
    let program = match (declaration.command, declaration.image, declaration.version) {
        (Some(_), ..) if is_terraform => Err((
            "command",
            "give `command` or `terraform`, not both".to_owned(),
        )),
        _ if is_terraform => of_terraform,
        (Some(argv), None, None) => {
            command(argv, &file.file).map_err(|cause| ("command", cause.into()))
        }
        (None, Some(image), Some(version)) => {
            image_of(image, version).map_err(|cause| ("image", cause.into()))
        }
        (Some(_), ..) => Err((
            "command",
            "give `command`, or `image` and `version`, not both".to_owned(),
        )),
        // A field that was given and refused has its error already.
        _ if node.get("command").is_some() && !errors.is_empty() => return None,
        _ if node.get("image").and(node.get("version")).is_some() && !errors.is_empty() => {
            return None;
        }
        _ => Err((
            "kind",
            "a Module needs `command`, `terraform`, or `image` and `version`".to_owned(),
        )),
    };
    let program = program
        .map_err(|(field, cause)| errors.push(file.at(node.line_of(field)).problem(cause)))
        .ok()?;
    let mut module = Module {
        env,
        job,
        ..Module::new(program)
    };
    if let Program::Command { argv, dir } = &module.program {
        let digest = scripts::digests(argv, dir);
        module.scripts = Some(
            digest
                .map_err(|cause| errors.push(file.at(node.line_of("command")).problem(cause)))
                .ok()?,
        );
    }
    if serde_json::to_string(&module).map_or(true, |text| text.len() > limits::MODULE_BYTES) {
        let cause = format!(
            "a Module's command and env are limited to {} KiB",
            limits::MODULE_BYTES >> 10
        );
        errors.push(file.at(node.line).problem(cause));
    }
    Some(Serving::Program(Served {
        module: Arc::new(module),
        policy,
        guard,
        has_folder,
    }))
}

fn variable_fault(name: &str, value: &EnvValue) -> Option<&'static str> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name {
        Some("is not a variable's name: use letters, digits and `_`")
    } else if CONTRACT_VARIABLES.contains(&name) {
        Some("is set by trimtab")
    } else {
        matches!(value, EnvValue::Text(text) if text.contains('\0'))
            .then_some("holds a NUL character")
    }
}

fn image_of(image: String, version: String) -> Result<Program, Invalid> {
    if [&image, &version]
        .iter()
        .any(|text| text.is_empty() || text.contains(char::is_whitespace))
    {
        return Err("`image` and `version` must not be empty or hold spaces".into());
    }
    Ok(Program::Image { image, version })
}

fn command(argv: Vec<String>, file: &Path) -> Result<Program, Invalid> {
    let program = argv
        .first()
        .filter(|program| !program.is_empty())
        .ok_or("command: it names no program")?;
    if argv.iter().any(|argument| argument.contains('\0')) {
        return Err("command: it holds a NUL character".into());
    }
    let dir: PathBuf = parent_of(file)
        .canonicalize()
        .map_err(|error| format!("cannot resolve its folder: {error}"))?;
    if dir.to_str().is_none() {
        return Err("the name of this file's folder is not UTF-8".into());
    }
    // Any other program is looked up on the worker, which may have what this host lacks.
    if program.contains('/') && Path::new(program).is_relative() {
        match dir.join(program).metadata() {
            Ok(found) if found.is_file() && has_windows_shebang(&dir.join(program)) => {
                return Err(format!(
                    "command: {program} has Windows line endings, so its #! line names no program"
                )
                .into());
            }
            Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => {}
            Ok(_) => {
                return Err(
                    format!("command: {program} is not an executable file (chmod +x)").into(),
                );
            }
            Err(error) => {
                return Err(
                    format!("command: cannot find {program} beside this file: {error}").into(),
                );
            }
        }
    }
    Ok(Program::Command { argv, dir })
}

fn has_windows_shebang(file: &Path) -> bool {
    let mut start = Vec::new();
    let _ = std::fs::File::open(file).and_then(|file| file.take(256).read_to_end(&mut start));
    start.starts_with(b"#!")
        && start
            .split(|byte| *byte == b'\n')
            .next()
            .is_some_and(|line| line.ends_with(b"\r"))
}
