//! Reads the log of a running Job's Pod, while someone follows it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::AsyncReadExt;
use kube::ResourceExt;
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use trimtab_backends::store::live::Piece;
use trimtab_cluster::call;
use trimtab_sdk::mask::{self, LiveMasker, Printed};

use super::frame::MODULE_CONTAINER;
use super::{Namespace, collect};
use crate::error::Result;
use crate::runners::LiveOutput;

/// How long a new stream is given to bring what the Pod has printed already.
const CATCHING_UP: Duration = Duration::from_millis(300);

pub(super) struct JobOutput {
    namespace: Namespace,
    uid: String,
    /// `None` if the Job's secrets are not known.
    masker: Option<LiveMasker>,
    printed: Arc<Mutex<Printed>>,
    stream: Option<AbortOnDropHandle<()>>,
}

impl JobOutput {
    /// Returns `None` if the Job is gone.
    pub(super) async fn open(namespace: Namespace, name: &str, uid: &str) -> Result<Option<Self>> {
        let Some(job) = namespace
            .job(name)
            .await?
            .filter(|job| job.uid().as_deref() == Some(uid))
        else {
            return Ok(None);
        };
        let masks = collect::stored_masks(&namespace, &job).await?;
        Ok(Some(Self {
            namespace,
            uid: uid.to_owned(),
            masker: masks.map(|(inputs, former)| LiveMasker::new(&[inputs, former].concat())),
            printed: Arc::default(),
            stream: None,
        }))
    }

    /// Streams the log from its start, so that every worker counts its bytes alike. Does nothing if
    /// the module's container has not started.
    async fn connect(&mut self) -> Result<()> {
        let pods = self.namespace.pods_of(&self.uid).await?;
        let Some(name) = collect::deciding_pod(&pods).map(ResourceExt::name_any) else {
            return Ok(());
        };
        let params = LogParams {
            container: Some(MODULE_CONTAINER.to_owned()),
            follow: true,
            ..LogParams::default()
        };
        let mut log = match call(
            "read its log",
            self.namespace.pods.log_stream(&name, &params),
        )
        .await
        {
            Err(error) if error.has_code(&[400, 404]) => return Ok(()),
            log => Box::pin(log?),
        };
        self.printed = Arc::default();
        let printed = self.printed.clone();
        self.stream = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut chunk = vec![0; 16 * 1024];
            while let Ok(length @ 1..) = log.read(&mut chunk).await {
                printed.lock().add(&chunk[..length]);
            }
        })));
        tokio::time::sleep(CATCHING_UP).await;
        Ok(())
    }
}

#[async_trait]
impl LiveOutput for JobOutput {
    async fn since(&mut self, from: u64) -> Result<Option<Piece>> {
        if self.masker.is_some()
            && self
                .stream
                .as_ref()
                .is_none_or(AbortOnDropHandle::is_finished)
        {
            self.connect().await?;
        }
        Ok(Some(match &self.masker {
            Some(masker) => masker.since(&self.printed.lock(), from),
            None => Piece {
                text: if from == 0 {
                    format!("{}\n", mask::UNMASKABLE)
                } else {
                    String::new()
                },
                end: 1,
            },
        }))
    }
}
