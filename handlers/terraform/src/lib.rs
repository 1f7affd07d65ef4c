//! Runs `terraform:` modules, and the built-in type `aws/*/tgw-attachment/*`.
//!
//! For these, trimtab's own binary is the module. It runs as a process or in a Job, where it is
//! called the driver. The driver has `tofu` or `terraform` (the tool) make a plan, checks the plan,
//! and applies that same plan if it may. The plan never leaves the run's scratch folder.
//!
//! Start at `Driver::plan_and_apply` in `driver`.
//!
//! - `hooks` is the worker's side, and `order` holds what worker and driver tell each other.
//! - `prepare`, `work_folder` and `tool` set up the scratch folder and run the tool. `progress`
//!   logs how far it has got.
//! - `plan` reads a plan. `guard`, `copies` and `rds` decide whether it may be applied, and
//!   `approval` holds it for a person.
//! - `attributes` and `shown` list a plan's values. `run_secrets` and `secrets_in_state` find the
//!   secrets to hide among them.
//! - `preview` joins a dry run to those of its ancestors and dependants.
//! - `state` and `relocate` find, check, move and save the Terraform state.
//! - `aws` holds credentials and calls to AWS. `tgw` writes the code for transit gateways.

mod approval;
mod attributes;
mod aws;
mod context;
mod copies;
mod driver;
mod guard;
mod hooks;
mod order;
mod plan;
mod prepare;
mod preview;
mod progress;
mod rds;
mod relocate;
mod run_secrets;
mod secrets_in_state;
mod shown;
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
