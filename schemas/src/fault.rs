//! A mistake in a declaration, with the field that holds it.

/// Something wrong at `field`, a path of keys below the spec or the connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub field: Vec<String>,
    pub cause: String,
}

impl Fault {
    pub fn at(field: &[&str], cause: impl Into<String>) -> Self {
        Self {
            field: field.iter().map(|key| (*key).to_owned()).collect(),
            cause: cause.into(),
        }
    }
}
