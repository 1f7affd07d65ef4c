//! What a person needs to review a resource's plan: its changes with their values, and what has
//! changed in the declaration since the last successful Apply.

use trimtab_backends::Store;
use trimtab_backends::store::contents;
use trimtab_effects::snapshot_input::{Input, ParentOutputs};
use trimtab_engine::diff::{self, FieldChange, Side};
use trimtab_schemas::changes::PlanChanges;
use trimtab_schemas::{Declared, Record, Snapshot};

use crate::error::Result;

#[derive(Debug, Default)]
pub struct Review {
    /// The plan that is held or was only reported. `None` if there is none, or if an earlier version
    /// made it.
    pub changes: Option<PlanChanges>,
    /// Empty for a resource that is up to date or has never been applied.
    pub since_applied: Vec<FieldChange>,
}

pub async fn review(store: &dyn Store, record: &Record) -> Result<Review> {
    let findings = record
        .observed
        .findings
        .as_ref()
        .filter(|_| record.run.is_none());
    let mut review = Review::default();
    if let Some(changes) = findings.and_then(|findings| findings.changes.as_ref()) {
        review.changes = Some(contents::load(store, changes).await?);
    }
    if let Some(applied) = record.applied_snapshot() {
        if record.desired.generation != record.observed.applied_generation {
            review.since_applied = declaration_changes(store, record, applied).await?;
        }
        if let Some(latest) = record
            .snapshot
            .as_ref()
            .filter(|latest| latest.parent_outputs != applied.parent_outputs)
        {
            let old = contents::load(store, &applied.parent_outputs).await?;
            let new = contents::load(store, &latest.parent_outputs).await?;
            review.since_applied.extend(input_changes(&old, &new));
        }
    }
    Ok(review)
}

async fn declaration_changes(
    store: &dyn Store,
    record: &Record,
    applied: &Snapshot,
) -> Result<Vec<FieldChange>> {
    let declared = &record.desired.declared;
    let Input {
        spec, provision, ..
    } = Input::of(store, applied).await?;
    // A snapshot holds only what a run reads. The other fields do not shape a plan.
    let before = Declared {
        provision,
        module: applied.module.clone(),
        delete: false,
        ..declared.clone()
    };
    let new_spec = if declared.delete {
        spec.clone()
    } else {
        contents::load(store, &declared.input).await?
    };
    let side = |declared, spec| Side {
        declared,
        spec,
        is_orphaned: false,
    };
    let mut fields = diff::between(side(&before, spec), side(declared, new_spec));
    if diff::changes_code(&fields) {
        let old = contents::load_code(store, &applied.module).await?;
        diff::name_files(
            &mut fields,
            &old,
            &contents::load_code(store, &declared.module).await?,
        );
    }
    let secrets = FieldChange::of_secrets();
    if record.desired.origin.fields.contains(&secrets.field) {
        fields.push(secrets);
    }
    Ok(fields)
}

/// Lists the plain outputs of parents that both runs read, and that differ.
fn input_changes(old: &ParentOutputs, new: &ParentOutputs) -> Vec<FieldChange> {
    let mut fields = Vec::new();
    for (parent, outputs) in new {
        let Some(before) = old.get(parent) else {
            continue;
        };
        for key in outputs.keys().filter(|key| before.contains_key(*key)) {
            if before[key] != outputs[key] {
                fields.push(FieldChange::of_input(
                    parent,
                    key,
                    Some(before[key].clone()),
                    Some(outputs[key].clone()),
                ));
            }
        }
    }
    fields
}
