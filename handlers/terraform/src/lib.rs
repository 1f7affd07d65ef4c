//! `terraform:` modules. trimtab's own binary is then the module: as a process or in a Job, it plans, reads
//! the plan, and applies that very plan if it may. The plan never leaves its scratch folder.

mod aws;
mod copies;
mod driver;
mod guard;
mod hooks;
mod order;
mod plan;
mod prepare;
mod rds;
mod relocate;
mod state;
mod tgw;
mod tool;
mod work_folder;

use std::path::PathBuf;

use trimtab_sdk::Registry;

pub use self::driver::run_terraform;
pub use self::order::TERRAFORM_ARGUMENT;

/// `home` is the absolute path under which process runs cache providers and keep local state.
pub fn register(registry: &mut Registry, home: PathBuf) {
    registry.add_driver(hooks::Hooks { home });
    registry.add_driven_type(tgw::TgwAttachment);
}
