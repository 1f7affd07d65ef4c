//! Reads an HTTP reply that may be endless.

use http_body_util::{BodyExt, LengthLimitError, Limited};
use trimtab_schemas::limits;

use crate::CallError;

/// The reply's body, or why it cannot be had.
pub async fn body_of(reply: reqwest::Response) -> Result<Vec<u8>, CallError> {
    match Limited::new(reqwest::Body::from(reply), limits::REPLY_BYTES)
        .collect()
        .await
    {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) => Err(CallError::passing(explain(&*error))),
    }
}

/// The words for an error that came while a reply was being read.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    if std::iter::successors(Some(error), |error| error.source())
        .any(|error| error.is::<LengthLimitError>())
    {
        return format!("its reply is more than {} MiB", limits::REPLY_BYTES >> 20);
    }
    crate::chain(error)
}
