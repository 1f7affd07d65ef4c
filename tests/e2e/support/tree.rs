//! App-interface trees, in a sandbox's `source`.

use std::path::Path;

use serde_json::Value;

use super::Sandbox;

pub(crate) const PROD: &str = "source/data/services/parcelway/namespaces/parcelway-prod.yml";
pub(crate) const SETTINGS: &str = "source/data/external-resources/settings.yml";
pub(crate) const RDS_MODULE: &str = "source/data/external-resources/modules/aws-rds.yml";

pub(crate) fn vector(name: &str) -> String {
    std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/vectors")
            .join(name),
    )
    .unwrap()
}

pub(crate) fn vector_lines(name: &str) -> Vec<Value> {
    vector(name)
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

impl Sandbox {
    /// The sample tree and its secrets. Its clusters lose their addresses, so that nothing can call one.
    pub(crate) fn with_sample_tree(self) -> Self {
        std::fs::remove_dir_all(self.file("source")).unwrap();
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors/tree");
        assert!(
            self.program("cp")
                .args(["-R", sample, "source"])
                .status()
                .unwrap()
                .success()
        );
        for cluster in ["egret-tools-1", "heron-prod-1", "heron-stage-1"] {
            self.edit(
                &format!("source/data/openshift/{cluster}/cluster.yml"),
                "serverUrl:",
                "formerServerUrl:",
            );
        }
        self.write(".trimtab/secrets.json", &vector("tree-secrets.json"));
        self
    }
}
