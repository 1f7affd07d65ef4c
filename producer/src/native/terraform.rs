//! A Module's Terraform settings, and its folder.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use trimtab_backends::files::parent_of;
use trimtab_schemas::declaration::ModuleDeclaration;
use trimtab_schemas::terraform::{Code, CodeFile, Terraform};
use trimtab_schemas::{Content, Program, limits};

use crate::walk;

pub(super) const FIELDS: [&str; 4] = ["backend", "approval", "deletion", "drift"];
const LOCK_FILE: &str = ".terraform.lock.hcl";

/// The text of the folder's [`Code`]. Dot-files, state and plans are left out, but for the provider lock file.
pub(super) fn read_code(beside: &Path, folder: &str) -> Result<String, String> {
    let root = parent_of(beside).join(folder);
    let is_code = |file: &Path| {
        !file.to_string_lossy().contains(".tfstate") && file.canonicalize().ok() != beside.canonicalize().ok()
    };
    let lock_file = Some(root.join(LOCK_FILE)).filter(|file| file.is_file());
    let (mut code, mut bytes) = (Code::new(), 0);
    for file in walk::files(&root, &[], is_code).into_iter().chain(lock_file.map(Ok)) {
        let file = file.map_err(|problem| format!("terraform: {problem}"))?;
        let failed = |error: std::io::Error| format!("terraform: cannot read {}: {error}", file.display());
        let metadata = file.metadata().map_err(failed)?;
        bytes += metadata.len();
        if bytes > limits::SPEC_BYTES as u64 {
            return Err(format!("terraform: {folder} holds more than {} MiB", limits::SPEC_BYTES >> 20));
        }
        let name = file.strip_prefix(&root).unwrap_or(&file).to_string_lossy().into_owned();
        let content = std::fs::read(&file).map_err(failed)?;
        if is_saved_plan(&content) {
            continue;
        }
        let base64 = BASE64_STANDARD.encode(content);
        code.insert(name, CodeFile { base64, is_executable: metadata.permissions().mode() & 0o100 != 0 });
    }
    let is_configuration = |name: &String| {
        !name.contains('/') && [".tf", ".tf.json", ".tofu"].iter().any(|end| name.ends_with(end))
    };
    if !code.keys().any(is_configuration) {
        return Err(format!("terraform: {folder} holds no .tf file"));
    }
    Ok(serde_json::json!(code).to_string())
}

/// Under any name, it is a zip archive that holds the state.
fn is_saved_plan(content: &[u8]) -> bool {
    content.starts_with(b"PK")
        && [&b"tfplan"[..], b"tfstate"]
            .iter()
            .all(|name| content.windows(name.len()).any(|part| part == *name))
}

/// About what [`read_code`] gave.
pub(super) fn warnings(code: &str) -> Vec<String> {
    let warning = |(name, file): (String, CodeFile)| {
        let text = String::from_utf8(BASE64_STANDARD.decode(file.base64).ok()?).ok()?;
        let has_backend = text
            .lines()
            .any(|line| line.trim_start().starts_with("backend \"") && !line.trim_end().ends_with("{}"));
        if name.contains(".tfvars") {
            Some(format!("terraform: {name} is stored as it is; keep secrets out of it"))
        } else {
            (name.ends_with(".tf") && !name.contains('/') && has_backend).then(|| {
                format!(
                    "terraform: the backend in {name} is not used; copy any state that it has to the Module's"
                )
            })
        }
    };
    serde_json::from_str::<Code>(code).unwrap_or_default().into_iter().filter_map(warning).collect()
}

pub(super) fn program(
    declaration: Option<&ModuleDeclaration>,
    code: Option<&str>,
) -> Result<Program, String> {
    let backend = declaration.and_then(|declaration| declaration.backend.clone());
    let reserved = ["key", "access_key", "secret_key", "token", "sse_customer_key"];
    if let Some(name) = reserved
        .iter()
        .find(|name| backend.as_ref().is_some_and(|backend| backend.s3.more.contains_key(**name)))
    {
        return Err(format!(
            "backend: `{name}` is not for a declaration; the key is the path, and credentials are the Account's"
        ));
    }
    let image = match declaration
        .map_or((None, None), |declaration| (declaration.image.as_ref(), declaration.version.as_ref()))
    {
        (None, None) => None,
        (Some(image), Some(version)) if backend.is_some() => {
            Some(trimtab_schemas::job::image_name(image, version))
        }
        _ => return Err("to run as a Job it needs `image`, `version` and `backend`".to_owned()),
    };
    Ok(Program::Terraform(Box::new(Terraform { code: code.map(Content::of), backend, image })))
}
