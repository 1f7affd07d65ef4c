//! Resolves the secrets and parent outputs that a run reads.
//!
//! Secret values are read when the run starts, and go nowhere but to the module. Plain outputs are
//! fixed when the run is committed. The exception is a parent whose sensitive outputs the run also
//! reads: its plain outputs are read again with them. See [`parents`].
//!
//! In a nested `Result` here, the outer error is the worker's trouble, such as an outage, and the
//! inner one says why the run cannot have its input.

mod parents;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_backends::store::contents;
use trimtab_backends::{Backends, Store};
use trimtab_effects::input_copy;
use trimtab_effects::snapshot_input::{
    Input, ParentOutputs, Wanted, output_references, with_sensitive_outputs,
};
use trimtab_engine::Known;
use trimtab_schemas::{
    Action, EnvValue, ErrorClass, Module, OutputRef, Outputs, Program, Record, Reference, Run,
    RunError, SecretEntry, SecretRef, StatePath, canonical, input_document, limits, references_in,
    resolve_references,
};
use trimtab_sdk::mask::{maskable_value, texts_of};
use trimtab_sdk::{Invocation, Registry, Resolved};

use crate::error::{Result, WorkerError};

/// Returns the plain (not sensitive) parent outputs that `spec` reads.
pub(crate) async fn parent_outputs(
    store: &dyn Store,
    spec: &Value,
    parents: &Known,
) -> Result<Result<ParentOutputs, RunError>> {
    let mut wanted: BTreeMap<StatePath, Vec<String>> = BTreeMap::new();
    for OutputRef { path, key } in output_references(spec) {
        wanted.entry(path).or_default().push(key);
    }
    let mut found = ParentOutputs::new();
    let mut bytes = 0;
    for (path, keys) in wanted {
        let Some(success) = parents::success_of(parents, &path) else {
            return Ok(Err(format!("{path} has no outputs yet").into()));
        };
        if success.has_unknown_outputs() {
            return Ok(Err(format!(
                "{path} was adopted with no delivered outputs; repeat `trimtab adopt`, or `trimtab request` it"
            )
            .into()));
        }
        let mut outputs: Outputs = contents::load(store, &success.outputs).await?;
        let names = outputs.keys().cloned().collect::<Vec<_>>().join(", ");
        for key in keys {
            match outputs.remove(&key) {
                None if names.is_empty() => {
                    return Ok(Err(
                        format!("{path} has no output `{key}`; it has none").into()
                    ));
                }
                None => {
                    return Ok(Err(
                        format!("{path} has no output `{key}`; it has {names}").into()
                    ));
                }
                Some(output) if output.sensitive => {}
                Some(output) => {
                    bytes += output.value.to_string().len();
                    found
                        .entry(path.clone())
                        .or_default()
                        .insert(key, output.value);
                }
            }
        }
        if bytes > limits::SPEC_BYTES {
            return Ok(Err(format!(
                "the outputs that it reads come to more than {} MiB",
                limits::SPEC_BYTES >> 20
            )
            .into()));
        }
    }
    Ok(Ok(found))
}

/// Builds the invocation that starts the record's run.
pub(crate) async fn invocation(
    backends: &Backends,
    registry: &Registry,
    record: &Record,
    run: &Run,
) -> Result<Result<Invocation, RunError>> {
    let prepare = async {
        let mut invocation = of_snapshot(backends, record, run, Purpose::Run(run.action)).await?;
        if let Ok(invocation) = &mut invocation
            && let Some(driver) = registry.driver_of(&invocation.module.program)
        {
            driver
                .prepare(backends, record, invocation, Default::default())
                .await?;
        }
        Ok(invocation)
    };
    match prepare.await {
        // Fail the run. If it stalled until a person mended an access policy, it would keep its
        // slot.
        Err(WorkerError::Backend(error)) if error.class() == ErrorClass::NeedsPerson => {
            Ok(Err(RunError::of(&error)))
        }
        prepared => prepared,
    }
}

/// Builds the invocation of a run that has already started, for example to learn which values to
/// mask. Unlike [`invocation`], it writes nothing and prepares no driver.
pub(crate) async fn invocation_to_mask(
    backends: &Backends,
    record: &Record,
    run: &Run,
) -> Result<Result<Invocation, RunError>> {
    of_snapshot(backends, record, run, Purpose::Inspect(run.action)).await
}

