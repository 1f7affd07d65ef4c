//! The connection to RabbitMQ, which is reopened whenever it is found dead. lapin's own recovery is
//! not used, because it gives up after 16 tries.

use std::sync::Arc;
use std::time::Duration;

use lapin::options::ConfirmSelectOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::{Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind};
use tokio::sync::Mutex;

use super::RabbitAddress;
use crate::error::{NOT_INITIALISED, chain};
use crate::{BackendError, CallError, Result};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Broker {
    pub(super) address: RabbitAddress,
    tls: OwnedTLSConfig,
    connection: Mutex<Option<Arc<Connection>>>,
    publisher: Mutex<Option<Channel>>,
}

impl Broker {
    pub(super) fn new(address: &RabbitAddress) -> Result<Self> {
        let read = |file| {
            let action = || format!("read {}", std::path::Path::display(file));
            std::fs::read_to_string(file)
                .map_err(|error| BackendError::new(address.shown(), action(), CallError::of(error)))
        };
        let tls = OwnedTLSConfig {
            identity: None,
            cert_chain: address.ca_file.as_deref().map(read).transpose()?,
        };
        Ok(Self {
            address: address.clone(),
            tls,
            connection: Mutex::default(),
            publisher: Mutex::default(),
        })
    }

    pub(super) fn error(&self, action: &str, cause: impl std::fmt::Display) -> BackendError {
        BackendError::new(self.address.shown(), action, CallError::passing(cause))
    }

    /// Awaits `call` with a timeout, because a broker that is out of disk or memory simply stops
    /// answering.
    pub(super) async fn call<T>(
        &self,
        action: &str,
        call: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T> {
        match tokio::time::timeout(CALL_TIMEOUT, call).await {
            Ok(result) => result.map_err(|error| self.failure(action, &error)),
            Err(_) => Err(self.error(action, "no answer in 15 seconds")),
        }
    }

    pub(super) fn not_initialised(&self, action: &str) -> BackendError {
        BackendError::new(
            self.address.shown(),
            action,
            CallError::needs_person(NOT_INITIALISED),
        )
    }

    pub(super) fn failure(&self, action: &str, error: &lapin::Error) -> BackendError {
        match error.kind() {
            ErrorKind::ProtocolError(refusal)
                if *refusal.kind() == AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) =>
            {
                self.not_initialised(action)
            }
            _ => self.error(action, chain(error)),
        }
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut current = self.connection.lock().await;
        if let Some(connection) = current
            .as_ref()
            .filter(|connection| connection.status().connected())
        {
            return Ok(connection.clone());
        }
        let uri = self
            .address
            .uri()
            .ok_or_else(|| self.error("connect", "the address is malformed"))?;
        let properties = ConnectionProperties::default().with_connection_name("trimtab".into());
        let connect = async {
            let builder = DefaultConnectionBuilder::new()?
                .with_uri(uri)
                .with_properties(properties);
            builder.with_tls_config(self.tls.clone()).connect().await
        };
        Ok(current
            .insert(Arc::new(self.call("connect", connect).await?))
            .clone())
    }

    pub(super) async fn channel(&self) -> Result<Channel> {
        let connection = self.connection().await?;
        self.call("open a channel", connection.create_channel())
            .await
    }

    /// The shared channel on which the broker confirms each publish.
    pub(super) async fn publisher(&self) -> Result<Channel> {
        let mut current = self.publisher.lock().await;
        if let Some(channel) = current
            .as_ref()
            .filter(|channel| channel.status().connected())
        {
            return Ok(channel.clone());
        }
        let channel = self.channel().await?;
        self.call(
            "turn on confirms",
            channel.confirm_select(ConfirmSelectOptions::default()),
        )
        .await?;
        Ok(current.insert(channel).clone())
    }

    pub(super) async fn close(&self) {
        if let Some(connection) = self.connection.lock().await.take() {
            let _ =
                tokio::time::timeout(Duration::from_secs(2), connection.close(200, "done".into()))
                    .await;
        }
    }
}
