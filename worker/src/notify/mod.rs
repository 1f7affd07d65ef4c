//! Tells the receivers of `--notify` what needs a person.
//!
//! A notice is stored in the commit that it tells of, so a crash loses none. A task for each receiver
//! gathers the notices and posts them, so a dead receiver delays no run and no other receiver. All
//! workers have such a task, and take turns by compare-and-swap. `message` writes what is posted.

mod message;

use std::sync::OnceLock;
use std::time::Duration;

use futures::future::join_all;
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use tokio::sync::Notify;
use tracing::{error, warn};
use trimtab_backends::store::notices::{self, Waiting};
use trimtab_backends::store::{Conflicts, Write, WriteOutcome};
use trimtab_backends::{Backends, Clock, Result, reply};
use trimtab_engine::Commit;
use trimtab_engine::notices::{self as engine, Posted};
use trimtab_schemas::notice::{Batch, Mailbag};
use trimtab_schemas::{Record, Timestamp};

pub use self::message::{Receiver, SigningKey};

/// Each notice is written once for each receiver, in a transaction of bounded size.
pub const MOST_RECEIVERS: usize = 8;
/// How often a worker looks for what another left unsent.
const LOOK_INTERVAL: Duration = Duration::from_secs(15);
/// The pause after a commit's notices, in which more may come.
const BREATH: Duration = Duration::from_millis(200);
const POST_TIME: Duration = Duration::from_secs(10);
/// The statuses that refuse one message, and say nothing against the next.
const REFUSALS: [StatusCode; 3] = [
    StatusCode::BAD_REQUEST,
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::UNPROCESSABLE_ENTITY,
];

#[derive(Default)]
pub struct NotifySettings {
    pub receivers: Vec<Receiver>,
    pub key: Option<SigningKey>,
    /// The address of the page, with a final slash.
    pub page: String,
}

pub(crate) struct Notifier {
    settings: NotifySettings,
    /// One for each receiver.
    wake_ups: Vec<Notify>,
    client: OnceLock<reqwest::Result<Client>>,
}

impl Notifier {
    pub(crate) fn new(settings: NotifySettings) -> Self {
        Self {
            wake_ups: settings.receivers.iter().map(|_| Notify::new()).collect(),
            settings,
            client: OnceLock::new(),
        }
    }

    /// Returns the writes that store the notices of `commit`, which replaces `old`.
    pub(crate) fn writes_for(
        &self,
        old: &Record,
        commit: &Commit,
        clock: &dyn Clock,
    ) -> Vec<Write> {
        if self.settings.receivers.is_empty() {
            return Vec::new();
        }
        let news = engine::of_commit(old, commit, clock.now(), || clock.fresh_id());
        let receivers = self.settings.receivers.iter();
        receivers
            .flat_map(|receiver| news.iter().map(|notice| notices::add(&receiver.id, notice)))
            .collect()
    }

    pub(crate) fn wake(&self) {
        self.wake_ups.iter().for_each(Notify::notify_one);
    }

    /// Sends each message when it is due. Never returns, unless there is no receiver.
    pub(crate) async fn keep_sending(&self, backends: &Backends) {
        let serve = async |(receiver, wake_up): (&Receiver, &Notify)| loop {
            let next = self
                .send_due(backends, receiver, false)
                .await
                .inspect_err(|error| warn!("{error}"));
            let wait = next.ok().flatten().map_or(LOOK_INTERVAL, |at| {
                at.since(backends.clock.now()).min(LOOK_INTERVAL)
            });
            let _ = tokio::time::timeout(wait, wake_up.notified()).await;
            tokio::time::sleep(BREATH).await;
        };
        join_all(
            self.settings
                .receivers
                .iter()
                .zip(&self.wake_ups)
                .map(serve),
        )
        .await;
    }

    /// Sends all that has been gathered, due or not, since there may be no other worker.
    pub(crate) async fn send_all(&self, backends: &Backends) {
        let sends = self
            .settings
            .receivers
            .iter()
            .map(|receiver| self.send_due(backends, receiver, true));
        join_all(sends)
            .await
            .into_iter()
            .filter_map(Result::err)
            .for_each(|error| warn!("{error}"));
    }

    /// Returns when the next message is due, if there is one.
    async fn send_due(
        &self,
        backends: &Backends,
        receiver: &Receiver,
        is_last: bool,
    ) -> Result<Option<Timestamp>> {
        let clock = &*backends.clock;
        loop {
            let due_by = clock.now()
                + if is_last {
                    Duration::from_secs(86_400)
                } else {
                    Duration::ZERO
                };
            let (bag, batch) = change(backends, receiver, |bag| {
                engine::claim(bag, clock.now(), due_by)
            })
            .await?;
            let Some(batch) = batch else {
                return Ok(engine::next_due(&bag));
            };
            let posted = self.post(backends, receiver, &batch).await;
            let (_, is_dropped) = change(backends, receiver, |bag| {
                engine::settle(bag, batch.first.id, posted, clock.now())
            })
            .await?;
            if is_dropped {
                error!(
                    "{} keeps refusing a message about {}, so that is dropped",
                    receiver.host, batch.first.path
                );
            }
        }
    }

    async fn post(&self, backends: &Backends, receiver: &Receiver, batch: &Batch) -> Posted {
        // A redirect would turn the POST into a GET, whose success would deliver nothing.
        let client = self.client.get_or_init(|| {
            Client::builder()
                .redirect(Policy::none())
                .timeout(POST_TIME)
                .build()
        });
        let answer = match client {
            Ok(client) => {
                let sent = receiver
                    .request(client, batch, &self.settings, backends.clock.now())
                    .send()
                    .await;
                // The address may be a credential, as Slack's is.
                sent.map(|reply| reply.status())
                    .map_err(|error| reply::explain(&error.without_url()))
            }
            Err(error) => Err(reply::explain(error)),
        };
        let (posted, cause) = match answer {
            Ok(status) if status.is_success() => return Posted::Taken,
            Ok(status) if REFUSALS.contains(&status) => {
                (Posted::Refused, format!("it answers {status}"))
            }
            Ok(status) => (Posted::Failed, format!("it answers {status}")),
            Err(cause) => (Posted::Failed, cause),
        };
        warn!(
            "cannot notify {}: {cause}; it will be tried again",
            receiver.host
        );
        posted
    }
}

/// Gathers every waiting notice into the receiver's mailbag, applies `edit`, and stores the result.
async fn change<T>(
    backends: &Backends,
    receiver: &Receiver,
    edit: impl Fn(&mut Mailbag) -> T,
) -> Result<(Mailbag, T)> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut conflicts = Conflicts::new(store, clock, "the notices");
    loop {
        let read: Waiting = notices::get(store, &receiver.id).await?;
        let mut bag = read.bag.clone();
        read.notices
            .iter()
            .for_each(|notice| engine::gather(&mut bag, notice.clone(), clock.now()));
        let result = (read.notices.len() < notices::PAGE).then(|| edit(&mut bag));
        if bag != read.bag
            && notices::replace(store, &receiver.id, &read, &bag, clock.fresh_id()).await?
                == WriteOutcome::Conflict
        {
            conflicts.wait().await?;
        } else if let Some(result) = result {
            return Ok((bag, result));
        } else {
            conflicts.reset();
        }
    }
}
