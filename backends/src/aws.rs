//! What the DynamoDB and SQS clients share.

use std::error::Error;
use std::time::Duration;

use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use trimtab_schemas::RetryPolicy;

use crate::error::chain;
use crate::{BackendError, CallError, Result};

/// The retry policy for the part of a batch that the service left undone.
pub(crate) const PARTIAL_BATCH_RETRY: RetryPolicy = RetryPolicy::from_millis(50, 2000, 8);

/// Loads the AWS configuration, with short timeouts. The SDK's own read timeout is minutes, far
/// longer than the handling of a message should hang.
pub(crate) async fn config(service: &str, attempt_timeout: Duration) -> Result<SdkConfig> {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(attempt_timeout)
        .operation_timeout(2 * attempt_timeout)
        .build();
    // The timeouts cover a reply's body too, so the SDK's stalled-stream protection would only cost
    // time.
    let config = aws_config::defaults(BehaviorVersion::v2026_12_14()).timeout_config(timeouts);
    let config = config
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .load()
        .await;
    match config.region() {
        Some(_) => Ok(config),
        None => Err(BackendError::new(
            service,
            "choose a region",
            CallError::needs_person("set AWS_REGION or a profile's region"),
        )),
    }
}

/// Returns the service's name for messages: `address`, and the endpoint if the environment
/// overrides it.
pub(crate) fn service_name(address: String, endpoint_variable: &str) -> String {
    let endpoint = [endpoint_variable, "AWS_ENDPOINT_URL"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    match endpoint.and_then(|text| url::Url::parse(&text).ok()) {
        Some(url) => format!("{address} at {}", url.origin().ascii_serialization()),
        None => address,
    }
}

pub(crate) fn is_missing(error: &impl ProvideErrorMetadata) -> bool {
    let codes = [
        "ResourceNotFoundException",
        "QueueDoesNotExist",
        "AWS.SimpleQueueService.NonExistentQueue",
    ];
    error.code().is_some_and(|code| codes.contains(&code))
}

pub(crate) fn failure<E>(service: &str, action: &str, error: SdkError<E>) -> BackendError
where
    E: ProvideErrorMetadata + Error + Send + Sync + 'static,
{
    let answer = |code| format!("{code}: {}", error.message().unwrap_or("no detail"));
    let cause = match error.code() {
        Some(_) if is_missing(&error) => CallError::uninitialised(),
        Some(code) if code.starts_with("AccessDenied") => CallError::needs_person(answer(code)),
        Some(code) => CallError::passing(answer(code)),
        None => CallError::passing(chain(&error)),
    };
    BackendError::new(service, action, cause.with_source(error))
}
