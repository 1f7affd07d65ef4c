//! What the steps of one worker share.

use std::sync::OnceLock;

use trimtab_schemas::Fault;
use trimtab_schemas::objects::DeclaredObjects;

use crate::Failed;

const MOST_REDIRECTS: usize = 10;

#[derive(Default)]
pub struct Services {
    /// Set only for dry runs: which resource would declare which Kubernetes object after an
    /// `apply`.
    pub planned_objects: Option<DeclaredObjects>,
    http: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Services {
    pub fn for_dry_runs(planned_objects: DeclaredObjects) -> Self {
        Self {
            planned_objects: Some(planned_objects),
            ..Self::default()
        }
    }

    /// Returns the shared HTTP client. It follows redirects only within one server, so that no
    /// other server gets a request's credentials.
    pub fn http(&self) -> Result<&reqwest::Client, Failed> {
        let policy = reqwest::redirect::Policy::custom(|next| {
            let is_same_server = next
                .previous()
                .iter()
                .all(|url| url.origin() == next.url().origin());
            if is_same_server && next.previous().len() <= MOST_REDIRECTS {
                next.follow()
            } else {
                next.stop()
            }
        });
        Ok(self
            .http
            .get_or_init(|| reqwest::Client::builder().redirect(policy).build())
            .as_ref()?)
    }
}

/// Checks that the connection's `field` holds an HTTP or HTTPS URL.
pub fn check_url(field: &str, url: &str) -> Result<(), Vec<Fault>> {
    match reqwest::Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err(vec![Fault::at(
            &[field],
            format!("{field}: expected an https:// URL"),
        )]),
    }
}
