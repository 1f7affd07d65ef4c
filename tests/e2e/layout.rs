//! The crates use each other only as the table in `docs/architecture.md` allows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The name by which the table knows the crate in `folder`.
fn row_of(folder: &Path) -> String {
    match folder.strip_prefix(ROOT).unwrap().to_str().unwrap() {
        "" => "cli".to_owned(),
        inside if inside.starts_with("handlers/") => "handlers/*".to_owned(),
        inside => inside.to_owned(),
    }
}

/// Each row of the table, with the rows that it may use.
fn allowed_arrows() -> BTreeMap<String, BTreeSet<String>> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let table = page.split_once("| May use |\n|---|---|---|\n").unwrap().1;
    let rows = table.lines().take_while(|line| line.starts_with('|'));
    let mut allowed = BTreeMap::from_iter(rows.map(|row| {
        let cells = Vec::from_iter(row.split('|'));
        let used = cells[3].split('`').skip(1).step_by(2).map(str::to_owned);
        let folder = cells[1].trim_matches([' ', '`', '/']);
        (folder.to_owned(), BTreeSet::from_iter(used))
    }));
    let product = allowed.keys().filter(|row| !row.starts_with("tests/"));
    allowed.insert("cli".to_owned(), product.cloned().collect());
    allowed
}

#[test]
fn each_crate_has_a_row_in_the_architecture_and_uses_only_what_that_allows() {
    let metadata = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(ROOT)
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let (allowed, mut seen) = (allowed_arrows(), BTreeSet::new());
    for package in metadata["packages"].as_array().unwrap() {
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        let row = row_of(manifest.parent().unwrap());
        let dependencies = package["dependencies"].as_array().unwrap();
        for folder in dependencies.iter().filter_map(|used| used["path"].as_str()) {
            let used = row_of(Path::new(folder));
            let may_use = allowed.get(&row).is_some_and(|rows| rows.contains(&used));
            assert!(may_use, "{} may not use {folder}", package["name"]);
        }
        seen.insert(row);
    }
    assert_eq!(seen, allowed.into_keys().collect());
}
