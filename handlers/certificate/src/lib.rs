//! The built-in type `rhcs/*/certificate/*`: a client certificate from Red Hat Certificate System.
//!
//! Start at `CertificateHandler::step`. It keeps the certificate in the secret store, issues a new
//! one when the stored one is missing, due for renewal or no longer as declared, and sets a timer
//! for the next renewal.
//!
//! - `authority` generates a key and has the certificate authority sign it.
//! - `bundle` encodes the result as PEM or PKCS #12 fields, which become the resource's outputs.
//! - `renewal` says when a certificate is due.

mod authority;
mod bundle;
mod renewal;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_schemas::{
    Action, Fault, Gauge, Interval, Output, StatePath, Timestamp, canonical, typed,
};
use trimtab_sdk::{
    BuiltinType, CheckedSpec, Done, Failed, Handler, Registry, StepContext, StepOutcome, check_url,
};

use self::authority::Authority;
use self::bundle::Format;
use self::renewal::expiry;

/// A field of the certificate's entry in the secret store: a hash of the settings that the
/// certificate was issued with. It is not an output.
const ORDER: &str = "trimtab_order";
/// Another such field: when the certificate becomes valid, in Unix seconds.
const NOT_BEFORE: &str = "trimtab_not_before";
/// The least time between a run and the next renewal, so that very short-lived certificates cannot
/// cause renewals without pause.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);

pub fn register(registry: &mut Registry) {
    registry.add_handler(CertificateHandler);
}

struct CertificateHandler;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    service_account_name: String,
    service_account_password: Value,
    #[serde(default)]
    format: Format,
    #[serde(default = "a_week")]
    renew_before: Interval,
    /// An entry of the secret store that holds the certificate in qontract-reconcile's form. All
    /// its fields go into a Secret, so it gets none of trimtab's own.
    stored_at: Option<String>,
}

/// What the record keeps of a certificate at `stored_at`, in place of the entry's own fields.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    /// When the last certificate that this resource issued became valid, and when it expires.
    life: Option<(Timestamp, Timestamp)>,
}

fn a_week() -> Interval {
    Interval::from_secs(7 * 86_400)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Connection {
    issuer_url: String,
    ca_cert_url: String,
}

impl BuiltinType for CertificateHandler {
    fn module_type(&self) -> &'static str {
        "rhcs/certificate"
    }

    fn check_connection(&self, written: &Value) -> Result<Value, Vec<Fault>> {
        let connection: Connection = typed::strict(written)?;
        check_url("issuer_url", &connection.issuer_url)?;
        check_url("ca_cert_url", &connection.ca_cert_url).map(|()| json!(connection))
    }

    fn check_spec(&self, _: &StatePath, written: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        let spec: Spec = typed::strict(written)?;
        if spec.service_account_name.is_empty() {
            return Err(vec![Fault::at(
                &["service_account_name"],
                "service_account_name: it is empty",
            )]);
        } else if spec.service_account_password.get("$secret").is_none() {
            return Err(vec![Fault::at(
                &["service_account_password"],
                "service_account_password: expected {$secret: PATH, field: NAME}",
            )]);
        }
        Ok(CheckedSpec {
            claims: Vec::from_iter(spec.stored_at.map(|entry| format!("secret `{entry}`"))),
            ..CheckedSpec::default()
        })
    }
}

#[async_trait]
impl Handler for CertificateHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        let (spec, connection) = (
            Spec::deserialize(&step.spec)?,
            Connection::deserialize(&step.connection)?,
        );
        let (secrets, entry) = (
            &step.backends.secrets,
            spec.stored_at
                .clone()
                .unwrap_or_else(|| format!("trimtab/certificates/{}", step.original_path())),
        );
        if step.action == Action::Destroy {
            if !step.dry_run {
                secrets.remove(&entry).await?;
            }
            return Ok(StepOutcome::done([]));
        }
        let (name, password) = (
            &spec.service_account_name,
            trimtab_sdk::text_of(spec.service_account_password),
        );
        let keystore_password = (spec.format == Format::Pkcs12).then_some(&password);
        let order = canonical::sha256_hex(
            json!([
                name,
                spec.format,
                connection.issuer_url,
                connection.ca_cert_url,
                keystore_password
            ])
            .to_string()
            .as_bytes(),
        );
        let stored = secrets.read_latest(&entry).await?.unwrap_or_default();
        let (is_shared, mut memory) = (spec.stored_at.is_some(), step.recall::<Memory>()?);
        let renewal_time = |fields: &_, memory: &Memory| {
            let end = expiry(fields);
            let remembered = memory.life.filter(|life| life.1 == end).map(|life| life.0);
            renewal::time(
                renewal::time_in(fields, NOT_BEFORE).or(remembered),
                end,
                spec.renew_before,
            )
        };
        let reason = if stored.is_empty() {
            Some("none is stored yet")
        } else if is_shared && !stored.contains_key(spec.format.key_field()) {
            Some("its format has changed")
        } else if !is_shared && stored.get(ORDER).is_none_or(|old| *old != order) {
            Some("its name, format, issuer or keystore password has changed")
        } else {
            (renewal_time(&stored, &memory) <= step.now()).then_some("it is due for renewal")
        };
        let mut fields = match reason {
            None => stored,
            Some(reason) if step.dry_run => {
                step.log
                    .push(format!("would issue a certificate for {name}: {reason}"));
                return Ok(StepOutcome::done([]));
            }
            Some(reason) => {
                let issued = Authority {
                    http: step.services.http()?,
                    connection: &connection,
                }
                .issue(name, &password)
                .await?;
                let mut fields = bundle::fields(&issued, spec.format, name, &password)?;
                if expiry(&fields) <= step.now() {
                    return Err(Failed::new(format!(
                        "the authority issued a certificate that expired at {:.0}",
                        expiry(&fields)
                    )));
                }
                if is_shared {
                    let start = Timestamp::from_millis(issued.not_before.saturating_mul(1000));
                    memory.life = Some((start, expiry(&fields)));
                    step.remember(&memory);
                } else {
                    fields.extend([
                        (ORDER.to_owned(), json!(order)),
                        (NOT_BEFORE.to_owned(), json!(issued.not_before)),
                    ]);
                }
                secrets.write(&entry, fields.clone()).await?;
                step.log
                    .push(format!("issued a certificate for {name}: {reason}"));
                fields
            }
        };

        let (renew_at, expires_at) = (renewal_time(&fields, &memory), expiry(&fields));
        step.log.push(format!("it expires at {expires_at:.0}"));
        // The key at `stored_at` can be read there, so it gets no second copy as an output.
        fields.retain(|name, _| {
            !(name.starts_with("trimtab_") || is_shared && bundle::holds_the_key(name))
        });
        let days = (spec.renew_before.duration().as_secs() / 86_400).to_string();
        let labels = [
            ("account", step.path.segments()[1]),
            ("cert_name", step.path.segments()[3]),
            ("renewal_threshold_days", &days),
        ];
        Ok(StepOutcome::Done(Done {
            outputs: fields
                .into_iter()
                .map(|(name, value)| {
                    (
                        name.clone(),
                        Output {
                            sensitive: bundle::holds_the_key(&name),
                            value,
                        },
                    )
                })
                .collect(),
            gauges: vec![Gauge::new(
                "rhcs_cert_expiration_timestamp",
                labels,
                expires_at.millis() / 1000,
            )],
            renew_at: Some(renew_at.max(step.now() + SHORTEST_WAIT)),
        }))
    }
}
