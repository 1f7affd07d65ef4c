//! Parses an `amqp://` or `amqps://` address.

use std::fmt;
use std::path::{Path, PathBuf};

use lapin::uri::AMQPUri;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::AddressError;

/// AMQP allows 255 bytes, and `-background` takes 11.
const NAME_BYTES: usize = 244;

/// The address of a RabbitMQ broker and queue. Its `Debug` form leaves out the password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RabbitAddress {
    url: String,
    shown: String,
    pub(super) queue: String,
    /// A PEM file of authorities to trust besides the system's.
    pub(super) ca_file: Option<PathBuf>,
}

impl RabbitAddress {
    pub(crate) fn parse(text: &str, base: &Path) -> Result<Self, AddressError> {
        const MALFORMED: AddressError = AddressError(
            "expected amqp[s]://USER:PASS@HOST:PORT/VHOST?queue=NAME, with any `/`, `?`, `#` or `@` in the password percent-encoded",
        );
        let mut url = Url::parse(text).map_err(|_| MALFORMED)?;
        // An unescaped `/` or `?` ends the host early, and would put the password in what is shown.
        if !url.has_host() || url[url::Position::BeforePath..].contains('@') {
            return Err(MALFORMED);
        }
        let option = |name| {
            url.query_pairs()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        let ca_file = option("cacertfile").map(|file| base.join(file));
        let queue = option("queue").filter(|name| (1..=NAME_BYTES).contains(&name.len()));
        let queue = queue.ok_or(AddressError(
            "name the queue with `?queue=NAME`, in up to 244 bytes",
        ))?;
        if url.path().len() <= 1 {
            url.set_path("/%2f");
        }
        let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
        let shown = format!("{}://{place}?queue={queue}", url.scheme());
        let address = Self {
            url: url.into(),
            shown,
            queue,
            ca_file,
        };
        address.uri().map(|_| address).ok_or(MALFORMED)
    }

    pub(super) fn uri(&self) -> Option<AMQPUri> {
        self.url.parse().ok()
    }

    pub(super) fn shown(&self) -> &str {
        &self.shown
    }
}

impl fmt::Debug for RabbitAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
