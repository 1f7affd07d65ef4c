//! Reads an HTTP reply with a size limit, because a reply may be endless.

use http_body_util::{BodyExt, LengthLimitError, Limited};
use trimtab_schemas::limits;

use crate::CallError;

/// Reads the reply's body. Fails if it is larger than [`limits::REPLY_BYTES`].
pub async fn body_of(reply: reqwest::Response) -> Result<Vec<u8>, CallError> {
    match Limited::new(reqwest::Body::from(reply), limits::REPLY_BYTES)
        .collect()
        .await
    {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) => Err(CallError::passing(explain(&*error))),
    }
}

/// Returns the text for an error that occurred while a reply was being read.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    if std::iter::successors(Some(error), |error| error.source())
        .any(|error| error.is::<LengthLimitError>())
    {
        return format!("its reply is more than {} MiB", limits::REPLY_BYTES >> 20);
    }
    crate::chain(error)
}
