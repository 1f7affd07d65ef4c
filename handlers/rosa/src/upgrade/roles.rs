//! The `rosa` commands that upgrade a classic STS cluster's IAM roles, and the Jobs that run them.

use semver::Version;
use serde_json::{Value, json};
use trimtab_cluster::pod::literal;
use trimtab_cluster::security;
use trimtab_sdk::{Failed, JobOrder, StepContext};

use super::gates::minor_of;
use super::spec::RoleUpgrade;
use crate::cluster::Cluster;
use crate::connection::{OcmSettings, RoleJobs};

const DEFAULT_IMAGE: &str = "registry.ci.openshift.org/ci/rosa-aws-cli:latest";
const DEFAULT_URL: &str = "https://api.openshift.com";
/// The Kubernetes Secret that holds the AWS profile `jump-role`, from which each account's role is
/// assumed.
const JUMP_ROLE_SECRET: &str = "rosa-automation-sts-iam";
const TOKEN: &str = "OCM_TOKEN";
const AWS_CONFIG: &str = "aws-config";

pub(super) struct Command {
    pub(super) purpose: &'static str,
    pub(super) label: &'static str,
    pub(super) arguments: Vec<String>,
}

pub(super) struct Roles {
    pub(super) commands: Vec<Command>,
    /// The name of the lock that the Jobs hold. It is the AWS account and the role prefix, since
    /// clusters that share both share their roles.
    pub(super) lock: String,
    role_arn: String,
    region: String,
    jobs: RoleJobs,
}

impl Roles {
    /// Works out the commands for an upgrade to `target`. Returns `None` if the upgrade needs no
    /// Job.
    pub(super) fn of(
        step: &StepContext<'_>,
        settings: &OcmSettings,
        cluster: &Cluster,
        target: &Version,
        form: RoleUpgrade,
        is_minor: bool,
    ) -> Result<Option<Self>, Failed> {
        let is_split = form == RoleUpgrade::AccountAndOperatorRoles;
        if !cluster.has_sts()
            || cluster.is_hosted()
            || cluster.product() != "rosa"
            || (is_split && !is_minor)
        {
            return Ok(None);
        }
        let own = serde_json::from_value::<Option<RoleJobs>>(
            step.written_connection["role_jobs"].clone(),
        )?;
        let mut jobs = own.or_else(|| settings.role_jobs.clone()).ok_or_else(|| {
            Failed::refused("the cluster's IAM roles must be upgraded first: give its Account `role_jobs`, or start the worker with --job-controller-cluster and the flags that go with it")
        })?;
        jobs.image = jobs.image.or_else(|| settings.rosa_image.clone());
        let (partition, account) = cluster.aws_account().ok_or_else(|| {
            Failed::refused("OCM names no AWS account for the cluster's IAM roles")
        })?;

        let command = |purpose, label, arguments: &[&str]| {
            let arguments = ["upgrade"]
                .iter()
                .chain(arguments)
                .chain(&["-y", "-m=auto"]);
            Command {
                purpose,
                label,
                arguments: arguments.map(|argument| (*argument).to_owned()).collect(),
            }
        };
        let (version, minor, group) = (
            &target.to_string(),
            &minor_of(target),
            cluster.channel_group(),
        );
        let commands = if is_split {
            let prefix = cluster.role_prefix().ok_or_else(|| {
                Failed::refused(
                    "the cluster has no role prefix: its installer role's name does not end in -Installer-Role",
                )
            })?;
            // `operator-roles` demands account roles of the channel group's newest version. That is
            // the default of `account-roles`, so it is given no version.
            vec![
                command(
                    "rosa-account-roles",
                    "upgrading its account roles",
                    &[
                        "account-roles",
                        "--prefix",
                        prefix,
                        "--channel-group",
                        group,
                    ],
                ),
                command(
                    "rosa-operator-roles",
                    "upgrading its operator roles",
                    &[
                        "operator-roles",
                        "--cluster",
                        &cluster.id,
                        "--version",
                        version,
                    ],
                ),
            ]
        } else {
            vec![command(
                "rosa-roles",
                "upgrading its roles",
                &[
                    "roles",
                    "-c",
                    &cluster.name,
                    "--cluster-version",
                    version,
                    "--policy-version",
                    minor,
                    "--channel-group",
                    group,
                ],
            )]
        };
        Ok(Some(Self {
            commands,
            lock: format!("{account}/{:.64}", cluster.role_prefix().unwrap_or("*")),
            role_arn: format!("arn:{partition}:iam::{account}:role/{}", jobs.role),
            region: cluster.region().to_owned(),
            jobs,
        }))
    }

