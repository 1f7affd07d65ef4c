//! Turns Accounts' connections into the file from which AWS tools read their profiles.
//!
//! The check of `account_id` asks AWS with the Rust SDK, and Terraform then acts with the Go SDK.
//! The two search for credentials in different orders, so neither is left to search: both are given
//! the same profile.

use std::io::Write;
use std::path::{Path, PathBuf};

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use trimtab_backends::files;
use trimtab_schemas::aws::{ACCESS_KEY_ID, CREDENTIALS, OTHER, OWN, ROLE_ARN, SECRET_ACCESS_KEY};

use super::Aws;
use super::ambient::{self, OUTRANKING_VARIABLES, Origin, one_line};

const OWN_PROFILE: &str = "trimtab";
/// The profile for a built-in type's second Account, such as the cluster's in a gateway attachment.
pub(crate) const OTHER_PROFILE: &str = "trimtab-other";
/// The variables that show that a run was given credentials. If none is set, and the run has no
/// connection, keys or web identity, trimtab does not search for credentials, since the search
/// would end at the host's own.
const SIGNS_OF_CREDENTIALS: [&str; 4] = [
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
];

/// The AWS profiles of one run, and the file that holds them. It has no `Debug`, since it holds
/// credentials.
pub(crate) struct Profiles {
    text: String,
    file: PathBuf,
    /// Whether the Account's connection gives credentials or a role.
    has_own: bool,
    ambient: Origin,
}

static_assertions::assert_not_impl_any!(Profiles: std::fmt::Debug);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads the field `name` of an Account's connection from the environment. `prefix` says which
/// Account.
fn of_connection(prefix: &str, name: &str) -> Option<String> {
    std::env::var(format!("{prefix}{name}")).ok()
}

/// Returns the settings of a credentials file's `[default]` section or, if it has none, of its
/// first section.
fn keys_in(file: &str) -> String {
    let section = file
        .split_once("[default]")
        .or_else(|| {
            file.split_once(']')
                .filter(|(before, _)| before.contains('['))
        })
        .map_or(file, |(_, rest)| rest);
    Vec::from_iter(
        section
            .lines()
            .map(str::trim)
            .take_while(|line| !line.starts_with('[')),
    )
    .join("\n")
}

/// Returns the text of a chain of profiles that starts from `origin` and assumes each of `roles` in
/// turn. The last profile is called `name`.
fn sections(name: &str, origin: &Origin, roles: &[String]) -> String {
    let title = |step: usize| {
        if step == roles.len() {
            name.to_owned()
        } else {
            format!("{name}-{step}")
        }
    };
    let mut text = match origin {
        Origin::Profile(settings) => format!("[{}]\n{settings}\n", title(0)),
        Origin::Source(_) => String::new(),
    };
    for (step, role) in roles.iter().enumerate() {
        let source = match origin {
            Origin::Source(setting) if step == 0 => setting.clone(),
            _ => format!("source_profile = {}", title(step)),
        };
        text += &format!(
            "[{}]\nrole_arn = {}\n{source}\n",
            title(step + 1),
            one_line(role)
        );
    }
    text
}

/// Returns the text of an Account's profiles, which start from its own keys or else from
/// `inherited`. Empty if it has no keys and no role.
fn account_sections(
    name: &str,
    prefix: &str,
    inherited: &Origin,
    last_role: Option<&str>,
) -> String {
    let roles = Vec::from_iter(
        of_connection(prefix, ROLE_ARN)
            .into_iter()
            .chain(last_role.map(str::to_owned)),
    );
    let key_pair = || {
        let [id, secret] =
            [ACCESS_KEY_ID, SECRET_ACCESS_KEY].map(|name| of_connection(prefix, name));
        Some(format!(
            "aws_access_key_id = {}\naws_secret_access_key = {}",
            one_line(&id?),
            one_line(&secret?)
        ))
    };
    match of_connection(prefix, CREDENTIALS)
        .map(|file| keys_in(&file))
        .or_else(key_pair)
    {
        Some(keys) => sections(name, &Origin::Profile(keys), &roles),
        None if roles.is_empty() => String::new(),
        None => sections(name, inherited, &roles),
    }
}

impl Profiles {
    /// Writes the credentials file into `dir`. `other_role` is the last role that the second
    /// Account's profile assumes.
    pub(crate) fn write(dir: &Path, other_role: Option<&str>) -> std::io::Result<Self> {
        let ambient = ambient::origin(variable);
        let own = account_sections(OWN_PROFILE, OWN, &ambient, None);
        let inherited = if own.is_empty() {
            ambient.clone()
        } else {
            Origin::Source(format!("source_profile = {OWN_PROFILE}"))
        };
        let profiles = Self {
            has_own: !own.is_empty(),
            text: own + &account_sections(OTHER_PROFILE, OTHER, &inherited, other_role),
            ambient,
            file: dir.join("aws-credentials"),
        };
        files::open_private(&profiles.file)?.write_all(profiles.text.as_bytes())?;
        Ok(profiles)
    }

