//! Which of a folder's files Terraform reads, by their names.

use super::ToolName;

/// Whether Terraform reads a file of this name in the root without being told to.
pub fn is_automatic_var_file(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

/// The name less its extension, if `tool` reads the file as configuration.
fn config_stem(name: &str, tool: Option<ToolName>) -> Option<&str> {
    let name = name.strip_suffix(".json").unwrap_or(name);
    let of_tofu = || {
        name.strip_suffix(".tofu")
            .filter(|_| tool != Some(ToolName::Terraform))
    };
    name.strip_suffix(".tf")
        .or_else(of_tofu)
        .filter(|_| !name.starts_with('.'))
}

pub fn is_config(name: &str) -> bool {
    config_stem(name, None).is_some()
}

/// The configuration files among `names`, in the order in which later ones override earlier ones.
pub fn files_in_order(names: &[String], tool: Option<ToolName>) -> Vec<&String> {
    let is_shadowed = |name: &str| {
        let twin = name.replace(".tf", ".tofu");
        tool != Some(ToolName::Terraform) && twin != name && names.contains(&twin)
    };
    let mut files = Vec::from_iter(
        names
            .iter()
            .filter(|name| config_stem(name, tool).is_some() && !is_shadowed(name)),
    );
    files.sort_by_key(|name| {
        (
            config_stem(name, tool)
                .is_some_and(|stem| stem == "override" || stem.ends_with("_override")),
            *name,
        )
    });
    files
}
