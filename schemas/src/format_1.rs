//! Upgrades a record of format 1 as it is read. The record's next write stores the result.

use crate::terraform::{Inherited, Memory, Scope, StateLocation, WorkFolder};
use crate::{FORMAT_VERSION, Program, Record};

/// Fills in what format 1 derived from the resource's path and so did not store, such as where a
/// Terraform state is.
pub(crate) fn upgrade(record: &mut Record) {
    record.format = FORMAT_VERSION;
    // A resource that waits for a parent has no timer.
    record.observed.is_behind = record.due.is_none() && !record.desired.declared.parents.is_empty();
    let path = record.path.clone();
    let snapshots = [&mut record.snapshot, &mut record.snapshot_before_run]
        .into_iter()
        .flatten();
    for module in snapshots
        .map(|snapshot| &mut snapshot.module)
        .chain([&mut record.desired.declared.module])
    {
        if let Program::Terraform(terraform) = &mut module.program {
            terraform.state = StateLocation::of_module(terraform.backend.as_ref(), &path);
            terraform.work_folder = WorkFolder {
                id: path.digest()[..16].to_owned(),
                root: "module".to_owned(),
            };
            terraform.inherited = Some(Inherited {
                is_uncompared: true,
                ..Inherited::default()
            });
        }
    }
    let Some(module) = record.snapshot.as_ref().map(|snapshot| &snapshot.module) else {
        return;
    };
    if let Program::Terraform(terraform) = &module.program
        && let Some(memory) =
            Memory::of(record).or_else(|| record.run.as_ref().map(|_| Memory::default()))
    {
        let (location, scope) = (
            Some(terraform.state.clone()),
            Some(Scope::of(&path, module)),
        );
        record.observed.memory = Some(
            Memory {
                location,
                scope,
                ..memory
            }
            .to_content(),
        );
    }
}
