//! Resolves what a run reads. Plain outputs are fixed when the run is committed. Secret values are
//! read when it starts, and go nowhere but to the module.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_backends::secrets::Fields;
use trimtab_backends::store::{contents, records};
use trimtab_backends::{Backends, Store};
use trimtab_engine::Known;
use trimtab_schemas::{
    Action, EnvValue, Module, OutputRef, Outputs, Program, Provision, Record, Reference, Run, SecretEntry,
    SecretRef, StatePath, canonical, input_document, limits, references_in, resolve_references,
};

use crate::error::Result;
use crate::mask::{telling_text, texts_of};
use crate::runners::{Invocation, Resolved};

/// Parent → name → value.
pub(crate) type ParentOutputs = BTreeMap<StatePath, BTreeMap<String, Value>>;

/// Why a run cannot have its input. It is the run's failure, not the delivery's.
pub(crate) type Unresolvable = String;

fn output_references(spec: &Value) -> BTreeSet<OutputRef> {
    let output_of = |reference| if let Reference::Output(output) = reference { Some(output) } else { None };
    references_in(spec).into_iter().filter_map(output_of).collect()
}

/// The plain outputs that `spec` reads.
pub(crate) async fn parent_outputs(
    store: &dyn Store,
    spec: &Value,
    parents: &Known,
) -> Result<Result<ParentOutputs, Unresolvable>> {
    let mut wanted: BTreeMap<StatePath, Vec<String>> = BTreeMap::new();
    for OutputRef { path, key } in output_references(spec) {
        wanted.entry(path).or_default().push(key);
    }
    let mut found = ParentOutputs::new();
    let mut bytes = 0;
    for (path, keys) in wanted {
        let Some(success) = parents.get(&path).and_then(|record| record.as_ref()?.observed.success.as_ref())
        else {
            return Ok(Err(format!("{path} has no outputs yet")));
        };
        if success.is_adopted() {
            return Ok(Err(format!(
                "{path} was adopted, and has no outputs until it has run; `trimtab request` it"
            )));
        }
        let mut outputs: Outputs = contents::load(store, &success.outputs).await?;
        let names = outputs.keys().cloned().collect::<Vec<_>>().join(", ");
        for key in keys {
            match outputs.remove(&key) {
                None if names.is_empty() => {
                    return Ok(Err(format!("{path} has no output `{key}`; it has none")));
                }
                None => return Ok(Err(format!("{path} has no output `{key}`; it has {names}"))),
                Some(output) if output.sensitive => {}
                Some(output) => {
                    bytes += output.value.to_string().len();
                    found.entry(path.clone()).or_default().insert(key, output.value);
                }
            }
        }
        if bytes > limits::SPEC_BYTES {
            return Ok(Err(format!(
                "the outputs that it reads come to more than {} MiB",
                limits::SPEC_BYTES >> 20
            )));
        }
    }
    Ok(Ok(found))
}

/// What the record's run is to be started with.
pub(crate) async fn invocation(
    backends: &Backends,
    record: &Record,
    run: &Run,
) -> Result<Result<Invocation, Unresolvable>> {
    let mut invocation = of_snapshot(backends, record, run, Purpose::Run(run.action)).await?;
    if let Ok(invocation) = &mut invocation {
        crate::terraform::add_order(&*backends.store, record, invocation, None).await?;
    }
    Ok(invocation)
}

/// The same for a run that has started, only to learn which values are secret.
pub(crate) async fn invocation_to_mask(
    backends: &Backends,
    record: &Record,
    run: &Run,
) -> Result<Result<Invocation, Unresolvable>> {
    of_snapshot(backends, record, run, Purpose::Look(run.action)).await
}

async fn of_snapshot(
    backends: &Backends,
    record: &Record,
    run: &Run,
    purpose: Purpose,
) -> Result<Result<Invocation, Unresolvable>> {
    let Some(snapshot) = &record.snapshot else { return Ok(Err("its record holds no input".to_owned())) };
    let input = Input::of(&*backends.store, snapshot).await?;
    Ok(resolve(backends, record, purpose, &input, &snapshot.module).await?.map(|resolved| Invocation {
        path: record.path.clone(),
        original_path: record.original_path().clone(),
        run_id: run.id,
        generation: run.generation,
        action: run.action,
        dry_run: false,
        module: snapshot.module.clone(),
        timeout: run.timeout(),
        resolved,
    }))
}

