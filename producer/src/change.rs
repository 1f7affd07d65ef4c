//! What a plan says of one resource.

use std::collections::BTreeSet;

use trimtab_schemas::terraform::Terraform;
use trimtab_schemas::{Declared, Program, Record, StatePath};

use crate::{Resource, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Create,
    Update,
    Delete,
    Orphan,
    /// The resource's record comes from another path or source, and may be updated too.
    Move,
}

impl ChangeKind {
    pub const ALL: [Self; 5] = [
        Self::Create,
        Self::Update,
        Self::Delete,
        Self::Orphan,
        Self::Move,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Orphan => "orphan",
            Self::Move => "move",
        }
    }
}

#[derive(Debug)]
pub struct Change<'a> {
    pub path: StatePath,
    pub kind: ChangeKind,
    pub stored: Option<Box<Record>>,
    /// The resource as declared now. `None` for an orphan.
    pub wanted: Option<Wanted<'a>>,
}

/// A resource with what a plan has settled about it. A plan may hold a million, so the whole
/// [`Declared`] is made only when it is needed.
#[derive(Debug)]
pub struct Wanted<'a> {
    pub resource: &'a Resource,
    pub(crate) source: &'a Source,
    pub(crate) secrets_digest: Option<String>,
    /// The settings that take the resource's record into account.
    pub(crate) terraform: Option<Box<Terraform>>,
}

impl Wanted<'_> {
    pub fn declared(&self) -> Declared {
        let mut declared = self
            .source
            .declared_with(self.resource, self.secrets_digest.clone());
        if let Some(terraform) = &self.terraform {
            declared.module.program = Program::Terraform(terraform.clone());
        }
        declared
    }
}

impl Change<'_> {
    pub fn moved_from(&self) -> Option<&StatePath> {
        self.wanted
            .as_ref()
            .filter(|_| self.kind == ChangeKind::Move)?
            .resource
            .moved_from
            .as_ref()
    }

    /// Whether the change makes a new generation, and so needs a run. Changing only the policy, or
    /// whether the resource is an orphan, does not.
    pub fn makes_generation(&self) -> bool {
        self.wanted.as_ref().is_some_and(|new| {
            self.stored.as_ref().is_none_or(|old| {
                trimtab_engine::needs_new_generation(&old.desired.declared, &new.declared())
            })
        })
    }
}

/// A resource with parents whose record a plan leaves as it is. It still runs again after a parent.
#[derive(Debug)]
pub struct Dependant {
    pub path: StatePath,
    pub parents: BTreeSet<StatePath>,
    pub reads_remote_state: bool,
    /// Whether it counts among [`Plan::unchanged`]. If not, it is left out or not chosen.
    pub is_unchanged: bool,
    /// Whether it belongs to another source, whose credentials a preview must not use.
    pub is_foreign: bool,
}

impl Dependant {
    pub(crate) fn of_record(record: Record) -> Option<Self> {
        let declared = record.desired.declared;
        (!declared.parents.is_empty() && !declared.delete).then(|| Self {
            path: record.path,
            reads_remote_state: declared.module.program.reads_remote_state(),
            parents: declared.parents,
            is_unchanged: false,
            is_foreign: false,
        })
    }

    /// For a resource that is stored as it is declared.
    pub(crate) fn of_resource(resource: &Resource, is_unchanged: bool) -> Option<Self> {
        (!resource.parents.is_empty() && !resource.delete).then(|| Self {
            path: resource.path.clone(),
            reads_remote_state: resource.module.program.reads_remote_state(),
            parents: resource.parents.clone(),
            is_unchanged,
            is_foreign: false,
        })
    }
}
