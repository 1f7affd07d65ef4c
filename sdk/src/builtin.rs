//! What the producer needs to know of a built-in type.

use serde_json::Value;
use trimtab_schemas::{AccountName, Fault, Invalid, Program, StatePath};

/// What a built-in type can tell about a change of spec from the two specs alone.
#[derive(Debug, Default)]
pub struct Review {
    /// How many parts of the resource the change deletes. They count towards `--max-deletes`.
    pub deletes: usize,
    pub warnings: Vec<String>,
}

/// What the producer learns from a valid spec.
#[derive(Debug, Default)]
pub struct CheckedSpec {
    /// Parents that the spec implies, besides those of its `$output`s.
    pub parents: Vec<StatePath>,
    /// Names of the things that the resource writes, such as a Secret. It is an error for two
    /// resources to make the same claim.
    pub claims: Vec<String>,
    pub warnings: Vec<Fault>,
    /// Whether the producer is to call [`BuiltinType::review`] for this spec.
    pub needs_review: bool,
    /// A second Account whose connection the resource's runs also get.
    pub other_account: Option<AccountName>,
}

/// The checks that the producer makes on the declarations of one built-in type.
pub trait BuiltinType: Send + Sync {
    /// Returns the type's name, such as `kubernetes/secret`.
    fn module_type(&self) -> &'static str;

    /// Checks an Account's `connection`, and returns the part of it that this type's runs may use.
    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>>;

    /// Narrows a checked `connection` to what the resource with this spec may use. Fails if the
    /// connection lacks something that the spec needs.
    fn connection_for(&self, _spec: &Value, connection: Value) -> Result<Value, Invalid> {
        Ok(connection)
    }

    /// The program that runs a resource of this type. By default that is the type's
    /// [`Handler`](crate::Handler).
    fn program(&self, connection: Value) -> Program {
        Program::Builtin { connection }
    }

    /// Whether the producer is to read the manifests in the spec's `files`, and replace that field
    /// with their contents as `objects`.
    fn reads_manifests(&self) -> bool {
        false
    }

    /// Checks a resource's `spec`, whose references are still unresolved.
    fn check_spec(&self, path: &StatePath, spec: &Value) -> Result<CheckedSpec, Vec<Fault>>;

    /// Reviews the change from the stored spec, `old`, to `new`. It is called only if
    /// [`CheckedSpec::needs_review`] is set.
    fn review(&self, _old: Option<&Value>, _new: &Value) -> Review {
        Review::default()
    }
}

impl std::fmt::Debug for dyn BuiltinType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.module_type())
    }
}
