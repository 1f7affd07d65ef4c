//! Chooses the image that runs a resource, and its Job's settings. The resource's
//! `module_overrides` win over the module's file, which wins over the tree's settings.

use std::collections::HashMap;

use trimtab_producer::Problem;
use trimtab_schemas::{
    Interval, JobSettings, Module, Policy, Program, PullPolicy, Resources, TreeModule, canonical,
};

use super::inventory::Declaration;
use crate::tree::field::Field;
use crate::tree::files::Read;

const DEFAULT_MINUTES: u64 = 1440;
const MOST_MINUTES: u64 = 3650 * 1440;

#[derive(Default)]
pub(super) struct ModuleFiles<'a> {
    by_type: HashMap<String, Read<Field<'a>>>,
    /// The errors of module files whose type could not be read.
    pub(super) errors: Vec<Problem>,
}

pub(super) struct Chosen {
    pub(super) module: Module,
    pub(super) policy: Policy,
    pub(super) timeout_minutes: u64,
    pub(super) delivers: bool,
}

/// Returns the first value that `read` finds in `places`.
fn first<'a, T>(
    places: &[Option<Field<'a>>],
    read: impl Fn(&Field<'a>) -> Read<Option<T>>,
) -> Read<Option<T>> {
    places
        .iter()
        .flatten()
        .find_map(|place| read(place).transpose())
        .transpose()
}

fn interval(minutes: u64) -> Interval {
    Interval::from_secs(minutes.min(MOST_MINUTES) * 60)
}

fn resources(place: &Field<'_>, name: &'static str) -> Read<Option<Resources>> {
    let Some(field) = place.get(name)? else {
        return Ok(None);
    };
    let amounts = |kind| {
        let mut amounts = field.mapping(kind)?;
        amounts
            .retain(|name, amount| !amount.is_null() && ["cpu", "memory"].contains(&name.as_str()));
        serde_json::from_value(amounts.into())
            .map_err(|error| field.problem(format!("{name}.{kind}: {error}")))
    };
    let found = Resources {
        requests: amounts("requests")?,
        limits: amounts("limits")?,
    };
    Ok((found != Resources::default()).then_some(found))
}

impl<'a> ModuleFiles<'a> {
    pub(super) fn of(files: impl Iterator<Item = Read<Field<'a>>>) -> Self {
        let mut found = Self::default();
        let typed = |file: Field<'a>| {
            Ok((
                format!(
                    "{}/{}",
                    file.text("provision_provider")?,
                    file.text("provider")?
                ),
                file,
            ))
        };
        for file in files {
            match file.and_then(typed) {
                Ok((module_type, file)) => {
                    let file = match found.by_type.remove(&module_type) {
                        Some(other) => other.and_then(|other| {
                            Err(file.problem(format!(
                                "module {module_type} is declared twice: here and at {}",
                                other.location()
                            )))
                        }),
                        None => Ok(file),
                    };
                    found.by_type.insert(module_type, file);
                }
                Err(problem) => found.errors.push(problem),
            }
        }
        found
    }

    fn file_for(&self, declaration: &Declaration<'_>) -> Read<Field<'a>> {
        let module_type = declaration.kind.module_type;
        let missing = || {
            self.errors.first().cloned().unwrap_or_else(|| {
                declaration.problem(format!("the tree has no module file for {module_type}"))
            })
        };
        let file = self.by_type.get(module_type).ok_or_else(missing)?.clone()?;
        let engine = file.need("module_type")?;
        if engine.as_text()? == "terraform" {
            Ok(file)
        } else {
            Err(engine.problem("module_type: it must be `terraform`"))
        }
    }

    pub(super) fn choose(
        &self,
        declaration: &Declaration<'a>,
        settings: Field<'a>,
    ) -> Read<Chosen> {
        let (file, overrides) = (
            self.file_for(declaration)?,
            declaration.fields.get("module_overrides")?,
        );
        let text = |name: &'static str, places: &[Option<Field<'a>>]| {
            first(places, |place| {
                Ok(place
                    .get(name)?
                    .map(|field| field.as_exact_text())
                    .transpose()?
                    .filter(|text| !text.is_empty()))
            })?
            .ok_or_else(|| declaration.problem(format!("nothing sets its module's `{name}`")))
        };
        let of_channel = [overrides, Some(channel(declaration, overrides, file)?)];
        let of_module = [overrides, Some(file), Some(settings)];
        let timeout_minutes = first(&of_module[..2], |place| {
            place.whole("reconcile_timeout_minutes")
        })?
        .unwrap_or(DEFAULT_MINUTES);
        let own_resources = first(&of_module[..2], |place| resources(place, "resources"))?;
        let delivers = file.flag("outputs_secret_sync")?;
        let digest = |field: Field<'_>| {
            Ok(canonical::sha256_hex(
                canonical::to_string(&field.as_mapping()?.into()).as_bytes(),
            ))
        };
        let module = Module {
            job: JobSettings {
                security_context: Default::default(),
                service_account: Some("external-resources-sa".to_owned()),
                pull_policy: Some(PullPolicy::Always),
                pull_secrets: vec!["quay.io".to_owned()],
                resources: own_resources
                    .or(resources(&settings, "module_default_resources")?)
                    .unwrap_or_default(),
                without_outputs: false,
            },
            scripts: None,
            tree: Some(TreeModule {
                overrides: overrides.map(digest).transpose()?,
                outputs_image: format!(
                    "{}:{}",
                    text("outputs_secret_image", &of_module)?,
                    text("outputs_secret_version", &of_module)?
                ),
                must_output: delivers,
            }),
            ..Module::new(Program::Image {
                image: text("image", &of_channel)?,
                version: text("version", &of_channel)?,
            })
        };
        let drift = file
            .whole("reconcile_drift_interval_minutes")?
            .unwrap_or(DEFAULT_MINUTES);
        let policy = Policy {
            timeout: interval(timeout_minutes),
            drift_interval: Some(interval(drift)),
            ..Policy::default()
        };
        Ok(Chosen {
            module,
            policy,
            timeout_minutes,
            delivers,
        })
    }
}

/// Returns the module's channel that the overrides name, or else the one that the AWS account
/// names, or else the module's default.
fn channel<'a>(
    declaration: &Declaration<'a>,
    overrides: Option<Field<'a>>,
    file: Field<'a>,
) -> Read<Field<'a>> {
    let of_account = if declaration.kind.is_aws() {
        declaration.account.get("externalResources")?
    } else {
        None
    };
    let name = first(&[overrides, of_account], |place| place.filled("channel"))?
        .map_or_else(|| file.text("default_channel"), Ok)?;
    for channel in file.list("channels")? {
        let channel = channel?;
        if channel.text("name")? == name {
            return Ok(channel);
        }
    }
    Err(declaration.problem(format!(
        "its module ({}) has no channel `{name}`",
        file.location()
    )))
}
