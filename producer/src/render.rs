//! Works out the input that each resource's module would get, without a store.

use serde::Serialize;
use trimtab_backends::{Result, Secrets};
use trimtab_schemas::{Action, Glob, StatePath, canonical, input_document};

use crate::{Problem, Source, secret_needs};

#[derive(Debug, Serialize)]
pub struct Rendered {
    pub path: StatePath,
    pub action: Action,
    /// The SHA-256 of the `data` in `input`, as it is shown.
    pub resource_hash: String,
    pub input: String,
    /// The direct dependants, which run again after this resource.
    pub linked: Vec<StatePath>,
}

/// Renders the resources that match `glob`, sorted by path. `$secret` is resolved only if `secrets`
/// is given. `$output` is never resolved, since only a run gives it a value.
pub async fn render(
    source: &Source,
    glob: Option<&Glob>,
    secrets: Option<&dyn Secrets>,
) -> Result<(Vec<Rendered>, Vec<Problem>)> {
    let chosen: Vec<_> = source
        .resources
        .iter()
        .filter(|r| glob.is_none_or(|glob| glob.matches(&r.path)))
        .collect();
    let wanted = chosen
        .iter()
        .flat_map(|resource| resource.secrets.entries());
    let entries = match secrets {
        Some(secrets) => Some(secrets.read(wanted.collect()).await?),
        None => None,
    };
    let dependants = source.dependants();
    let (mut rows, mut errors) = (Vec::new(), Vec::new());
    for resource in chosen {
        let mut data = resource.data.clone();
        if let Some(entries) = &entries {
            if let Some(fault) = resource
                .secrets
                .faults(entries, true)
                .first()
                .filter(|_| !resource.delete)
            {
                errors.push(
                    resource
                        .location
                        .problem(format!("{} {fault}", resource.path)),
                );
                continue;
            }
            data = secret_needs::revealed(&data.parse().unwrap_or_default(), entries);
        } else if data.contains(r#""kind": "Secret""#) {
            let mut spec = data.parse().unwrap_or_default();
            trimtab_engine::diff::literal_secret_data(&mut spec)
                .for_each(|value| *value = "(hidden)".into());
            data = canonical::to_string(&spec);
        }
        rows.push(Rendered {
            path: resource.path.clone(),
            action: if resource.delete {
                Action::Destroy
            } else {
                Action::Apply
            },
            resource_hash: canonical::sha256_hex(data.as_bytes()),
            input: input_document(&resource.path, &data, &resource.provision),
            linked: dependants
                .get(&resource.path)
                .filter(|_| !resource.delete)
                .into_iter()
                .flatten()
                .map(|path| (*path).clone())
                .collect(),
        });
    }
    rows.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((rows, errors))
}
