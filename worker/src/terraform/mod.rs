//! `terraform:` modules. trimtab's own binary is then the module: as a process or in a Job, it plans, reads
//! the plan, and applies that very plan if it may. The plan never leaves its scratch folder.

mod aws;
mod copies;
mod driver;
mod guard;
mod order;
mod plan;
mod prepare;
mod rds;
mod relocate;
mod state;
mod tgw;
mod tool;
mod work_folder;

pub use self::driver::run_terraform;
pub use self::order::TERRAFORM_ARGUMENT;
pub(crate) use self::order::{HOME_VARIABLE, add_order, is_passed_on, read_logged_verdict, read_verdict};
pub(crate) use self::tgw::TgwAttachment;
