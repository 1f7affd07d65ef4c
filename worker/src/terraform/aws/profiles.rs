//! Turns Accounts' connections into the file from which AWS tools read their profiles.

use std::io::Write;
use std::path::{Path, PathBuf};

use aws_config::BehaviorVersion;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use trimtab_backends::files;
use trimtab_schemas::aws::{CREDENTIALS, OTHER, OWN, ROLE_ARN};

use super::Aws;

const OWN_PROFILE: &str = "trimtab";
pub(in crate::terraform) const OTHER_PROFILE: &str = "trimtab-other";
/// With none of these and no connection, no search for credentials is made, as it would end at the host's own.
const SIGNS_OF_CREDENTIALS: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

/// It has no `Debug`, since it holds credentials.
pub(in crate::terraform) struct Profiles {
    text: String,
    file: PathBuf,
    has_own: bool,
}

fn variable(prefix: &str, name: &str) -> Option<String> {
    std::env::var(format!("{prefix}{name}")).ok()
}

/// The settings of `[default]`, or of the first section if there is none such.
fn keys_in(file: &str) -> String {
    let section = file
        .split_once("[default]")
        .or_else(|| file.split_once(']').filter(|(before, _)| before.contains('[')))
        .map_or(file, |(_, rest)| rest);
    Vec::from_iter(section.lines().map(str::trim).take_while(|line| !line.starts_with('['))).join("\n")
}

/// Sections that end in the profile `name`: its keys, or else what it inherits, and then each role in turn.
fn sections(name: &str, keys: Option<String>, inherited: &str, roles: &[String]) -> String {
    let title = |step: usize| if step == roles.len() { name.to_owned() } else { format!("{name}-{step}") };
    let mut text = keys.as_ref().map(|keys| format!("[{}]\n{keys}\n", title(0))).unwrap_or_default();
    for (step, role) in roles.iter().enumerate() {
        let source = if step == 0 && keys.is_none() {
            inherited.to_owned()
        } else {
            format!("source_profile = {}", title(step))
        };
        text += &format!("[{}]\nrole_arn = {}\n{source}\n", title(step + 1), role.replace(['\n', '\r'], ""));
    }
    text
}

impl Profiles {
    /// `other_role` is assumed last in the second account.
    pub(in crate::terraform) fn write(dir: &Path, other_role: Option<&str>) -> std::io::Result<Self> {
        let ambient = match std::env::var("AWS_WEB_IDENTITY_TOKEN_FILE") {
            _ if std::env::var_os("AWS_ACCESS_KEY_ID").is_some() => {
                "credential_source = Environment".to_owned()
            }
            Ok(file) => format!("web_identity_token_file = {file}"),
            Err(_) => "credential_source = Ec2InstanceMetadata".to_owned(),
        };
        let keys = |prefix| variable(prefix, CREDENTIALS).map(|file| keys_in(&file));
        let own = sections(OWN_PROFILE, keys(OWN), &ambient, variable(OWN, ROLE_ARN).as_slice());
        let inherited = if own.is_empty() { ambient } else { format!("source_profile = {OWN_PROFILE}") };
        let roles =
            Vec::from_iter(variable(OTHER, ROLE_ARN).into_iter().chain(other_role.map(str::to_owned)));
        let profiles = Self {
            has_own: !own.is_empty(),
            text: own + &sections(OTHER_PROFILE, keys(OTHER), &inherited, &roles),
            file: dir.join("aws-credentials"),
        };
        files::open_private(&profiles.file)?.write_all(profiles.text.as_bytes())?;
        Ok(profiles)
    }

    pub(in crate::terraform) fn has_other(&self) -> bool {
        self.text.contains(&format!("[{OTHER_PROFILE}]"))
    }

    /// For Terraform.
    pub(in crate::terraform) fn variables(&self) -> Vec<(&'static str, std::ffi::OsString)> {
        let file = (!self.text.is_empty()).then(|| ("AWS_SHARED_CREDENTIALS_FILE", self.file.clone().into()));
        // The provider assumes a profile's role at AWS itself, unless this one is set too.
        let sts = std::env::var_os("AWS_ENDPOINT_URL_STS").or_else(|| std::env::var_os("AWS_ENDPOINT_URL"));
        file.into_iter()
            .chain(sts.map(|url| ("AWS_ENDPOINT_URL_STS", url)))
            .chain(self.has_own.then(|| ("AWS_PROFILE", OWN_PROFILE.into())))
            .collect()
    }

    /// `None` if it has been given no credentials.
    pub(in crate::terraform) async fn client(&self, of_other: bool) -> Option<Aws> {
        let loader = aws_config::defaults(BehaviorVersion::v2026_12_14());
        let loader = if of_other || self.has_own {
            let files =
                EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Credentials, &self.text).build();
            loader.profile_files(files).profile_name(if of_other { OTHER_PROFILE } else { OWN_PROFILE })
        } else {
            SIGNS_OF_CREDENTIALS.iter().any(|name| std::env::var_os(name).is_some()).then_some(loader)?
        };
        let region = std::env::var("AWS_REGION").unwrap_or_else(|_| "us-east-1".to_owned());
        Some(Aws {
            config: loader.region(aws_config::Region::new(region)).load().await,
            http: reqwest::Client::builder().build().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_are_assumed_in_turn_from_the_accounts_keys() {
        let keys = Some(keys_in("[old]\na = 0\n[default]\na = 1\n[later]\na = 2"));
        let text = sections("p", keys, "unused", &["one".into(), "two".into()]);
        assert_eq!(
            text,
            "[p-0]\n\na = 1\n[p-1]\nrole_arn = one\nsource_profile = p-0\n[p]\nrole_arn = two\nsource_profile = p-1\n"
        );
    }
}
