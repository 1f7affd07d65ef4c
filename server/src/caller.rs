//! Who a request is from, and what they may see and do.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Serialize;
use trimtab_fleet::census::Selection;
use trimtab_schemas::{Glob, StatePath};
use utoipa::ToSchema;

use crate::error::ApiError;
use crate::policy::{Grant, Role};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Caller {
    /// The verified name. Null for `TRIMTAB_API_TOKEN`, and on a server that asks for no token.
    pub(crate) name: Option<String>,
    pub(crate) grants: Vec<Grant>,
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or(ApiError::NoToken)
    }
}

impl Caller {
    fn globs(&self, role: Role) -> impl Iterator<Item = &Glob> {
        self.grants
            .iter()
            .filter(move |grant| grant.role >= role)
            .flat_map(|grant| &grant.within)
    }

    /// The globs within which the caller has `role`, or `None` if that is everywhere.
    pub(crate) fn limits(&self, role: Role) -> Option<Vec<Glob>> {
        (!self.has(role, &Glob::everything())).then(|| self.globs(role).cloned().collect())
    }

    /// The resources that match `glob` and that the caller sees.
    pub(crate) fn selection(&self, glob: Glob) -> Selection {
        Selection {
            glob,
            within: self.limits(Role::Viewer),
        }
    }

    pub(crate) fn sees(&self, path: &StatePath) -> bool {
        self.globs(Role::Viewer).any(|own| own.matches(path))
    }

    pub(crate) fn sees_part_of(&self, glob: &Glob) -> bool {
        self.globs(Role::Viewer).any(|own| own.overlaps(glob))
    }

    pub(crate) fn has(&self, role: Role, glob: &Glob) -> bool {
        self.globs(role).any(|own| own.covers(glob))
    }

    /// Refuses a caller who lacks `role` for any path that `glob` could match.
    pub(crate) fn need(&self, role: Role, glob: &Glob) -> Result<(), ApiError> {
        if self.has(role, glob) {
            return Ok(());
        }
        let own = Vec::from_iter(self.globs(role).map(Glob::to_string)).join(", ");
        let has = if own.is_empty() {
            "does not have it".to_owned()
        } else {
            format!("has it only within {own}")
        };
        Err(ApiError::Forbidden(format!(
            "this needs the role `{role}` for {glob}, and {} {has}",
            self.name.as_deref().unwrap_or("this token")
        )))
    }

    pub(crate) fn need_exec(&self, path: &StatePath) -> Result<(), ApiError> {
        let mut allowing = self
            .grants
            .iter()
            .filter(|grant| grant.exec)
            .flat_map(|grant| &grant.within);
        if allowing.any(|own| own.matches(path)) {
            return Ok(());
        }
        Err(ApiError::Forbidden(format!(
            "this needs a grant with `exec: true` for {path}"
        )))
    }
}
