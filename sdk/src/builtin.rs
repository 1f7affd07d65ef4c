//! What the producer needs to know of a built-in type.

use serde_json::Value;
use trimtab_schemas::{AccountName, Fault, Invalid, Program, StatePath};

/// What can be said of a change of spec without asking anyone.
#[derive(Debug, Default)]
pub struct Review {
    /// Parts that it deletes, which count towards `--max-deletes`.
    pub deletes: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default)]
pub struct CheckedSpec {
    /// Parents that the spec implies, besides those of its `$output`s.
    pub parents: Vec<StatePath>,
    /// Names what it writes. Two resources with one claim are an error.
    pub claims: Vec<String>,
    pub warnings: Vec<Fault>,
    pub needs_review: bool,
    /// A second Account whose connection its runs get.
    pub other_account: Option<AccountName>,
}

pub trait BuiltinType: Send + Sync {
    /// Such as `kubernetes/secret`.
    fn module_type(&self) -> &'static str;

    /// Checks an Account's `connection`, and gives the part of it that this type's runs may have.
    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>>;

    /// The part of that which one resource may have, or why it cannot do with it.
    fn connection_for(&self, _spec: &Value, connection: Value) -> Result<Value, Invalid> {
        Ok(connection)
    }

    /// The program that runs a resource of this type. By default that is the type's [`Handler`](crate::Handler).
    fn program(&self, connection: Value) -> Program {
        Program::Builtin { connection }
    }

    /// If so, its spec's `files` are read, and what they hold takes their place as `objects`.
    fn reads_manifests(&self) -> bool {
        false
    }

    /// `spec` still holds its references.
    fn check_spec(&self, path: &StatePath, spec: &Value) -> Result<CheckedSpec, Vec<Fault>>;

    /// Asked only of a spec that `needs_review`. `old` is the stored one.
    fn review(&self, _old: Option<&Value>, _new: &Value) -> Review {
        Review::default()
    }
}

impl std::fmt::Debug for dyn BuiltinType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.module_type())
    }
}
