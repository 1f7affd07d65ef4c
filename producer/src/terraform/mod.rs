//! Reads existing Terraform folders, and works out where each resource's state is.
//!
//! [`Root::read`] gathers a root's code. [`locate`] says where the declarations put one resource's
//! state, and [`settle()`] adjusts that to what the resource's record already has.

mod config;
mod files;
mod ignored;
mod root;
mod settle;
mod sharing;
mod state;

pub(crate) use self::files::Checkouts;
pub(crate) use self::root::Root;
pub(crate) use self::settle::{Settled, settle};
pub(crate) use self::sharing::{conflicts, shared_states};
pub(crate) use self::state::{check_backend, locate};