    pub(crate) fn has_other(&self) -> bool {
        self.text.contains(&format!("[{OTHER_PROFILE}]"))
    }

    /// Returns the environment variables for Terraform. An empty value means that the variable is
    /// to be removed.
    pub(crate) fn variables(&self) -> Vec<(&'static str, std::ffi::OsString)> {
        let file = (!self.text.is_empty())
            .then(|| ("AWS_SHARED_CREDENTIALS_FILE", self.file.clone().into()));
        // The AWS provider ignores `AWS_ENDPOINT_URL` when it assumes a profile's role, so set the
        // STS endpoint too.
        let sts = std::env::var_os("AWS_ENDPOINT_URL_STS")
            .or_else(|| std::env::var_os("AWS_ENDPOINT_URL"));
        file.into_iter()
            .chain(sts.map(|url| ("AWS_ENDPOINT_URL_STS", url)))
            .chain(self.has_own.then(|| ("AWS_PROFILE", OWN_PROFILE.into())))
            .chain(
                OUTRANKING_VARIABLES
                    .into_iter()
                    .filter(|_| self.has_own)
                    .map(|name| (name, "".into())),
            )
            .collect()
    }

    /// Returns a client for the resource's Account or, with `of_other`, for the second Account.
    /// `None` if the run was given no credentials.
    pub(crate) async fn client(&self, of_other: bool) -> Option<Aws> {
        let version = BehaviorVersion::v2026_12_14();
        let region = Region::new(variable("AWS_REGION").unwrap_or_else(|| "us-east-1".to_owned()));
        let profile = match &self.ambient {
            _ if of_other => Some((OTHER_PROFILE, self.text.clone())),
            _ if self.has_own => Some((OWN_PROFILE, self.text.clone())),
            // Terraform takes these variables before any profile that the run's environment names.
            Origin::Profile(_) => Some((OWN_PROFILE, sections(OWN_PROFILE, &self.ambient, &[]))),
            Origin::Source(_) => None,
        };
        let mut loader = aws_config::defaults(version).region(region.clone());
        if let Some((name, text)) = profile {
            let settings = ProviderConfig::default()
                .with_region(Some(region))
                .with_behavior_version(Some(version));
            let files = EnvConfigFiles::builder()
                .with_contents(EnvConfigFileKind::Credentials, text)
                .build();
            let provider = ProfileFileCredentialsProvider::builder().configure(&settings);
            loader = loader
                .credentials_provider(provider.profile_files(files).profile_name(name).build());
        } else if !SIGNS_OF_CREDENTIALS
            .iter()
            .any(|name| variable(name).is_some())
        {
            return None;
        }
        Some(Aws {
            config: loader.load().await,
            http: reqwest::Client::builder().build().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_are_assumed_in_turn_from_the_accounts_keys() {
        let keys = Origin::Profile(keys_in("[old]\na = 0\n[default]\na = 1\n[later]\na = 2"));
        let text = sections("p", &keys, &["one".into(), "two".into()]);
        assert_eq!(
            text,
            "[p-0]\n\na = 1\n[p-1]\nrole_arn = one\nsource_profile = p-0\n[p]\nrole_arn = two\nsource_profile = p-1\n"
        );
    }

    #[test]
    fn a_role_alone_is_assumed_with_the_identity_that_terraform_would_have_had() {
        let chain = |variables: &[(&str, &str)]| {
            let find = |name: &str| {
                variables
                    .iter()
                    .find(|(own, _)| *own == name)
                    .map(|(_, value)| (*value).to_owned())
            };
            sections("p", &ambient::origin(find), &["target".into()])
        };
        let pod = [
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "/token"),
            ("AWS_ROLE_ARN", "pod"),
        ];
        assert_eq!(
            chain(&pod),
            "[p-0]\nweb_identity_token_file = /token\nrole_arn = pod\n[p]\nrole_arn = target\nsource_profile = p-0\n"
        );
        assert_eq!(
            chain(&[
                pod[0],
                pod[1],
                ("AWS_ACCESS_KEY_ID", "id"),
                ("AWS_SECRET_ACCESS_KEY", "key\n")
            ]),
            "[p-0]\naws_access_key_id = id\naws_secret_access_key = key\n[p]\nrole_arn = target\nsource_profile = p-0\n"
        );
        assert_eq!(
            chain(&[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/task")]),
            "[p]\nrole_arn = target\ncredential_source = EcsContainer\n"
        );
        assert_eq!(
            chain(&[]),
            "[p]\nrole_arn = target\ncredential_source = Ec2InstanceMetadata\n"
        );
    }
}
