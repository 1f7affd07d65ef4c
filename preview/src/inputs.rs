//! Gives a dry run the outputs that its parents would have, and notes what it then rests on. Nothing
//! here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use trimtab_effects::snapshot_input::ParentOutputs;
use trimtab_engine::diff::FieldChange;
use trimtab_schemas::changes::{HIDDEN, UNKNOWN};
use trimtab_schemas::{Output, OutputRef, Outputs, StatePath};
use trimtab_sdk::mask::texts_of;

use crate::outlook::{Outlook, Trust};
use crate::rows::{DryResult, DryRun};
use crate::stand_in::{StandIns, Unknown};

pub(crate) type Outlooks<'a> = HashMap<&'a StatePath, Outlook>;

/// What a dry run rests on that is not certain.
#[derive(Debug, Default)]
pub(crate) struct Footing {
    /// Why the dry run is a forecast.
    pub(crate) reasons: BTreeSet<String>,
    pub(crate) trust: Trust,
    /// Whether it rests on a value that was invented, which may be why it fails.
    pub(crate) has_invention: bool,
}

impl Footing {
    pub(crate) fn doubt(&mut self, trust: Trust, reason: String) {
        self.trust = self.trust.max(trust);
        self.reasons.insert(reason);
    }

    /// Notes that the dry run reads the planned output `key` of `parent`.
    pub(crate) fn reads(&mut self, parent: &StatePath, key: &str, outlook: &Outlook) {
        if outlook.unknown.contains(key) {
            let trust = if outlook.stand_ins.has_blind_spot {
                Trust::Blind
            } else {
                Trust::Forecast
            };
            self.doubt(
                trust,
                format!("`{key}` of {parent} is known only after apply"),
            );
            self.has_invention = true;
        }
        if outlook.trust != Trust::Exact {
            self.doubt(
                outlook.trust,
                format!("the plan of {parent} is a forecast too"),
            );
            self.has_invention |= outlook.rests_on_invention;
        }
    }
}

/// The parents' outputs that one dry run reads.
#[derive(Default)]
pub(crate) struct Inputs {
    /// All the values, sensitive ones too.
    pub(crate) values: ParentOutputs,
    /// The texts of the sensitive ones.
    pub(crate) secrets: Vec<String>,
    /// The values that would change.
    pub(crate) fields: Vec<FieldChange>,
    /// The stand-ins for outputs that a parent does not have yet, and whose dry run did not give.
    pub(crate) stand_ins: StandIns,
    pub(crate) footing: Footing,
}

impl Inputs {
    /// Resolves `references`. `present` has the stored outputs of each parent that has any. An error
    /// is the dry run's result.
    pub(crate) fn resolve(
        references: &BTreeSet<OutputRef>,
        outlooks: &Outlooks<'_>,
        present: &BTreeMap<StatePath, Outputs>,
    ) -> Result<Self, DryRun> {
        let mut inputs = Self::default();
        for OutputRef { path, key } in references {
            let stored = present.get(path).and_then(|outputs| outputs.get(key));
            let output = match (outlooks.get(path), stored) {
                (Some(outlook), _) => inputs.planned(path, key, outlook, stored)?,
                (None, Some(stored)) => stored.clone(),
                (None, None) if present.contains_key(path) => {
                    return Err(DryRun::not_done(
                        DryResult::Failed,
                        format!("{path} has no output `{key}`"),
                    ));
                }
                (None, None) => {
                    return Err(DryRun::not_done(
                        DryResult::Skipped,
                        format!("{path} has no outputs yet"),
                    ));
                }
            };
            if output.sensitive {
                inputs.secrets.extend(texts_of(&output.value));
            }
            inputs
                .values
                .entry(path.clone())
                .or_default()
                .insert(key.clone(), output.value);
        }
        Ok(inputs)
    }

    fn planned(
        &mut self,
        parent: &StatePath,
        key: &str,
        outlook: &Outlook,
        stored: Option<&Output>,
    ) -> Result<Output, DryRun> {
        let output = match (outlook.outputs.get(key), stored) {
            (Some(planned), _) => {
                self.footing.reads(parent, key, outlook);
                planned.clone()
            }
            (None, _) if outlook.is_complete => {
                return Err(DryRun::not_done(
                    DryResult::Failed,
                    format!("{parent} would have no output `{key}`"),
                ));
            }
            (None, Some(stored)) => {
                self.footing.doubt(
                    Trust::Blind,
                    format!("no dry run of {parent} gave `{key}`, so its present value is assumed"),
                );
                stored.clone()
            }
            (None, None) => {
                self.footing.doubt(
                    Trust::Forecast,
                    format!("`{key}` of {parent} is known only after apply"),
                );
                self.footing.has_invention = true;
                let nothing = &Value::Null;
                let unknown = Unknown {
                    resource: parent,
                    name: key,
                    is_sensitive: false,
                    known: nothing,
                    marks: &true.into(),
                    present: nothing,
                };
                Output {
                    value: self.stand_ins.fill(&unknown),
                    sensitive: false,
                }
            }
        };
        let is_unknown = outlook.unknown.contains(key);
        if let Some(stored) = stored.filter(|stored| stored.value != output.value || is_unknown) {
            let shown = |value: &Value| {
                if stored.sensitive || output.sensitive {
                    HIDDEN.into()
                } else {
                    value.clone()
                }
            };
            let new = if is_unknown {
                UNKNOWN.into()
            } else {
                shown(&output.value)
            };
            self.fields.push(FieldChange::of_input(
                parent,
                key,
                Some(shown(&stored.value)),
                Some(new),
            ));
        }
        Ok(output)
    }
}
