//! The built-in types of this binary. To add a type, register it here.

use std::path::PathBuf;

use trimtab_rosa::OcmSettings;
use trimtab_sdk::Registry;

pub(crate) fn builtin_types(ocm: OcmSettings, terraform_home: PathBuf) -> Registry {
    let mut registry = Registry::default();
    trimtab_kubernetes::register(&mut registry, trimtab_qontract::object_maker());
    trimtab_rosa::register(&mut registry, ocm);
    trimtab_certificate::register(&mut registry);
    trimtab_gardener::register(&mut registry);
    trimtab_terraform::register(&mut registry, terraform_home);
    trimtab_qontract::register(&mut registry);
    registry
}
