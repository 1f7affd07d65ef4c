//! Runs an `image:` module as a Kubernetes Job.
//!
//! The Job's name is a function of the path, so the API server admits only one Job for a resource.
//! The Job is created suspended, its uid is committed to the record, and only the Job with that uid
//! is unsuspended. So a Job that a late worker creates never runs.

mod collect;
mod dry;
mod follow;
mod frame;
mod live;
mod manifest;
mod namespace;
mod outputs_secret;
mod start;
mod status;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kube::api::PropagationPolicy;
use kube::{Client, ResourceExt};
use tokio::sync::mpsc;
use trimtab_backends::Backends;
use trimtab_backends::store::records;
use trimtab_cluster::{self as cluster, Connection, annotation};
use trimtab_schemas::job::outputs_secret_name;
use trimtab_schemas::{
    JobPlace, Module, Outputs, Place, Record, Run, StatePath, Timestamp, canonical,
};
use trimtab_sdk::{Failed, Registry};

use self::frame::RUN_ID;
pub(crate) use self::frame::{Frame, Launch, step_job_name};
pub(crate) use self::namespace::Namespace;
pub use self::outputs_secret::{WRITE_OUTPUTS_ARGUMENT, write_outputs};
use super::runner::{LiveOutput, Progress, Runner};
use crate::error::{Result, WorkerError};
use crate::process_limiter::ProcessPermit;

#[derive(Clone, Debug)]
pub struct JobsSettings {
    /// The kubeconfig context to use. `None` means the cluster that this process runs in.
    pub context: Option<String>,
    pub namespace: String,
    /// trimtab's own image, which runs the container that returns a native module's outputs.
    pub outputs_image: String,
}

pub(crate) struct JobRunner {
    settings: JobsSettings,
    start_timeout: Duration,
    client: Client,
    backends: Backends,
    registry: Arc<Registry>,
}

/// A run and its Job, with all that is needed to start, follow or remove that Job.
pub(crate) struct JobRun<'a> {
    pub(crate) backends: &'a Backends,
    pub(crate) namespace: Namespace,
    pub(crate) start_timeout: Duration,
    pub(crate) record: &'a Record,
    pub(crate) run: &'a Run,
    pub(crate) deadline: Timestamp,
    pub(crate) place: &'a JobPlace,
    /// Whether the Job runs a module. If not, it belongs to a step of a built-in type, and has no
    /// outputs.
    pub(crate) is_module: bool,
}

impl JobRun<'_> {
    fn is_overdue(&self) -> bool {
        self.backends.clock.now() >= self.deadline
    }

    fn timeout(&self) -> Duration {
        if self.is_module {
            self.run.timeout()
        } else {
            self.record.desired.declared.policy.timeout.duration()
        }
    }

    /// Deletes the Job. Call it only once the Job's result is committed.
    pub(crate) async fn remove_job(&self) -> Result<()> {
        remove_job(&self.namespace, self.run, self.place).await
    }

    fn moved(&self, place: JobPlace) -> Progress {
        Progress::Moved(Place::Job(place))
    }
}

/// Returns a unique name that is a valid DNS label.
fn random_name(job: &str, purpose: &str, clock: &dyn trimtab_backends::Clock) -> String {
    let random = canonical::sha256_hex(clock.fresh_id().to_string().as_bytes());
    format!("{job:.36}-{purpose}-{random:.20}")
}

impl JobRunner {
    pub(crate) async fn connect(settings: Option<&JobsSettings>) -> Result<Option<Client>> {
        let Some(settings) = settings else {
            return Ok(None);
        };
        Ok(Some(
            Connection::of_context(settings.context.clone())
                .client()
                .await?,
        ))
    }

    pub(crate) fn if_set(
        place: Option<(JobsSettings, Client)>,
        start_timeout: Duration,
        backends: &Backends,
        registry: Arc<Registry>,
    ) -> Option<Self> {
        place.map(|(settings, client)| Self {
            settings,
            start_timeout,
            client,
            backends: backends.clone(),
            registry,
        })
    }

    /// Returns the namespace in which the run at `place` began, or else the configured one.
    fn namespace(&self, place: Option<&JobPlace>) -> Namespace {
        Namespace::new(
            &self.client,
            place
                .and_then(|place| place.namespace.as_ref())
                .unwrap_or(&self.settings.namespace),
        )
    }

