//! Loads what is needed to list the fields that a change alters.

use trimtab_backends::store::contents;
use trimtab_backends::{Result, Store};
use trimtab_engine::diff::{self, FieldChange, Side};

use crate::{Change, ChangeKind};

/// The fields that `change` alters. A change of Terraform code does not name its files.
pub(crate) async fn changed_fields(
    change: &Change<'_>,
    store: &dyn Store,
) -> Result<Vec<FieldChange>> {
    let Some(wanted) = change
        .wanted
        .as_ref()
        .filter(|_| change.kind != ChangeKind::Delete)
    else {
        return Ok(Vec::new());
    };
    let spec = wanted.resource.data.parse().unwrap_or_default();
    let Some(stored) = change.stored.as_ref().map(|record| &record.desired) else {
        return Ok(diff::of_new(spec));
    };
    let old = Side {
        declared: &stored.declared,
        spec: contents::load(store, &stored.declared.input).await?,
        is_orphaned: stored.orphaned,
    };
    Ok(diff::between(
        old,
        Side {
            declared: &wanted.declared(),
            spec,
            is_orphaned: false,
        },
    ))
}

/// The fields that `change` alters, with the files of changed Terraform code.
pub async fn changed_fields_and_files(
    change: &Change<'_>,
    store: &dyn Store,
) -> Result<Vec<FieldChange>> {
    let mut fields = changed_fields(change, store).await?;
    if let (Some(stored), Some(wanted)) = (&change.stored, &change.wanted)
        && diff::changes_code(&fields)
    {
        let old = contents::load_code(store, &stored.desired.declared.module).await?;
        let new = wanted
            .resource
            .code()
            .and_then(|code| serde_json::from_str(code).ok());
        diff::name_files(&mut fields, &old, &new.unwrap_or_default());
    }
    Ok(fields)
}
