//! Finds the AWS identity that a run has without any Account: from its Pod, its host or its
//! environment variables.

/// The variables from which Terraform's AWS SDK takes credentials in preference to `AWS_PROFILE`.
pub(super) const OUTRANKING_VARIABLES: [&str; 8] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_ACCESS_KEY",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SECRET_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
];

/// The credentials from which a chain of assumed roles starts. It has no `Debug`, since it may hold
/// keys.
#[derive(Clone)]
pub(super) enum Origin {
    /// The settings of a profile that has credentials by itself: keys, or a web identity.
    Profile(String),
    /// The setting that tells the chain's first role where its credentials come from.
    Source(String),
}

static_assertions::assert_not_impl_any!(Origin: std::fmt::Debug);

/// Finds the run's own credentials, searching in the same order as Terraform's AWS SDK. `variable`
/// returns a variable's value, or `None` if it is unset or empty.
pub(super) fn origin(variable: impl Fn(&str) -> Option<String>) -> Origin {
    let any = |names: &[&str]| names.iter().find_map(|name| variable(name));
    let profile = |settings: [(&str, Option<String>); 3]| {
        let line =
            |(name, value): (&str, Option<String>)| Some(format!("{name} = {}", one_line(&value?)));
        Origin::Profile(Vec::from_iter(settings.into_iter().filter_map(line)).join("\n"))
    };
    let keys = any(&["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"])
        .zip(any(&["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"]));
    if let Some((id, secret)) = keys {
        profile([
            ("aws_access_key_id", Some(id)),
            ("aws_secret_access_key", Some(secret)),
            ("aws_session_token", variable("AWS_SESSION_TOKEN")),
        ])
    } else if let Some(file) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
        profile([
            ("web_identity_token_file", Some(file)),
            ("role_arn", variable("AWS_ROLE_ARN")),
            ("role_session_name", variable("AWS_ROLE_SESSION_NAME")),
        ])
    } else if any(&[
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    ])
    .is_some()
    {
        Origin::Source("credential_source = EcsContainer".to_owned())
    } else {
        Origin::Source("credential_source = Ec2InstanceMetadata".to_owned())
    }
}

/// Removes the line breaks from `value`. In a profile, a line break would start another setting.
pub(super) fn one_line(value: &str) -> String {
    value.replace(['\n', '\r'], "")
}
