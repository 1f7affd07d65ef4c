//! The built-in types. Each runs inside a worker, in short steps that are safe to repeat.

mod certificate;
mod gardener;
mod manifests;
mod ocm;
mod ownership;
mod secret;
mod step;

use async_trait::async_trait;
use trimtab_schemas::objects::DeclaredObjects;
use trimtab_schemas::{BuiltinType, StatePath};

pub use self::ocm::{OcmSettings, RoleJobs};
pub(crate) use self::step::{Deletion, Done, Failed, JobOrder, Next, Outcome, Step};
use crate::cluster::Clusters;

const MOST_REDIRECTS: usize = 10;

static HANDLERS: &[&dyn Handler] = &[
    &secret::SecretHandler,
    &ocm::UpgradeHandler,
    &ocm::PoolsHandler,
    &manifests::ManifestsHandler,
    &certificate::CertificateHandler,
    &gardener::InPlaceHandler,
    #[cfg(test)]
    &crate::simulation::StepsHandler,
];

/// For the producer, which checks declarations with them.
pub fn builtin_types() -> Vec<&'static dyn BuiltinType> {
    HANDLERS
        .iter()
        .map(|handler| *handler as &dyn BuiltinType)
        .chain([&crate::terraform::TgwAttachment as _])
        .collect()
}

pub(crate) fn of(path: &StatePath) -> Option<&'static dyn Handler> {
    HANDLERS.iter().copied().find(|handler| handler.module_type() == path.module_type().as_str())
}

#[derive(Clone, Debug, Default)]
pub struct HandlerSettings {
    /// How long a Pod may take to be scheduled, pull its image and start.
    pub job_start_timeout: std::time::Duration,
    pub ocm: OcmSettings,
}

/// What one worker's steps share.
#[derive(Default)]
pub(crate) struct Services {
    pub(crate) settings: HandlerSettings,
    pub(crate) clusters: Clusters,
    pub(crate) newly_watched: tokio::sync::Notify,
    /// For dry runs: the list that an apply of their source would store.
    planned_objects: Option<DeclaredObjects>,
    rewatched: std::sync::Mutex<std::collections::HashSet<StatePath>>,
    ocm_tokens: ocm::Tokens,
    http: std::sync::OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Services {
    pub(crate) fn new(settings: HandlerSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(crate) fn for_dry_runs(settings: HandlerSettings, planned_objects: DeclaredObjects) -> Self {
        Self { planned_objects: Some(planned_objects), ..Self::new(settings) }
    }

    /// Has this worker begin its watch of `path` afresh.
    pub(crate) fn rewatch(&self, path: &StatePath) {
        self.rewatched.lock().unwrap_or_else(std::sync::PoisonError::into_inner).insert(path.clone());
        self.newly_watched.notify_one();
    }

    pub(crate) fn take_rewatched(&self) -> std::collections::HashSet<StatePath> {
        std::mem::take(&mut self.rewatched.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }

    /// It follows redirects only within a server, since another must not get its credentials.
    fn http(&self) -> Result<&reqwest::Client, Failed> {
        let policy = reqwest::redirect::Policy::custom(|next| {
            let is_same_server = next.previous().iter().all(|url| url.origin() == next.url().origin());
            if is_same_server && next.previous().len() <= MOST_REDIRECTS {
                next.follow()
            } else {
                next.stop()
            }
        });
        Ok(self.http.get_or_init(|| reqwest::Client::builder().redirect(policy).build()).as_ref()?)
    }
}

#[async_trait]
pub(crate) trait Handler: BuiltinType {
    /// A dry run has one step, which logs all that a real run would do.
    async fn step(&self, step: &mut Step<'_>) -> Result<Outcome, Failed>;

    /// The last step of a run whose declaration has changed. `successor` is the new spec, with its references
    /// unresolved, or null if the resource is to be deleted.
    async fn withdraw(&self, _step: &mut Step<'_>, _successor: &serde_json::Value) -> Result<(), Failed> {
        Ok(())
    }

    /// Whether workers are to call [`news`](Self::news) between its runs.
    fn watches(&self) -> bool {
        false
    }

    /// An id for the present state of what it watches, if that calls for a run and is not the one `answered`.
    /// Otherwise it returns when there may be news.
    async fn news(&self, _step: &Step<'_>, _answered: &str) -> Result<Option<String>, Failed> {
        Ok(None)
    }
}

fn check_url(field: &str, url: &str) -> Result<(), Vec<trimtab_schemas::Fault>> {
    match reqwest::Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err(vec![trimtab_schemas::Fault::at(&[field], format!("{field}: expected an https:// URL"))]),
    }
}
