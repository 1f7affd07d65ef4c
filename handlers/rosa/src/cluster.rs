//! A cluster as OCM describes it.

use serde::Deserialize;
use serde_json::Value;
use trimtab_sdk::Failed;

use super::client::Ocm;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Cluster {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) state: Option<String>,
    pub(super) version: VersionLink,
    /// The update channel, such as `stable-4.20`. A cluster that has one is offered only that
    /// minor's versions.
    channel: Option<String>,
    product: Value,
    hypershift: Value,
    region: Value,
    aws: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct VersionLink {
    id: String,
    raw_id: Option<String>,
    pub(super) channel_group: Option<String>,
    pub(super) available_upgrades: Option<Vec<String>>,
    pub(super) available_channels: Option<Vec<String>>,
}

impl VersionLink {
    /// Returns the version as a number. OCM may give no `raw_id`, but only an id such as
    /// `openshift-v4.19.7-candidate`.
    pub(super) fn parsed(&self) -> Result<semver::Version, Failed> {
        let id = self.id.trim_start_matches("openshift-v");
        let of_id = ["-candidate", "-fast", "-nightly", "-eus"]
            .iter()
            .find_map(|group| id.strip_suffix(group))
            .unwrap_or(id);
        let text = self.raw_id.as_deref().unwrap_or(of_id);
        text.parse()
            .map_err(|_| Failed::new(format!("OCM reports `{text}`, which is not a version")))
    }
}

impl Cluster {
    /// Finds the cluster named `name`. The name is a segment of a state path, so it holds no quote
    /// that could break the search.
    pub(super) async fn find(ocm: &Ocm<'_>, name: &str) -> Result<Option<Self>, Failed> {
        let organisation = ocm
            .connection
            .organization_id
            .as_ref()
            .map(|id| format!(" and organization.id = '{id}'"));
        let query = [
            (
                "search",
                &*format!("name = '{name}'{}", organisation.unwrap_or_default()),
            ),
            ("order", "creation_timestamp"),
        ];
        let mut found: Vec<Self> = ocm.list(&["clusters"], &query).await?;
        found.retain(|cluster| cluster.name == name);
        if found.len() > 1 {
            return Err(Failed::refused(format!(
                "these credentials see {} clusters named `{name}`",
                found.len()
            )));
        }
        Ok(found.pop())
    }

    pub(super) async fn require(ocm: &Ocm<'_>, name: &str) -> Result<Self, Failed> {
        Self::find(ocm, name)
            .await?
            .ok_or_else(|| Failed::refused(format!("unknown cluster: OCM has none named `{name}`")))
    }

    /// Returns the channel group, such as `stable` or `fast`.
    pub(super) fn channel_group(&self) -> &str {
        let of_channel = self
            .channel
            .as_ref()
            .and_then(|channel| Some(channel.rsplit_once('-')?.0));
        of_channel
            .or(self.version.channel_group.as_deref())
            .unwrap_or("stable")
    }

    /// Returns the channel to which the cluster must switch to be offered `target`, if its present
    /// channel is for an earlier minor.
    pub(super) fn channel_for(&self, target: &semver::Version) -> Option<String> {
        let (group, minor) = self.channel.as_ref()?.rsplit_once('-')?;
        let present: semver::Version = format!("{minor}.0").parse().ok()?;
        ((present.major, present.minor) < (target.major, target.minor))
            .then(|| format!("{group}-{}.{}", target.major, target.minor))
    }

    pub(super) async fn switch_channel(&self, ocm: &Ocm<'_>, channel: &str) -> Result<(), Failed> {
        let body = serde_json::json!({"channel": channel});
        Ok(ocm
            .write(reqwest::Method::PATCH, &["clusters", &self.id], &body)
            .await?)
    }

    pub(super) fn product(&self) -> &str {
        self.product["id"].as_str().unwrap_or_default()
    }

    pub(super) fn is_hosted(&self) -> bool {
        self.hypershift["enabled"] == true
    }

    pub(super) fn has_sts(&self) -> bool {
        self.aws["sts"]["enabled"] == true
    }

    pub(super) fn region(&self) -> &str {
        self.region["id"].as_str().unwrap_or_default()
    }

    /// Returns the AWS partition and account id of the cluster's IAM roles.
    pub(super) fn aws_account(&self) -> Option<(&str, &str)> {
        let sts = &self.aws["sts"];
        let of_instances = sts["instance_iam_roles"]
            .as_object()
            .into_iter()
            .flat_map(|roles| roles.values());
        let arn = [&sts["role_arn"], &sts["support_role_arn"]]
            .into_iter()
            .chain(of_instances)
            .filter_map(Value::as_str)
            .find(|arn| !arn.is_empty())?;
        let is_plain = |text: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        match arn.split(':').collect::<Vec<_>>()[..] {
            ["arn", partition, _, _, account, ..] if is_plain(partition) && is_plain(account) => {
                Some((partition, account))
            }
            _ => None,
        }
    }

    pub(super) fn role_prefix(&self) -> Option<&str> {
        self.aws["sts"]["role_arn"]
            .as_str()?
            .rsplit('/')
            .next()?
            .strip_suffix("-Installer-Role")
    }
}
