//! Helpers for writing a Pod's spec.

/// Escapes `text` for a container's argument or variable, in which Kubernetes would expand
/// `$(NAME)`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