    pub(crate) async fn announce_ends(&self, ended: mpsc::Sender<StatePath>) {
        watch::announce_ends(self.namespace(None).jobs, ended).await;
    }

    /// Reads the outputs that a Job left under qontract-reconcile, which had not yet delivered
    /// them.
    pub(crate) async fn outputs_left_for(&self, path: &StatePath) -> Result<Outputs, Failed> {
        let name = outputs_secret_name(path);
        let missing = || {
            Failed::new(format!(
                "the outputs Secret {name} is missing; `trimtab request {path}` runs its module again"
            ))
        };
        outputs_secret::decode(
            &self
                .namespace(None)
                .secret(&name)
                .await?
                .ok_or_else(missing)?,
        )
        .map_err(Failed::new)
    }
}

/// Deletes the outputs Secret that an earlier run left.
///
/// All runs of a path use the same Secret name, so the order matters: the Secret is read first and
/// the record second. If the record then has no run that could have a Pod, the Secret belongs to a
/// run that has ended. It is deleted by uid, so a later run's Secret is safe.
async fn remove_old_outputs(
    namespace: &Namespace,
    backends: &Backends,
    path: &StatePath,
) -> Result<()> {
    let Some(secret) = namespace.secret(&outputs_secret_name(path)).await? else {
        return Ok(());
    };
    let run = records::get(&*backends.store, path)
        .await?
        .and_then(|record| record.run);
    if !run.is_some_and(
        |run| matches!(run.place, Place::Job(place) if place.uid.is_some() || place.is_adopted()),
    ) {
        cluster::delete(&namespace.secrets, &secret, PropagationPolicy::Background).await?;
    }
    Ok(())
}

async fn remove_job(namespace: &Namespace, run: &Run, place: &JobPlace) -> Result<()> {
    let job = namespace.job(&place.name).await?;
    if let Some(job) = job.filter(|job| {
        job.uid() == place.uid || annotation(job, RUN_ID) == Some(&run.id.to_string())
    }) {
        cluster::delete(&namespace.jobs, &job, PropagationPolicy::Background).await?;
    }
    Ok(())
}

#[async_trait]
impl Runner for JobRunner {
    fn place(&self, path: &StatePath, module: &Module) -> Result<Place> {
        let namespace = Some(self.settings.namespace.clone());
        Ok(Place::Job(JobPlace {
            name: trimtab_schemas::job::job_name(path, module),
            namespace,
            ..JobPlace::default()
        }))
    }

    async fn advance(
        &self,
        record: &Record,
        run: &Run,
        _: Option<ProcessPermit>,
    ) -> Result<Progress> {
        let Place::Job(place) = &run.place else {
            return Err(WorkerError::OutOfSight(run.place.to_string()));
        };
        let (backends, namespace, start_timeout) = (
            &self.backends,
            self.namespace(Some(place)),
            self.start_timeout,
        );
        let job_run = JobRun {
            backends,
            namespace,
            start_timeout,
            record,
            run,
            deadline: run.deadline,
            place,
            is_module: true,
        };
        let launch = async {
            let invocation =
                crate::inputs::invocation(backends, &self.registry, record, run).await?;
            Ok(invocation.map(|invocation| {
                manifest::launch(
                    invocation,
                    &record.path,
                    &place.name,
                    &self.settings.outputs_image,
                )
            }))
        };
        match &place.uid {
            Some(uid) => job_run.follow(uid).await,
            None if place.is_adopted() => job_run.take_over().await,
            None => job_run.prepare(launch).await,
        }
    }

    async fn attend(&self, _: &Record, run: &Run) -> Result<Option<Box<dyn LiveOutput>>> {
        let Place::Job(place @ JobPlace { uid: Some(uid), .. }) = &run.place else {
            return Ok(None);
        };
        let output = live::JobOutput::open(self.namespace(Some(place)), &place.name, uid).await?;
        Ok(output.map(|output| Box::new(output) as _))
    }

    async fn clean_up(&self, Record { path, .. }: &Record, run: &Run) -> Result<()> {
        let Place::Job(place) = &run.place else {
            return Ok(());
        };
        let namespace = self.namespace(Some(place));
        remove_job(&namespace, run, place).await?;
        remove_old_outputs(&namespace, &self.backends, path).await
    }
}
