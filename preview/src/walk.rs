//! Does a preview's dry runs: one level of the graph at a time, and the resources of a level in
//! parallel.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::store::{contents, records};
use trimtab_effects::outputs::read_outputs;
use trimtab_effects::snapshot_input::{Input, output_references};
use trimtab_engine::diff::FieldChange;
use trimtab_producer::Plan;
use trimtab_schemas::{Action, OutputRef, Outputs, Program, Record, RunHalt, StatePath};
use trimtab_sdk::{DriverInput, Report, Upstream};
use trimtab_worker::{DryRunOrder, DryRunner, WorkerError};

use crate::inputs::{Footing, Inputs, Outlooks};
use crate::outlook::{Outlook, Trust};
use crate::reach::{Node, Reach};
use crate::rows::{DryResult, DryRun};
use crate::stand_in::StandIns;

pub(crate) type Result<T> = std::result::Result<T, WorkerError>;

/// How many dry runs of dependants a preview does by default, besides those of its changes.
pub const USUAL_EXTRA_DRY_RUNS: usize = 200;

/// How a preview does its dry runs.
pub struct DryRuns<'a> {
    pub runner: &'a DryRunner,
    pub at_once: usize,
    /// The most dry runs to do. The changed resources have the first claim on them.
    pub most: Option<usize>,
}

pub(crate) struct Walk<'a, 'b> {
    reach: &'b Reach<'a>,
    backends: &'b Backends,
    /// The records that the plan has read. A moved one is here under its new path.
    stored: HashMap<&'a StatePath, Option<&'a Record>>,
    /// What each resource that has had its turn would output.
    outlooks: Outlooks<'a>,
    /// All the stand-ins that have been made so far.
    pub(crate) stand_ins: StandIns,
}

/// What came of one resource's turn.
pub(crate) struct Visit {
    pub(crate) dry_run: DryRun,
    /// The changed outputs that it reads.
    pub(crate) fields: Vec<FieldChange>,
    outlook: Outlook,
}

impl From<DryRun> for Visit {
    fn from(dry_run: DryRun) -> Self {
        let outlook = Outlook::unseen(dry_run.result != DryResult::Failed);
        Self {
            dry_run,
            fields: Vec::new(),
            outlook,
        }
    }
}

impl<'a, 'b> Walk<'a, 'b> {
    pub(crate) fn new(plan: &'a Plan<'a>, reach: &'b Reach<'a>, backends: &'b Backends) -> Self {
        let changes = plan.changes.iter();
        Self {
            reach,
            backends,
            stored: changes
                .map(|change| (&change.path, change.stored.as_deref()))
                .collect(),
            outlooks: Outlooks::new(),
            stand_ins: StandIns::default(),
        }
    }

