//! Keeps stored JSON small.

/// Lets serde leave out a field that has its default value, since DynamoDB charges by the kilobyte.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
