//! The queue on Amazon SQS, standard or FIFO.

mod batch;
mod consumer;
mod dead_letters;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use tokio::sync::OnceCell;
use trimtab_schemas::{Lane, Message, limits};

use self::batch::Outgoing;
use super::{
    CAUSE_ATTRIBUTE, Consumer, DELIVERY_LIMIT, DeadLetter, DeadLetters, ID_ATTRIBUTE, Queue, Role,
    VISIBILITY,
};
use crate::{BackendError, CallError, Result, aws};

/// The longest that SQS lets a receive wait.
const LONG_POLL: Duration = Duration::from_secs(20);
/// The longest that SQS keeps a message.
const RETENTION_SECONDS: u32 = 14 * 86_400;
const GROUP_ID_BYTES: usize = 128;

pub(crate) struct SqsQueue(Arc<Sqs>);

struct Sqs {
    name: String,
    client: Client,
    queue: String,
    /// The queues' URLs, looked up at first use, in the order of `Role::ALL`.
    urls: [OnceCell<String>; 3],
}

impl SqsQueue {
    pub(crate) async fn open(queue: &str) -> Result<Self> {
        let name = aws::service_name(format!("sqs://{queue}"), "AWS_ENDPOINT_URL_SQS");
        let client = Client::new(&aws::config(&name, LONG_POLL + Duration::from_secs(5)).await?);
        Ok(Self(Arc::new(Sqs {
            name,
            client,
            queue: queue.to_owned(),
            urls: Default::default(),
        })))
    }
}

impl Sqs {
    fn is_fifo(&self) -> bool {
        self.queue.ends_with(".fifo")
    }

    fn failed<E: ProvideErrorMetadata + Error + Send + Sync + 'static>(
        &self,
        action: &str,
    ) -> impl Fn(SdkError<E>) -> BackendError {
        move |error| aws::failure(&self.name, action, error)
    }

    async fn url(&self, role: Role) -> Result<&str> {
        let known = match role {
            Role::Dead => &self.urls[0],
            Role::Lane(Lane::Foreground) => &self.urls[1],
            Role::Lane(Lane::Background) => &self.urls[2],
        };
        let look_up = || async {
            let name = role.queue_name(&self.queue);
            let reply = self.client.get_queue_url().queue_name(&name).send().await;
            reply
                .map(|reply| reply.queue_url.unwrap_or_default())
                .map_err(self.failed(&format!("find queue {name}")))
        };
        known.get_or_try_init(look_up).await.map(String::as_str)
    }

    /// Creates the queue if it is missing, and returns its name. An existing queue is left
    /// unchanged.
    async fn create_if_missing(&self, role: Role) -> Result<String> {
        let name = role.queue_name(&self.queue);
        match self.client.get_queue_url().queue_name(&name).send().await {
            Ok(_) => return Ok(name),
            Err(error) if aws::is_missing(&error) => {}
            Err(error) => return Err(self.failed(&format!("find queue {name}"))(error)),
        }
        let mut create = (self.client.create_queue().queue_name(&name))
            .attributes(
                Attribute::VisibilityTimeout,
                VISIBILITY.as_secs().to_string(),
            )
            .attributes(
                Attribute::MessageRetentionPeriod,
                RETENTION_SECONDS.to_string(),
            );
        if self.is_fifo() {
            create = create.attributes(Attribute::FifoQueue, "true");
        }
        if let Role::Lane(_) = role {
            let policy = serde_json::json!({
                "deadLetterTargetArn": self.of_dead_letters(Attribute::QueueArn).await?,
                "maxReceiveCount": DELIVERY_LIMIT.to_string(),
            });
            create = create.attributes(Attribute::RedrivePolicy, policy.to_string());
        }
        create
            .send()
            .await
            .map_err(self.failed(&format!("create queue {name}")))?;
        // AWS asks for a second before a new queue is used.
        if matches!(role, Role::Dead) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(name)
    }

    async fn of_dead_letters(&self, attribute: Attribute) -> Result<String> {
        let call = self
            .client
            .get_queue_attributes()
            .queue_url(self.url(Role::Dead).await?);
        let reply = call
            .attribute_names(attribute.clone())
            .send()
            .await
            .map_err(self.failed("look at the dead-letter queue"))?;
        Ok(reply
            .attributes
            .and_then(|mut attributes| attributes.remove(&attribute))
            .unwrap_or_default())
    }

    fn text_of(&self, body: Vec<u8>) -> Result<String> {
        String::from_utf8(body).map_err(|_| {
            BackendError::new(
                &self.name,
                "send",
                CallError::permanent("SQS carries only text"),
            )
        })
    }
}

/// Returns a message's FIFO group: one for each resource. A body that names no resource gives
/// `None`, and so gets a group of its own and blocks nothing.
fn generalise_cause(body: &str) -> Option<String> {
    let path = Message::parse(body.as_bytes()).ok()?.state_path;
    Some(if path.as_str().len() <= GROUP_ID_BYTES {
        path.to_string()
    } else {
        path.digest()
    })
}

#[async_trait]
impl Queue for SqsQueue {
    fn name(&self) -> &str {
        &self.0.name
    }

    async fn init(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for role in Role::ALL {
            names.push(format!(
                "SQS queue {}",
                self.0.create_if_missing(role).await?
            ));
        }
        Ok(names)
    }

    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()> {
        let outgoing = |body| {
            let body = self.0.text_of(body)?;
            Ok(Outgoing {
                group: self.0.is_fifo().then(|| generalise_cause(&body)).flatten(),
                body,
                attributes: Vec::new(),
            })
        };
        self.0
            .send_all(
                Role::Lane(lane),
                bodies.into_iter().map(outgoing).collect::<Result<_>>()?,
            )
            .await
    }

    fn consumer(&self, lane: Lane, capacity: usize) -> Box<dyn Consumer> {
        Box::new(consumer::SqsConsumer::new(self.0.clone(), lane, capacity))
    }

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()> {
        // SQS refuses most control characters, and a cause may quote a module's coloured output.
        let cause = letter.cause.replace(
            |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
            " ",
        );
        let mut message = Outgoing {
            body: self.0.text_of(letter.body)?,
            group: None,
            attributes: vec![(ID_ATTRIBUTE, letter.id), (CAUSE_ATTRIBUTE, cause)],
        };
        // Attributes count towards the size limit, and the body matters more.
        if message.bytes() > limits::MESSAGE_BYTES {
            message.attributes.clear();
        }
        self.0.send_all(Role::Dead, vec![message]).await
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        Ok(self
            .0
            .of_dead_letters(Attribute::ApproximateNumberOfMessages)
            .await?
            .parse()
            .unwrap_or(0))
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        Ok(Box::new(dead_letters::Held::take(self.0.clone()).await?))
    }
}
