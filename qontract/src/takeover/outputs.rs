//! Gives adopted resources the outputs that qontract-reconcile delivered to the secret store, so that
//! their dependants need not wait for a run.

use trimtab_backends::store::records;
use trimtab_backends::{Backends, Result};
use trimtab_engine as engine;
use trimtab_schemas::{Id, Output, Outputs, Record, SecretEntry, StatePath};

use crate::delivery::{UPDATED_AT, format};

/// Does so for each of `paths` that awaits its outputs. Returns the paths that got them.
pub(super) async fn import(paths: &[StatePath], backends: &Backends) -> Result<Vec<StatePath>> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let entry_of = |record: &Record| {
        Some(SecretEntry::latest(
            &record.desired.declared.delivery.as_ref()?.secret_store_path,
        ))
    };
    let mut waiting = records::get_known_formats(store, paths).await?;
    waiting.retain(engine::awaits_delivered_outputs);
    let entries = backends
        .secrets
        .read(waiting.iter().filter_map(entry_of).collect())
        .await?;
    let mut done = Vec::new();
    for record in waiting {
        let [.., kind, identifier] = record.path.segments();
        let (prefix, mut outputs) = (format!("{identifier}-{kind}"), Outputs::new());
        let fields = entry_of(&record).and_then(|entry| entries.fields(&entry));
        for (key, value) in fields
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != UPDATED_AT)
        {
            let output = || Output {
                value: value.clone(),
                sensitive: true,
            };
            outputs.extend(
                format::names_of(key, &prefix)
                    .into_iter()
                    .map(|name| (name, output())),
            );
        }
        if outputs.is_empty() {
            continue;
        }
        let produced =
            trimtab_effects::outputs::save(backends, &record.path, Id::default(), outputs).await?;
        done.push(record.path.clone());
        records::update(store, clock, record, |record| {
            engine::with_delivered_outputs(record, &produced, clock.now())
        })
        .await?;
    }
    Ok(done)
}