/// All of a run's input but its secret values.
pub(crate) struct Input {
    pub(crate) spec: Value,
    pub(crate) plain: ParentOutputs,
    pub(crate) provision: Provision,
}

impl Input {
    pub(crate) async fn of(store: &dyn Store, snapshot: &trimtab_schemas::Snapshot) -> Result<Self> {
        Ok(Self {
            spec: contents::load(store, &snapshot.input).await?,
            plain: contents::load(store, &snapshot.parent_outputs).await?,
            provision: snapshot.provision.clone(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Run(Action),
    /// It writes nothing.
    Look(Action),
}

/// Where the sensitive outputs that a resource last read are kept, for a Destroy that comes after its
/// parent has stopped giving them.
pub(crate) fn kept_entry(path: &StatePath) -> String {
    format!("trimtab/inputs/{path}")
}

/// An `$output` that `plain` lacks is a sensitive one, and is read from the parent's latest success.
pub(crate) async fn resolve(
    backends: &Backends,
    record: &Record,
    purpose: Purpose,
    Input { spec, plain, provision }: &Input,
    module: &Module,
) -> Result<Result<Resolved, Unresolvable>> {
    let plain_value = |output: &OutputRef| plain.get(&output.path)?.get(&output.key);
    let references =
        references_in(spec).into_iter().chain(module.secrets().into_iter().map(Reference::Secret));
    let hidden: BTreeSet<Reference> = references
        .filter(|reference| !matches!(reference, Reference::Output(output) if plain_value(output).is_some()))
        .collect();

    // A parent that succeeds between the two reads takes its old entry away, so look twice.
    let mut found = read_hidden(backends, record, purpose, &hidden).await?;
    if found.is_err() {
        found = read_hidden(backends, record, purpose, &hidden).await?;
    }
    // A small spec may name one large value many times.
    let found = found.and_then(|hidden| {
        let fits = references_in(spec).iter().try_fold(limits::SPEC_BYTES, |room, reference| {
            let value = match reference {
                Reference::Output(output) if let Some(value) = plain_value(output) => Some(value),
                _ => hidden.values.get(reference),
            };
            room.checked_sub(value.map_or(0, |value| value.to_string().len()))
        });
        fits.map(|_| hidden).ok_or_else(|| {
            format!(
                "the values that its references stand for come to more than {} MiB",
                limits::SPEC_BYTES >> 20
            )
        })
    });
    Ok(found.map(|Hidden { values, former_outputs }| {
        let value_of = |reference: &Reference| match reference {
            Reference::Output(output) if let Some(value) = plain_value(output) => Some(value.clone()),
            _ => values.get(reference).cloned(),
        };
        let text_of = |value: &EnvValue| match value {
            EnvValue::Text(text) => text.clone(),
            EnvValue::Secret(secret) => {
                match value_of(&Reference::Secret(secret.clone())).unwrap_or_default() {
                    Value::String(text) => text,
                    other => other.to_string(),
                }
            }
        };
        // A credentials file is one secret, but its keys are printed one by one.
        let files = Vec::from_iter(
            module
                .env
                .iter()
                .filter(|(name, _)| name.ends_with("AWS_CREDENTIALS"))
                .map(|(_, value)| text_of(value)),
        );
        let keys =
            files.iter().flat_map(|file| file.lines()).filter(|line| line.trim_start().starts_with("aws_"));
        let keys = keys.filter_map(|line| telling_text(line.split_once('=')?.1));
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
            env: module.env.iter().map(|(name, value)| (name.clone(), text_of(value))).collect(),
            secrets: values.values().flat_map(texts_of).chain(keys).collect(),
            former_outputs,
        }
    }))
}

struct Hidden {
    values: BTreeMap<Reference, Value>,
    former_outputs: Vec<String>,
}

async fn read_hidden(
    backends: &Backends,
    record: &Record,
    purpose: Purpose,
    hidden: &BTreeSet<Reference>,
) -> Result<Result<Hidden, Unresolvable>> {
    let own_entry = record.observed.success.as_ref().and_then(|success| success.sensitive_outputs.as_ref());
    let parent_of = |reference: &Reference| {
        if let Reference::Output(output) = reference { Some(output.path.clone()) } else { None }
    };
    let parent_paths: Vec<StatePath> = hidden.iter().filter_map(parent_of).collect();
    let parents = if parent_paths.is_empty() {
        Known::new()
    } else {
        records::get_each(&*backends.store, &parent_paths).await?
    };
    let place_of = |reference: &Reference| match reference {
        Reference::Secret(secret) => Some(secret.clone()),
        Reference::Output(output) => {
            let success = parents.get(&output.path)?.as_ref()?.observed.success.as_ref()?;
            Some(SecretRef {
                path: success.sensitive_outputs.clone()?,
                field: output.key.clone(),
                version: None,
            })
        }
    };
    let kept_entry = (!parent_paths.is_empty()).then(|| SecretEntry::latest(kept_entry(&record.path)));
    let own_entry = own_entry.map(SecretEntry::latest);
    let wanted = hidden.iter().filter_map(place_of).map(|secret| secret.entry());
    let entries =
        backends.secrets.read(wanted.chain(own_entry.clone()).chain(kept_entry.clone()).collect()).await?;
    let kept = kept_entry.as_ref().and_then(|entry| entries.fields(entry));
    let kept_name = |reference: &Reference| match reference {
        Reference::Output(output) => Some(format!("{} {}", output.path, output.key)),
        Reference::Secret(_) => None,
    };
    let is_destroy = matches!(purpose, Purpose::Run(Action::Destroy) | Purpose::Look(Action::Destroy));

    let mut values = BTreeMap::new();
    for reference in hidden {
        let last_read = || kept.filter(|_| is_destroy)?.get(&kept_name(reference)?);
        let Some(value) = place_of(reference).and_then(|secret| entries.get(&secret)).or_else(last_read)
        else {
            let what = match reference {
                Reference::Secret(secret) => secret.to_string(),
                Reference::Output(output) => format!("sensitive output `{}` of {}", output.key, output.path),
            };
            let entry = place_of(reference).map_or_else(|| SecretEntry::latest(""), |secret| secret.entry());
            return Ok(Err(format!("{what} {}", entries.absence(&entry))));
        };
        values.insert(reference.clone(), value.clone());
    }
    if let (Some(entry), Purpose::Run(Action::Apply)) = (&kept_entry, purpose) {
        let read: Fields = values
            .iter()
            .filter_map(|(reference, value)| Some((kept_name(reference)?, value.clone())))
            .collect();
        if kept != Some(&read) {
            backends.secrets.write(&entry.path, read).await?;
        }
    }
    let own_fields = own_entry.and_then(|entry| entries.fields(&entry));
    let former_outputs = own_fields.into_iter().flat_map(|fields| fields.values()).flat_map(texts_of);
    let is_of_tree = record.desired.declared.module.tree.is_some();
    let former_outputs = former_outputs.filter(|text| !is_of_tree || telling_text(text).is_some()).collect();
    Ok(Ok(Hidden { values, former_outputs }))
}

/// For a value, such as a connection, whose only references are to secrets.
pub(crate) async fn resolve_secrets(
    store: &dyn trimtab_backends::Secrets,
    value: &Value,
) -> Result<Result<Value, Unresolvable>> {
    let secrets: Vec<SecretRef> =
        references_in(value).into_iter().filter_map(Reference::into_secret).collect();
    let entries = store.read(secrets.iter().map(SecretRef::entry).collect()).await?;
    let found = secrets.iter().try_for_each(|secret| entries.require(secret).map(drop));
    Ok(found.map(|()| {
        resolve_references(value, &|reference| entries.get(&reference.clone().into_secret()?).cloned())
    }))
}
