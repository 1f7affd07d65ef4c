//! Where the declarations and the root's own `backend` block put one resource's state.

use std::path::Path;

use serde_json::{Map, Value, json};
use trimtab_schemas::terraform::{Backend, StateLocation, Terraform, WorkFolder};
use trimtab_schemas::{Invalid, StatePath, limits};

use super::Root;
use super::files::normalised;

/// Backend settings that hold credentials, which must not be in declarations or records. Each
/// backend also reads them from its environment.
const CREDENTIAL_SETTINGS: [&str; 15] = [
    "access_key",
    "access_token",
    "client_certificate_password",
    "client_key",
    "client_private_key_pem",
    "client_secret",
    "credentials",
    "encryption_key",
    "oidc_token",
    "password",
    "sas_token",
    "secret_key",
    "sse_customer_key",
    "token",
    "web_identity_token",
];

/// Checks a Module's `backend` by itself.
pub(crate) fn check_backend(backend: &Backend, root: Option<&Root>) -> Result<(), Invalid> {
    let has_password = |value: &Value| {
        value
            .as_str()
            .and_then(|url| url.split_once("://")?.1.split_once('@'))
            .is_some_and(|(user, _)| user.contains(':'))
    };
    let is_credential = |(name, value): &(&String, &Value)| {
        CREDENTIAL_SETTINGS.contains(&name.as_str())
            || has_password(value)
            || !trimtab_schemas::references_in(value).is_empty()
    };
    if let Some((name, _)) = backend.settings.iter().find(is_credential) {
        return Err(format!(
            "backend: `{name}` holds a credential or a reference; give it to the backend through the Module's `env` or the Account"
        ).into());
    }
    let needs_all = backend.kind == "s3" && root.is_none_or(|root| root.config.backend.is_none());
    match ["bucket", "region"]
        .into_iter()
        .find(|name| needs_all && !backend.settings.contains_key(*name))
    {
        Some(name) => Err(format!("backend: s3 needs a `{name}`").into()),
        None => Ok(()),
    }
}

/// Fills in the code, work folder and state location of `terraform` for the resource at `path`.
///
/// An error leaves `terraform` incomplete. The resource is then refused, unless its record shows
/// that its state is somewhere else.
pub(crate) fn locate(
    terraform: &mut Terraform,
    root: Option<&Root>,
    path: &StatePath,
    spec: &str,
) -> Result<(), Invalid> {
    let workspace = terraform
        .state
        .workspace
        .as_ref()
        .map(|name| path.fill_in(name))
        .filter(|name| name != "default");
    let folder = root.map_or(Path::new("/module"), |root| &root.folder);
    terraform.work_folder = WorkFolder {
        id: path.digest()[..16].to_owned(),
        root: format!("code{}", folder.display()),
    };
    terraform.state = StateLocation::of_module(terraform.backend.as_ref(), path);
    if let Some(root) = root {
        (terraform.code, terraform.var_files) =
            (Some(root.content.clone()), root.var_files.clone());
        terraform.reads_remote_state = root.reads_remote_state;
        let in_root = StateLocation {
            backend: Some(Backend {
                kind: "local".to_owned(),
                settings: Map::new(),
            }),
            ..Default::default()
        };
        match (&root.config.backend, &terraform.backend) {
            (Some(block), _) => complete_block(terraform, block, root, path, spec)?,
            (None, None) if root.folder_with_state.is_some() => terraform.state = in_root.clone(),
            (None, _) => {}
        }
        terraform.state_in_root = root.folder_with_state.as_ref().map(|_| in_root);
    }
    for location in terraform
        .state_in_root
        .iter_mut()
        .chain([&mut terraform.state])
    {
        location.workspace.clone_from(&workspace);
        make_absolute(
            location,
            root.and_then(|root| root.folder_with_state.as_deref())
                .unwrap_or(folder),
        );
    }
    terraform
        .state_in_root
        .take_if(|in_root| in_root.address() == terraform.state.address());
    if json!(terraform.state).to_string().len() > limits::BACKEND_BYTES {
        return Err(format!(
            "its backend's settings are more than {} KiB",
            limits::BACKEND_BYTES >> 10
        )
        .into());
    }
    Ok(())
}

/// Adds the Module's settings to those of the root's own block.
fn complete_block(
    terraform: &mut Terraform,
    block: &Backend,
    root: &Root,
    path: &StatePath,
    spec: &str,
) -> Result<(), Invalid> {
    let mut variables = root.variables.clone();
    variables.extend(serde_json::from_str::<Map<String, Value>>(spec).unwrap_or_default());
    let module = terraform.backend.as_ref();
    if let Some(module) = module.filter(|module| module.kind != block.kind || block.kind == "cloud")
    {
        return Err(format!(
            "its folder has its own {} backend, which the Module's {} backend cannot complete; remove one of them",
            block.kind, module.kind
        ).into());
    }
    let given = module
        .map(|module| module.settings_for(path))
        .unwrap_or_default();
    let mut settings = given.clone();
    for (name, written) in block
        .settings
        .iter()
        .filter(|(name, _)| !CREDENTIAL_SETTINGS.contains(&name.as_str()))
    {
        let is_address = StateLocation::is_address_setting(name);
        let value = match written.as_str().filter(|_| is_address) {
            Some(text) => root.config.evaluate(text, &variables).map(Value::from),
            None => Some(written.clone()),
        };
        match (value, given.get(name)) {
            // By convention, an empty setting is one that is given at `terraform init`.
            (Some(own), Some(other))
                if is_address && own != *other && own != "" && !own.is_null() =>
            {
                return Err(format!(
                    "its folder's backend and its Module's give different values for `{name}`; remove one of them"
                ).into());
            }
            (_, Some(_)) => {}
            (Some(own), None) => drop(settings.insert(name.clone(), own)),
            (None, None) => {
                return Err(format!(
                    "`{name}` in its folder's backend is not known before a run; give its value in the Module's `backend`"
                ).into());
            }
        }
    }
    let lacks = |name: &str| {
        block.kind == "s3"
            && settings
                .get(name)
                .is_none_or(|value| value.is_null() || value == "")
    };
    if lacks("bucket") {
        return Err(
            "its folder's s3 backend names no bucket; complete it with the Module's `backend: {s3: {…}}`"
                .to_owned().into(),
        );
    }
    terraform.has_guessed_key = lacks("key");
    if terraform.has_guessed_key {
        settings.remove("key");
        terraform.state = StateLocation::of_module(
            Some(&Backend {
                kind: block.kind.clone(),
                settings,
            }),
            path,
        );
    } else {
        terraform.state = StateLocation {
            backend: Some(Backend {
                kind: block.kind.clone(),
                settings,
            }),
            workspace: None,
            named_after: module
                .filter(|module| module.names_path())
                .map(|_| path.clone()),
        };
    }
    // A local backend's paths are relative to the checkout, where no run takes place.
    terraform.uses_own_block = !terraform.state.is_local();
    Ok(())
}

fn make_absolute(location: &mut StateLocation, folder: &Path) {
    let Some(backend) = location
        .backend
        .as_mut()
        .filter(|backend| backend.kind == "local")
    else {
        return;
    };
    for (name, default) in [
        ("path", "terraform.tfstate"),
        ("workspace_dir", "terraform.tfstate.d"),
    ] {
        let written = backend
            .settings
            .get(name)
            .and_then(Value::as_str)
            .filter(|text| !text.is_empty());
        let absolute = normalised(&folder.join(written.unwrap_or(default)));
        backend
            .settings
            .insert(name.to_owned(), absolute.to_string_lossy().into());
    }
}
