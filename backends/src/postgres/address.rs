//! Parses a `postgres://` address.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio_postgres::Config;
use url::{Host, Url};

use crate::AddressError;

const USUAL_SCHEMA: &str = "trimtab";
const USUAL_PORT: u16 = 5432;
const MALFORMED: AddressError = AddressError(
    "expected postgres://USER:PASS@HOST:PORT/DATABASE, with any `/`, `?`, `#` or `@` in the password percent-encoded",
);

/// A schema of a PostgreSQL database. Its `Debug` and `Display` forms leave out the credentials.
#[derive(Clone, Serialize, Deserialize)]
pub struct PostgresAddress {
    /// Without the options that trimtab reads itself.
    url: String,
    shown: String,
    /// Needs no escaping between double quotes.
    pub(super) schema: String,
    pub(super) uses_tls: bool,
    /// A PEM file of authorities to trust besides the system's.
    pub(super) ca_file: Option<PathBuf>,
}

impl PostgresAddress {
    pub(crate) fn parse(text: &str, base: &Path) -> Result<Self, AddressError> {
        let mut url = Url::parse(text).map_err(|_| MALFORMED)?;
        // An unescaped `/` or `?` ends the host early, and would put the password in what is shown.
        if url[url::Position::BeforePath..].contains('@')
            || url.path().len() <= 1
            || url.fragment().is_some()
        {
            return Err(MALFORMED);
        }
        let host = url.host_str().ok_or(MALFORMED)?.to_lowercase();
        let mut options = Vec::from_iter(url.query_pairs().into_owned());
        let mut take = |name| {
            options
                .extract_if(.., |(key, _)| key == name)
                .last()
                .map(|(_, value)| value)
        };
        let (schema, mode, ca_file) = (take("schema"), take("sslmode"), take("sslrootcert"));
        if ["host", "hostaddr", "port", "dbname"]
            .into_iter()
            .any(|name| take(name).is_some())
        {
            return Err(AddressError(
                "give the host, the port and the database in the address itself, and not as options",
            ));
        }
        let schema = schema.unwrap_or_else(|| USUAL_SCHEMA.to_owned());
        if !crate::address::is_name(&schema, 1..=63, "_-") {
            return Err(AddressError(
                "a schema's name is up to 63 letters, digits, `_` and `-`",
            ));
        }
        let uses_tls = match mode.as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => ca_file.is_some() || !is_loopback(&host),
            Some(_) => return Err(AddressError("`sslmode` is `verify-full` or `disable`")),
        };
        let mut shown = format!(
            "postgres://{host}:{}{}",
            url.port().unwrap_or(USUAL_PORT),
            url.path()
        );
        if schema != USUAL_SCHEMA {
            shown += &format!("?schema={schema}");
        }
        let rest = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(options)
            .finish();
        url.set_query(Some(rest.replace('+', "%20").as_str()).filter(|rest| !rest.is_empty()));
        let ca_file = ca_file
            .filter(|file| file != "system")
            .map(|file| base.join(file));
        let address = Self {
            url: url.into(),
            shown,
            schema,
            uses_tls,
            ca_file,
        };
        address.config().map(|_| address).ok_or(AddressError(
            "it has an option that is unknown or has a wrong value; the usual ones are `schema`, `sslmode` and `sslrootcert`",
        ))
    }

    pub(super) fn config(&self) -> Option<Config> {
        self.url.parse().ok()
    }
}

fn is_loopback(host: &str) -> bool {
    match Host::parse(host) {
        Ok(Host::Ipv4(address)) => address.is_loopback(),
        Ok(Host::Ipv6(address)) => address.is_loopback(),
        _ => host == "localhost",
    }
}

/// Two addresses are equal if they name the same place, whoever connects to it and how.
impl PartialEq for PostgresAddress {
    fn eq(&self, other: &Self) -> bool {
        self.shown == other.shown
    }
}

impl Eq for PostgresAddress {}

impl fmt::Display for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<PostgresAddress, AddressError> {
        PostgresAddress::parse(text, Path::new("/"))
    }

    #[test]
    fn only_loopback_or_an_explicit_choice_goes_without_tls() {
        let cases = [
            ("db.example.com/d", true),
            ("db.example.com/d?sslmode=prefer", true),
            ("db.example.com/d?sslmode=disable", false),
            ("localhost/d", false),
            ("[::1]/d", false),
            ("127.0.0.1/d?sslmode=require", true),
        ];
        for (place, uses_tls) in cases {
            assert_eq!(
                parse(&format!("postgres://u:p@{place}")).unwrap().uses_tls,
                uses_tls,
                "{place}"
            );
        }
    }

    #[test]
    fn a_place_is_the_same_for_any_user_and_shows_no_password() {
        assert_eq!(
            parse("postgresql://u:hunter2@DB/d?schema=trimtab&connect_timeout=3"),
            parse("postgres://db:5432/d")
        );
        assert_ne!(
            parse("postgres://db/d?schema=other"),
            parse("postgres://db/d")
        );
        for text in [
            "postgres://u:hunter2@h/d",
            "postgres://u:1/hunter2@h/d",
            "postgres://h/d?password=hunter2",
            "postgres://u:1#hunter2@h/d",
        ] {
            assert!(!format!("{:?}", parse(text)).contains("hunter2"), "{text}");
        }
    }
}
