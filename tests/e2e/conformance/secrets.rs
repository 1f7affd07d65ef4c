use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures::future::try_join_all;
use serde_json::json;
use trimtab_backends::secrets::{Fields, VaultSettings};
use trimtab_backends::{Secrets, SecretsAddress};
use trimtab_schemas::SecretEntry;

use crate::support::block_on;

async fn conforms(secrets: &dyn Secrets) {
    let fields = |value: usize| {
        json!({"text": "é\n", "nested": {"n": value}})
            .as_object()
            .unwrap()
            .clone()
    };
    let paths: Vec<String> = (0..12).map(|n| format!("team/entry-{n}")).collect();
    let read = async || -> BTreeMap<String, Fields> {
        let entries = secrets
            .read(paths.iter().map(SecretEntry::latest).collect())
            .await
            .unwrap();
        paths
            .iter()
            .filter_map(|path| {
                Some((
                    path.clone(),
                    entries.fields(&SecretEntry::latest(path))?.clone(),
                ))
            })
            .collect()
    };
    assert!(read().await.is_empty());

    try_join_all(
        paths
            .iter()
            .enumerate()
            .map(|(n, path)| secrets.write(path, fields(n))),
    )
    .await
    .unwrap();
    assert_eq!(
        read().await,
        paths.iter().cloned().zip((0..).map(fields)).collect()
    );

    let replacement = json!({"other": 1}).as_object().unwrap().clone();
    secrets.write(&paths[0], replacement.clone()).await.unwrap();
    for _ in 0..2 {
        secrets.remove(&paths[1]).await.unwrap();
    }
    let entries = read().await;
    assert_eq!((entries.len(), &entries[&paths[0]]), (11, &replacement));
}

#[test]
fn a_file_conforms_and_only_its_owner_may_read_it() {
    let dir = tempfile::tempdir().unwrap();
    let secrets = SecretsAddress::parse("file://new/secrets.json", dir.path())
        .unwrap()
        .open(&VaultSettings::default())
        .unwrap();
    block_on(conforms(&*secrets));
    assert_eq!(
        dir.path()
            .join("new/secrets.json")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn a_malformed_file_is_neither_quoted_nor_overwritten() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"team": "hunter2"}"#).unwrap();
    let secrets =
        SecretsAddress::parse(&format!("file://{}", file.path().display()), Path::new("/"))
            .unwrap()
            .open(&VaultSettings::default())
            .unwrap();
    let error = block_on(secrets.write("other", Default::default()))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("entry `team`") && !error.contains("hunter2"),
        "{error}"
    );
    assert_eq!(
        std::fs::read_to_string(&file).unwrap(),
        r#"{"team": "hunter2"}"#
    );
}

#[cfg(feature = "servers")]
#[test]
fn vault_conforms_with_both_versions_of_its_engine() {
    for version in [1, 2] {
        let vault = crate::support::Vault::mount(version);
        let settings = VaultSettings::from_iter(vault.variables());
        let variables = std::collections::BTreeMap::from(vault.variables());
        let address = SecretsAddress::parse(&variables["TRIMTAB_SECRETS"], Path::new("/")).unwrap();
        block_on(conforms(&*address.open(&settings).unwrap()));
        assert_eq!(vault.read("team/entry-0"), json!({"other": 1}));
    }
}