    pub(super) fn job(&self, command: &Command, ocm_url: &str, token: String) -> JobOrder {
        let mut login = vec!["login".to_owned()];
        if ocm_url.trim_end_matches('/') != DEFAULT_URL {
            login.extend(["--env".to_owned(), ocm_url.to_owned()]);
        }
        let profile = format!(
            "[default]\nsource_profile = jump-role\nrole_arn = {}\nrole_session_name = rosa-automation\n",
            self.role_arn
        );
        let (jobs, region, arguments) = (
            self.jobs.clone(),
            self.region.clone(),
            command.arguments.clone(),
        );
        JobOrder {
            label: command.label.to_owned(),
            lock: Some(self.lock.clone()),
            purpose: command.purpose,
            connection: self.jobs.via.clone(),
            namespace: self.jobs.namespace.clone(),
            pod: Box::new(move |input| pod(&jobs, &region, [&login, &arguments], input)),
            input: [(TOKEN.to_owned(), token), (AWS_CONFIG.to_owned(), profile)].into(),
        }
    }
}

/// Builds the Pod that logs in to OCM and runs one `rosa` command. No container runs a shell: the
/// AWS profile is mounted ready-made from the Secret `input`, beside the jump role's credentials.
fn pod(jobs: &RoleJobs, region: &str, [login, upgrade]: [&[String]; 2], input: &str) -> Value {
    let container = |name: &str, arguments: &[String]| {
        json!({
            "name": name,
            "image": jobs.image.as_deref().unwrap_or(DEFAULT_IMAGE),
            "command": ["rosa"],
            "args": Value::from_iter(arguments.iter().map(|argument| literal(argument))),
            "workingDir": "/work",
            "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
            "env": [
                {"name": "HOME", "value": "/work"},
                {"name": "OCM_CONFIG", "value": "/work/ocm.json"},
                {"name": "AWS_REGION", "value": literal(region)},
                {"name": "AWS_CONFIG_FILE", "value": format!("/inputs/{AWS_CONFIG}")},
                {"name": "AWS_SHARED_CREDENTIALS_FILE", "value": "/jump-role/credentials"},
                {"name": TOKEN, "valueFrom": {"secretKeyRef": {"name": input, "key": TOKEN}}},
            ],
            "volumeMounts": [
                {"name": "work", "mountPath": "/work"},
                {"name": "inputs", "mountPath": "/inputs"},
                {"name": "jump-role", "mountPath": "/jump-role"},
                {"name": "identity", "mountPath": "/var/run/secrets/openshift/serviceaccount"},
            ],
        })
    };
    let identity = json!({"serviceAccountToken": {"audience": "openshift", "expirationSeconds": 3600, "path": "token"}});
    let pod = json!({
        "serviceAccountName": jobs.service_account,
        "initContainers": [container("rosa-login", login)],
        "containers": [container("job", upgrade)],
        "volumes": [
            {"name": "work", "emptyDir": {"sizeLimit": "10Mi"}},
            {"name": "inputs", "secret": {"secretName": input, "items": [{"key": AWS_CONFIG, "path": AWS_CONFIG}]}},
            {"name": "jump-role", "secret": {"secretName": JUMP_ROLE_SECRET}},
            {"name": "identity", "projected": {"sources": [identity]}},
        ],
    });
    security::applied(pod, &jobs.security_context)
}