async fn of_snapshot(
    backends: &Backends,
    record: &Record,
    run: &Run,
    purpose: Purpose,
) -> Result<Result<Invocation, RunError>> {
    let Some(snapshot) = &record.snapshot else {
        return Ok(Err("its record holds no input".into()));
    };
    let input = Input::of(&*backends.store, snapshot).await?;
    Ok(resolve(backends, record, purpose, &input, &snapshot.module)
        .await?
        .map(|resolved| Invocation {
            path: record.path.clone(),
            original_path: record.original_path().clone(),
            run_id: run.id,
            generation: run.generation,
            action: run.action,
            dry_run: false,
            module: snapshot.module.clone(),
            timeout: run.timeout(),
            resolved,
            driver_command: None,
        }))
}

/// Why an input is being resolved.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To start a run. An Apply also saves a copy of the sensitive outputs that it reads.
    Run(Action),
    /// For a dry run or for masking. Nothing is written.
    Inspect(Action),
}

/// Resolves every reference in the input and the module. An `$output` that `plain` lacks is a
/// sensitive one.
pub(crate) async fn resolve(
    backends: &Backends,
    record: &Record,
    purpose: Purpose,
    Input {
        spec,
        plain,
        provision,
    }: &Input,
    module: &Module,
) -> Result<Result<Resolved, RunError>> {
    let named = references_in(spec)
        .into_iter()
        .filter_map(Reference::into_secret);
    let secrets: BTreeSet<SecretRef> = named.chain(module.secrets()).collect();
    let wanted = with_sensitive_outputs(spec, plain);

    // A parent's record is read first and its secret entry second. If the parent succeeds again in
    // between, the old entry is gone, so try once more.
    let mut found = read_values(backends, record, purpose, &secrets, &wanted, plain).await?;
    if found.is_err() {
        found = read_values(backends, record, purpose, &secrets, &wanted, plain).await?;
    }
    // Limit the resolved size, because a small spec may name one large value many times.
    let found = found.and_then(|read| {
        let fits = references_in(spec)
            .iter()
            .try_fold(limits::SPEC_BYTES, |room, reference| {
                room.checked_sub(
                    read.value(reference, plain)
                        .map_or(0, |value| value.to_string().len()),
                )
            });
        fits.map(|_| read).ok_or_else(|| {
            format!(
                "the values that its references stand for come to more than {} MiB",
                limits::SPEC_BYTES >> 20
            )
            .into()
        })
    });
    Ok(found.map(|read| {
        let value_of = |reference: &Reference| read.value(reference, plain).cloned();
        let text_of = |value: &EnvValue| match value {
            EnvValue::Text(text) => text.clone(),
            EnvValue::Secret(secret) => {
                match value_of(&Reference::Secret(secret.clone())).unwrap_or_default() {
                    Value::String(text) => text,
                    other => other.to_string(),
                }
            }
        };
        // A credentials file is one secret, but a module may print a single key from it, so each
        // key is masked too.
        let files = Vec::from_iter(
            module
                .env
                .iter()
                .filter(|(name, _)| name.ends_with("AWS_CREDENTIALS"))
                .map(|(_, value)| text_of(value)),
        );
        let keys = files
            .iter()
            .flat_map(|file| file.lines())
            .filter(|line| line.trim_start().starts_with("aws_"));
        let keys = keys.filter_map(|line| maskable_value(line.split_once('=')?.1));
        Resolved {
            input: input_document(
                record.original_path(),
                &canonical::to_string(&resolve_references(spec, &value_of)),
                provision,
            ),
            connection: match &module.program {
                Program::Builtin { connection } => resolve_references(connection, &value_of),
                _ => Value::Null,
            },
            env: module
                .env
                .iter()
                .map(|(name, value)| (name.clone(), text_of(value)))
                .collect(),
            secrets: read.hidden().flat_map(texts_of).chain(keys).collect(),
            former_outputs: read.former_outputs,
        }
    }))
}

