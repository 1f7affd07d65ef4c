//! The connections to PostgreSQL that its store and its queue use.
//!
//! Every call is one statement. So no transaction stays open between calls, and a frozen process holds
//! no lock.

mod address;

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use futures::StreamExt;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use self::address::PostgresAddress;
use crate::{BackendError, CallError, Result};

const PASSWORD_VARIABLE: &str = "PGPASSWORD";
/// It includes the wait for a free connection.
const CALL_TIME: Duration = Duration::from_secs(20);
const CONNECT_TIME: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The advisory lock under which tables are created, since racing `IF NOT EXISTS` statements fail.
const INIT_LOCK: i64 = i64::from_be_bytes(*b"trimtab!");

pub(crate) type Values<'a> = [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub(crate) struct Database {
    name: Arc<str>,
    /// The schema's name in quotes, which takes the place of `{schema}` in each statement.
    schema: Arc<str>,
    config: Arc<Config>,
    tls: MakeRustlsConnect,
    pool: Pool,
}

impl Database {
    /// Connects only when it is first called, so that a worker can start while the server is down.
    pub(crate) fn open(address: &PostgresAddress, connections: usize) -> Result<Self> {
        let name: Arc<str> = address.to_string().into();
        let failed = |error| BackendError::new(&name, "open it", error);
        let mut config = address
            .config()
            .ok_or_else(|| failed(CallError::permanent("its address is malformed")))?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var(PASSWORD_VARIABLE)) {
            config.password(password);
        }
        config
            .ssl_mode(if address.uses_tls {
                SslMode::Require
            } else {
                SslMode::Disable
            })
            // A standby may lag, and every read must be consistent.
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .application_name("trimtab")
            .connect_timeout(CONNECT_TIME)
            .keepalives_idle(KEEPALIVE);
        let tls = tls(address).map_err(failed)?;
        let pool = Pool::builder(Manager::new(config.clone(), tls.clone()))
            .max_size(connections)
            .build();
        Ok(Self {
            pool: pool.map_err(|error| failed(CallError::of(error)))?,
            schema: format!("\"{}\"", address.schema).into(),
            config: config.into(),
            name,
            tls,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Runs `statements` in one transaction, after creating the schema if it is missing.
    pub(crate) async fn create(&self, statements: &str) -> Result<()> {
        // Even `IF NOT EXISTS` needs the right to create a schema, which its owner may lack.
        let sql = format!(
            "SELECT pg_advisory_xact_lock({INIT_LOCK});
             DO $$ BEGIN IF to_regnamespace('{{schema}}') IS NULL THEN CREATE SCHEMA {{schema}}; END IF; END $$;
             {statements}"
        );
        let sql = sql.replace("{schema}", &self.schema);
        self.call("create its tables", async |client| {
            client.batch_execute(&sql).await
        })
        .await
    }

    pub(crate) async fn query(
        &self,
        action: &str,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>> {
        let sql = sql.replace("{schema}", &self.schema);
        self.call(action, async |client| {
            client
                .query(&client.prepare_cached(&sql).await?, values)
                .await
        })
        .await
    }

    async fn call<T>(
        &self,
        action: &str,
        work: impl AsyncFnOnce(&Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let deadline = tokio::time::Instant::now() + CALL_TIME;
        let failed = |cause| BackendError::new(&self.name, action, cause);
        let silence = || failed(CallError::passing("it does not answer"));
        let client = match tokio::time::timeout_at(deadline, self.pool.get())
            .await
            .map_err(|_| silence())?
        {
            Ok(client) => client,
            Err(PoolError::Backend(error)) => return Err(failed(explain(error))),
            Err(error) => return Err(failed(CallError::of(error))),
        };
        let outcome = match tokio::time::timeout_at(deadline, work(&client)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => failed(explain(error)),
            Err(_) => silence(),
        };
        // The connection may be dead, or lead to a server that has become a standby.
        drop(Object::take(client));
        Err(outcome)
    }

    /// Calls `wake` at each notification on the schema's channel, until the connection is lost.
    pub(crate) async fn listen(&self, wake: impl Fn(&str)) -> Result<(), tokio_postgres::Error> {
        let (client, mut connection) = self.config.connect(self.tls.clone()).await?;
        let hear = async {
            let mut messages = futures::stream::poll_fn(|context| connection.poll_message(context));
            while let Some(message) = messages.next().await {
                if let AsyncMessage::Notification(notification) = message? {
                    wake(notification.payload());
                }
            }
            Ok(())
        };
        let listen = format!("LISTEN {}", self.schema);
        tokio::try_join!(hear, client.batch_execute(&listen)).map(drop)
    }
}

fn tls(address: &PostgresAddress) -> Result<MakeRustlsConnect, CallError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(CallError::of)?;
    if !address.uses_tls {
        // Reading the system's authorities takes time, and fails if there are none.
        return Ok(MakeRustlsConnect::new(
            builder
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth(),
        ));
    }
    let mut authorities = Vec::new();
    if let Some(file) = &address.ca_file {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
        authorities = read.map_err(|error| {
            CallError::of(error).within(format_args!("sslrootcert {}", file.display()))
        })?;
    }
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(authorities, provider)
        .map_err(CallError::of)?;
    Ok(MakeRustlsConnect::new(
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth(),
    ))
}

fn explain(error: tokio_postgres::Error) -> CallError {
    let Some(refusal) = error.as_db_error() else {
        let is_tls = error.to_string().contains("TLS");
        let error = CallError::of(error);
        return if is_tls {
            CallError::needs_person(format!(
                "{error}; name the server's authority with the option `sslrootcert=FILE`, or if it has no TLS, give `sslmode=disable`"
            ))
        } else if error.to_string().contains("password missing") {
            CallError::needs_person(format!("it asks for a password; set {PASSWORD_VARIABLE}"))
        } else {
            error
        };
    };
    // Its detail is left out, since that may quote a row.
    let text = refusal.message();
    match *refusal.code() {
        SqlState::UNDEFINED_TABLE
        | SqlState::UNDEFINED_FUNCTION
        | SqlState::INVALID_SCHEMA_NAME => CallError::needs_person(
            "its tables do not exist; check the address, or run `trimtab init`",
        ),
        SqlState::INVALID_PASSWORD
        | SqlState::INVALID_AUTHORIZATION_SPECIFICATION
        | SqlState::INSUFFICIENT_PRIVILEGE
        | SqlState::INVALID_CATALOG_NAME => CallError::needs_person(text),
        _ => CallError::passing(text),
    }
}
