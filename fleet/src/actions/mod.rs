//! The changes that operators make to a fleet. Each is one function, which its command calls, as
//! does its API route if it has one.

mod cancel;
mod consent;
pub mod dead_letters;
mod forget;
mod lost_host;
pub mod pauses;
mod request;

pub use self::cancel::cancel;
pub use self::consent::{approve, unlock};
pub use self::forget::{Remover, forget};
pub use self::lost_host::recover;
pub use self::request::{Chosen, foresee_request, request};