    pub(crate) async fn all(
        &mut self,
        dry_runs: DryRuns<'_>,
    ) -> Result<HashMap<&'a StatePath, (DryRun, Vec<FieldChange>)>> {
        let reach = self.reach;
        let changes = reach
            .reached
            .iter()
            .filter(|path| reach.node(path).starts_run())
            .count();
        let most = dry_runs.most.unwrap_or(changes + USUAL_EXTRA_DRY_RUNS);
        let (mut for_changes, mut for_dependants) =
            (most.min(changes), most.saturating_sub(changes));
        let mut done = HashMap::new();
        for mut level in reach.levels() {
            level.retain(|path| self.needs_dry_run(reach.node(path)));
            let turns = level.iter().map(|path| {
                let (node, walk) = (reach.node(path), &*self);
                let room = if node.starts_run() {
                    &mut for_changes
                } else {
                    &mut for_dependants
                };
                let has_room =
                    !node.is_foreign && room.checked_sub(1).inspect(|left| *room = *left).is_some();
                async move {
                    let visit = if has_room {
                        walk.visit(node, dry_runs.runner).await?
                    } else if node.is_foreign {
                        DryRun::not_done(
                            DryResult::Skipped,
                            "it belongs to another source".to_owned(),
                        )
                        .into()
                    } else {
                        DryRun::not_done(
                            DryResult::LeftOut,
                            format!("--max-dry-runs is {most}; raise it"),
                        )
                        .into()
                    };
                    Ok::<_, WorkerError>((node.path, visit))
                }
            });
            let visits: Vec<_> = stream::iter(turns)
                .buffer_unordered(dry_runs.at_once)
                .try_collect()
                .await?;
            for (path, visit) in visits {
                self.stand_ins.extend(&visit.outlook.stand_ins);
                self.outlooks.insert(path, visit.outlook);
                done.insert(path, (visit.dry_run, visit.fields));
            }
        }
        Ok(done)
    }

    /// A branch stops where no output would change. Code that reads states may skip generations, so
    /// for such code any ancestor counts.
    fn needs_dry_run(&self, node: &Node<'a>) -> bool {
        let alters = |path: &&StatePath| {
            self.outlooks
                .get(*path)
                .is_some_and(|outlook| outlook.alters_outputs)
        };
        node.starts_run()
            || node.parents.iter().any(alters)
            || (node.reads_remote_state && self.reach.ancestors(node.path).iter().any(alters))
    }

    /// Returns the resource's record as it is now, if it has one.
    async fn record(&self, path: &StatePath) -> Result<Option<Record>> {
        match self.stored.get(path) {
            Some(record) => Ok(record.cloned()),
            None => Ok(records::get(&*self.backends.store, path).await?),
        }
    }

    /// Returns the record as `apply` would leave it, and its spec.
    async fn as_applied(&self, node: &Node<'a>) -> Result<Option<(Record, Value)>> {
        let (stored, clock) = (self.record(node.path).await?, &self.backends.clock);
        if let Some(wanted) = node.change.and_then(|change| change.wanted.as_ref()) {
            let record = trimtab_engine::declare(
                node.path,
                stored.as_ref(),
                &wanted.declared(),
                &Default::default(),
                clock.now(),
                clock.fresh_id(),
            );
            return Ok(record.or(stored).zip(wanted.resource.data.parse().ok()));
        }
        let Some(record) = stored else {
            return Ok(None);
        };
        let spec = contents::load(&*self.backends.store, &record.desired.declared.input).await?;
        Ok(Some((record, spec)))
    }

    /// Returns a record's outputs, or `None` if it has none yet. Sensitive values are null unless
    /// `wants` one of them.
    async fn outputs_of(
        &self,
        record: &Record,
        wants: impl Fn(&str) -> bool,
    ) -> Result<Option<Outputs>> {
        let Some(success) = record
            .observed
            .success
            .as_ref()
            .filter(|success| !success.has_unknown_outputs())
        else {
            return Ok(None);
        };
        let (store, secrets) = (&*self.backends.store, &*self.backends.secrets);
        let plain = read_outputs(success, store, None).await?;
        if plain
            .iter()
            .any(|(name, output)| output.sensitive && wants(name))
        {
            return Ok(Some(read_outputs(success, store, Some(secrets)).await?));
        }
        Ok(Some(plain))
    }

    /// Returns a parent that `record` may not read. A Destroy reads none.
    async fn forbidden_parent(&self, record: &Record) -> Result<Option<StatePath>> {
        let declared = &record.desired.declared;
        for path in declared.parents.iter().filter(|_| !declared.delete) {
            if self
                .record(path)
                .await?
                .is_some_and(|parent| !parent.desired.declared.is_readable_by(&declared.source))
            {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    async fn inputs(
        &self,
        references: &BTreeSet<OutputRef>,
    ) -> Result<std::result::Result<Inputs, DryRun>> {
        let mut present = BTreeMap::new();
        for path in BTreeSet::from_iter(references.iter().map(|reference| &reference.path)) {
            let wants = |key: &str| {
                references.contains(&OutputRef {
                    path: path.clone(),
                    key: key.to_owned(),
                })
            };
            if let Some(record) = self.record(path).await?
                && let Some(outputs) = self.outputs_of(&record, wants).await?
            {
                present.insert(path.clone(), outputs);
            }
        }
        Ok(Inputs::resolve(references, &self.outlooks, &present))
    }

    /// Returns a parent that has never run, if the resource reads what its parents made without
    /// naming it as an `$output`. A tree's module does that, and so does a built-in type with `from`.
    async fn missing_parent(
        &self,
        node: &Node<'a>,
        record: &Record,
        spec: &Value,
    ) -> Result<Option<&'a StatePath>> {
        let module = &record.desired.declared.module;
        let is_builtin = matches!(module.program, Program::Builtin { .. });
        if module.tree.is_some() || (is_builtin && spec.get("from").is_some()) {
            for parent in &node.parents {
                if self
                    .record(parent)
                    .await?
                    .is_none_or(|parent| parent.observed.success.is_none())
                {
                    return Ok(Some(parent));
                }
            }
        }
        Ok(None)
    }

    /// The outlooks of the ancestors whose Terraform states the resource's code may read.
    fn readable_ancestors(&self, node: &Node<'a>) -> Vec<(&'a StatePath, &Outlook)> {
        let ancestors = node
            .reads_remote_state
            .then(|| self.reach.ancestors(node.path));
        let with_outlook = |path| Some((path, self.outlooks.get(path)?));
        ancestors
            .into_iter()
            .flatten()
            .filter_map(with_outlook)
            .collect()
    }

    /// Returns a Terraform ancestor of which neither the store nor a plan tells the outputs. Its state
    /// may exist already, and nothing says which of its outputs to hide.
    async fn unplanned_ancestor(&self, node: &Node<'a>) -> Result<Option<&'a StatePath>> {
        for (path, _) in self
            .readable_ancestors(node)
            .into_iter()
            .filter(|(_, outlook)| !outlook.is_complete)
        {
            let wanted = self
                .reach
                .node(path)
                .change
                .and_then(|change| change.wanted.as_ref());
            if wanted.is_some_and(|wanted| wanted.resource.module.program.terraform().is_some())
                && self
                    .record(path)
                    .await?
                    .is_none_or(|record| record.observed.success.is_none())
            {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn upstream(&self, node: &Node<'a>, inputs: &Inputs) -> Upstream {
        let ancestors = self.readable_ancestors(node).into_iter();
        let states = ancestors.filter_map(|(_, outlook)| outlook.state.clone());
        let states = Vec::from_iter(states);
        // Pass on only the stand-ins that this run can meet. A Job's input is limited in size.
        let of_states = states
            .iter()
            .flat_map(|state| state.outputs.values().map(|output| &output.value));
        let values = inputs
            .values
            .values()
            .flat_map(|outputs| outputs.values())
            .chain(of_states);
        let is_untyped = |text: &String| {
            self.stand_ins.untyped.contains(text) || inputs.stand_ins.untyped.contains(text)
        };
        Upstream {
            untyped: values
                .flat_map(trimtab_sdk::mask::texts_of)
                .filter(is_untyped)
                .collect(),
            states,
        }
    }

    async fn visit(&self, node: &Node<'a>, runner: &DryRunner) -> Result<Visit> {
        let skipped = |cause: String| Ok(DryRun::not_done(DryResult::Skipped, cause).into());
        let Some((record, spec)) = self.as_applied(node).await? else {
            return skipped("its record was removed just now".to_owned());
        };
        let declared = &record.desired.declared;
        if declared.delete && record.snapshot.is_none() {
            return Ok(DryRun::not_done(
                DryResult::NothingToDestroy,
                "it never ran, so there is nothing to destroy",
            )
            .into());
        } else if let Some(lack) = runner.lack_for(&trimtab_engine::next_module(&record).program) {
            return skipped(lack.to_owned());
        } else if let Some(parent) = self.forbidden_parent(&record).await? {
            return skipped(format!("the source of {parent} does not share it"));
        } else if let Some(parent) = self.missing_parent(node, &record, &spec).await? {
            return skipped(format!("{parent} does not exist yet"));
        } else if let Some(ancestor) = self.unplanned_ancestor(node).await? {
            return skipped(format!(
                "it may read the state of {ancestor}, which has no plan"
            ));
        }
        let (action, input, mut inputs) = match record.snapshot.as_ref().filter(|_| declared.delete)
        {
            Some(last) => (
                Action::Destroy,
                Input::of(&*self.backends.store, last).await?,
                Inputs::default(),
            ),
            None => match self.inputs(&output_references(&spec)).await? {
                Ok(inputs) => (
                    Action::Apply,
                    Input {
                        spec,
                        plain: inputs.values.clone(),
                        provision: declared.provision.clone(),
                    },
                    inputs,
                ),
                Err(dry_run) => return Ok(dry_run.into()),
            },
        };
        let wanted = node.change.and_then(|change| change.wanted.as_ref());
        let for_driver = DriverInput {
            unstored_code: wanted
                .and_then(|wanted| wanted.resource.code())
                .map(|code| &**code),
            upstream: self.upstream(node, &inputs),
            command: None,
        };
        let mut secrets = std::mem::take(&mut inputs.secrets);
        for (_, outlook) in self.readable_ancestors(node) {
            secrets.extend_from_slice(&outlook.state_secrets);
        }
        let report = runner
            .run(DryRunOrder {
                record: &record,
                action,
                input,
                secrets,
                for_driver,
            })
            .await?;
        self.note_other_links(node, &report, &mut inputs);
        self.conclude(&record, report, inputs).await
    }

    /// Notes what the dry run rests on besides its `$output`s: the states that it read, and the
    /// ancestors that it may look at in some other way.
    fn note_other_links(&self, node: &Node<'a>, report: &Report, inputs: &mut Inputs) {
        let states_read = report
            .foresight
            .iter()
            .flat_map(|foresight| &foresight.states_read);
        let states_read = HashSet::<_>::from_iter(states_read);
        for (path, outlook) in states_read
            .iter()
            .filter_map(|path| self.outlooks.get_key_value(*path))
        {
            outlook
                .outputs
                .keys()
                .for_each(|key| inputs.footing.reads(path, key, outlook));
        }
        let parents = node
            .parents
            .iter()
            .filter_map(|path| Some((*path, self.outlooks.get(*path)?)));
        for (parent, outlook) in parents.chain(self.readable_ancestors(node)) {
            let is_surely_idle = outlook.is_idle && outlook.trust == Trust::Exact;
            let is_read = states_read.contains(parent) || inputs.values.contains_key(parent);
            if outlook.alters_outputs && !is_surely_idle && !is_read {
                inputs.footing.doubt(
                    Trust::Blind,
                    format!("{parent} changes too, and this plan sees it as it is today"),
                );
                inputs.footing.has_invention |=
                    self.stored.get(parent).is_some_and(Option::is_none);
            }
        }
    }

    async fn conclude(&self, record: &Record, report: Report, inputs: Inputs) -> Result<Visit> {
        let Footing {
            reasons,
            trust,
            has_invention,
        } = inputs.footing;
        let mut foresight = report
            .foresight
            .map(|foresight| *foresight)
            .unwrap_or_default();
        let (result, cause, outputs) = match report.result {
            Ok(outputs) => (DryResult::Passed, None, Some(outputs)),
            Err(error) if report.halt == Some(RunHalt::Held) => {
                (DryResult::Held, Some(error.cause), None)
            }
            Err(error) if has_invention && !foresight.is_failure_certain => (
                DryResult::Skipped,
                Some(format!(
                    "it failed, perhaps only for lack of real values: {}",
                    error.cause
                )),
                None,
            ),
            Err(error) => (DryResult::Failed, Some(error.cause), None),
        };
        let planned = foresight
            .outputs
            .take()
            .filter(|_| result != DryResult::Failed);
        let is_planned = |name: &str| {
            planned
                .iter()
                .chain(&outputs)
                .any(|outputs| outputs.contains_key(name))
        };
        let present = self
            .outputs_of(record, is_planned)
            .await?
            .unwrap_or_default();
        let mut outlook = match (planned, outputs) {
            (Some(planned), _) => Outlook::of_plan(record, planned, foresight, &present),
            (None, Some(outputs)) => Outlook::of_module(outputs, &present),
            (None, None) => Outlook::unseen(result != DryResult::Failed),
        };
        outlook.is_idle = report
            .changes
            .as_ref()
            .is_some_and(|changes| changes.is_empty());
        outlook.alters_outputs |= trust == Trust::Blind && !outlook.outputs.is_empty();
        (outlook.trust, outlook.rests_on_invention) = (trust, has_invention);
        outlook.stand_ins.extend(&inputs.stand_ins);
        let dry_run = DryRun {
            result,
            cause,
            log: report.log,
            changes: report.changes,
            forecast: reasons.into_iter().collect(),
        };
        Ok(Visit {
            dry_run,
            fields: inputs.fields,
            outlook,
        })
    }
}