/// The secret values and parent outputs that are read when a run starts.
struct Values {
    secrets: BTreeMap<SecretRef, Value>,
    /// All the outputs that the run reads of each parent from which it reads a sensitive one.
    outputs: BTreeMap<StatePath, Outputs>,
    former_outputs: Vec<String>,
}

impl Values {
    fn value<'a>(&'a self, reference: &Reference, plain: &'a ParentOutputs) -> Option<&'a Value> {
        match reference {
            Reference::Secret(secret) => self.secrets.get(secret),
            Reference::Output(OutputRef { path, key }) => match self.outputs.get(path) {
                Some(outputs) => outputs.get(key).map(|output| &output.value),
                None => plain.get(path)?.get(key),
            },
        }
    }

    /// The values that must be masked.
    fn hidden(&self) -> impl Iterator<Item = &Value> {
        let outputs = self.outputs.values().flat_map(|outputs| outputs.values());
        self.secrets.values().chain(
            outputs
                .filter(|output| output.sensitive)
                .map(|output| &output.value),
        )
    }
}

async fn read_values(
    backends: &Backends,
    record: &Record,
    purpose: Purpose,
    secrets: &BTreeSet<SecretRef>,
    wanted: &Wanted,
    plain: &ParentOutputs,
) -> Result<Result<Values, RunError>> {
    let latest = parents::Latest::read(&*backends.store, record, wanted).await?;
    let own_entry = record
        .observed
        .success
        .as_ref()
        .and_then(|success| success.sensitive_outputs.as_ref());
    let own_entry = own_entry.map(SecretEntry::latest);
    let copy_entry = (!wanted.is_empty()).then(|| input_copy::entry(&record.path));
    // After a move, the input copy stays under the former path until housekeeping moves it.
    let former_entry = record
        .outboxes()
        .find_map(|outbox| outbox.input_copy_from.as_ref())
        .map(input_copy::entry);
    let asked = secrets
        .iter()
        .map(SecretRef::entry)
        .chain(latest.entries())
        .chain(former_entry.clone());
    let entries = backends
        .secrets
        .read(
            asked
                .chain(own_entry.clone())
                .chain(copy_entry.clone())
                .collect(),
        )
        .await?;

    let value_of = |secret: &SecretRef| Ok((secret.clone(), entries.require(secret)?.clone()));
    let secrets = match secrets
        .iter()
        .map(value_of)
        .collect::<Result<_, RunError>>()
    {
        Ok(secrets) => secrets,
        Err(cause) => return Ok(Err(cause)),
    };
    let stored_copy = copy_entry.and_then(|entry| entries.fields(&entry));
    // A Destroy, and each step of a run after its first, continue from the outputs that were
    // applied.
    let continues = match purpose {
        Purpose::Run(Action::Destroy) | Purpose::Inspect(Action::Destroy) => true,
        Purpose::Run(Action::Apply) => record.run.as_ref().is_some_and(|run| run.step.is_some()),
        Purpose::Inspect(Action::Apply) => false,
    };
    let mut outputs = BTreeMap::new();
    for (parent, keys) in wanted {
        let applied = stored_copy
            .or_else(|| entries.fields(former_entry.as_ref()?))
            .filter(|_| continues)
            .and_then(|fields| input_copy::read(fields, parent, keys, plain));
        match parents::choose(
            latest.outputs(parent, keys, &entries),
            applied,
            plain.get(parent),
        ) {
            Ok(chosen) => outputs.insert(parent.clone(), chosen),
            Err(cause) => return Ok(Err(cause)),
        };
    }
    if purpose == Purpose::Run(Action::Apply) && !outputs.is_empty() {
        input_copy::write(backends, &record.path, stored_copy, &outputs).await?;
    }
    let own_fields = own_entry.and_then(|entry| entries.fields(&entry));
    let former_outputs = own_fields
        .into_iter()
        .flat_map(|fields| fields.values())
        .flat_map(texts_of);
    let is_of_tree = record.desired.declared.module.tree.is_some();
    let former_outputs = former_outputs
        .filter(|text| !is_of_tree || maskable_value(text).is_some())
        .collect();
    Ok(Ok(Values {
        secrets,
        outputs,
        former_outputs,
    }))
}
