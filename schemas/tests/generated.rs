//! Checks that the committed JSON Schemas match the types. `UPDATE_SCHEMAS=1 cargo test` rewrites
//! them.

use std::path::Path;

use schemars::schema_for;
use trimtab_schemas::Message;
use trimtab_schemas::declaration::Declaration;

#[test]
fn the_committed_json_schemas_are_current() {
    for (name, schema) in [
        ("message", schema_for!(Message)),
        ("declaration", schema_for!(Declaration)),
    ] {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("{name}.schema.json"));
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&file, &generated).unwrap();
        }
        let committed = std::fs::read_to_string(&file).unwrap();
        assert!(
            committed == generated,
            "{name}.schema.json is stale: run UPDATE_SCHEMAS=1 cargo test"
        );
    }
}
