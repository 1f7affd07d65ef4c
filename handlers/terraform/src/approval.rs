//! Holds a plan until a person has approved it, and gives it the id that they approve.
//!
//! The id covers the run's inputs, its code, the state's version, each action, and each new value.
//! It leaves out what would keep a plan from ever being approved: old values, which a refresh may
//! change, the values of outputs, and the words of a new value that differ from one plan to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use trimtab_schemas::changes::ObjectAction;
use trimtab_schemas::terraform::Findings;
use trimtab_schemas::{RunHalt, canonical};

use super::context::Driver;
use super::order::Verdict;
use super::plan::{Changes, Plan};
use super::state::State;
use super::tool::Tool;

const ID_DIGITS: usize = 16;
const MOST_NOTES: usize = 5;
/// Terraform's clock functions count in seconds, so two plans this far apart differ in them.
const CLOCK_STEP: Duration = Duration::from_secs(1);

pub(super) fn digest(value: &Value) -> String {
    canonical::sha256_hex(canonical::to_string(value).as_bytes())
}

/// The known new values of a plan, by the object's address and the attribute's name.
type NewValues<'a> = BTreeMap<(&'a str, String), Value>;

fn new_values(plan: &Plan) -> NewValues<'_> {
    let entries = plan.resource_changes.iter();
    let entries = entries.filter(|entry| {
        entry.counts() && ![ObjectAction::Delete, ObjectAction::Forget].contains(&entry.action())
    });
    let attributes = entries.flat_map(|entry| {
        entry
            .attributes()
            .into_iter()
            .map(|attribute| (&*entry.address, attribute))
    });
    attributes
        .filter_map(|(address, attribute)| {
            Some(((address, attribute.name), attribute.new?.clone()))
        })
        .collect()
}

/// Returns the words that two plans agree on in one value, with null for each other word. A policy
/// or a script that holds a time is then still covered by the approval.
fn stable_words(first: &Value, second: &Value) -> Value {
    let [first, second] = [first, second].map(Value::to_string);
    let is_gap = |c: char| c.is_whitespace() || "\"',;=\\()[]{}".contains(c);
    let [first, second] = [&first, &second].map(|text| Vec::from_iter(text.split(is_gap)));
    let pairs = first.iter().zip(&second);
    if first.len() == second.len() {
        pairs
            .map(|(own, other)| json!((own == other).then_some(own)))
            .collect()
    } else {
        pairs
            .take_while(|(own, other)| own == other)
            .map(|(own, _)| *own)
            .collect()
    }
}

/// What a plan does to which objects, without values.
fn actions(plan: &Plan) -> Value {
    let entries = plan.resource_changes.iter().filter(|entry| entry.counts());
    let action = |entry: &super::plan::Entry| {
        let change = &entry.change;
        json!([
            entry.address,
            entry.previous_address,
            change["actions"],
            change["importing"],
            change["before"]["id"]
        ])
    };
    json!([
        Vec::from_iter(entries.map(action)),
        BTreeSet::from_iter(plan.output_changes.keys())
    ])
}

/// A plan that needs approval.
pub(super) struct Objection<'a> {
    pub(super) cause: String,
    pub(super) plan: &'a Plan,
    pub(super) changes: &'a Changes,
    /// More lines for the plan's summary.
    pub(super) notes: Vec<String>,
}

impl Driver {
    fn plan_id(&self, state: &State, plan: &Plan, values: &NewValues<'_>) -> String {
        let order = &self.order;
        let basis = json!([
            order.mark_key,
            self.original_path,
            self.data,
            order.code,
            order.scope,
            state.lineage,
            state.lineage.as_ref().map(|_| state.serial),
            order.memory.unsaved_applies,
            actions(plan),
            Vec::from_iter(values),
        ]);
        digest(&basis)[..ID_DIGITS].to_owned()
    }

    /// Returns the plan's id. Unless the plan is approved as it is, a second plan is made, to learn
    /// which values differ each time.
    async fn stable_plan_id(
        &self,
        tool: &mut Tool,
        state: &State,
        plan: &Plan,
    ) -> Result<String, Verdict> {
        let mut values = new_values(plan);
        let id = self.plan_id(state, plan, &values);
        if values.is_empty() || self.dry_run || self.order.consent.plan_id.as_ref() == Some(&id) {
            return Ok(id);
        }
        tokio::time::sleep(CLOCK_STEP).await;
        let second = self
            .make_plan(tool, &self.work.join("second.plan"), false)
            .await?;
        let again = new_values(&second);
        for (place, value) in values
            .iter_mut()
            .filter(|(place, value)| again.get(*place) != Some(value))
        {
            *value = stable_words(value, again.get(place).unwrap_or(&Value::Null));
        }
        Ok(self.plan_id(state, plan, &values))
    }

    /// Holds the run, unless a person has approved this plan.
    pub(super) async fn require_approval(
        &self,
        tool: &mut Tool,
        state: &State,
        objection: Objection<'_>,
    ) -> Result<(), Verdict> {
        let Objection {
            cause,
            plan,
            changes,
            notes,
        } = objection;
        let id = self.stable_plan_id(tool, state, plan).await?;
        let stale = match &self.order.consent.plan_id {
            Some(approved) if *approved == id => {
                println!("plan {id} is approved");
                return Ok(());
            }
            Some(_) => "the approved plan is out of date; ",
            None => "",
        };
        let totals = if changes.lines.is_empty() {
            "no changes".to_owned()
        } else {
            changes.totals()
        };
        let summary = changes
            .summary()
            .into_iter()
            .chain(notes.into_iter().take(MOST_NOTES))
            .collect();
        Err(Verdict {
            cause: Some(format!("{stale}{cause} ({totals})")),
            halt: Some(RunHalt::Held),
            findings: Box::new(Findings {
                plan_id: Some(id),
                summary,
                ..Findings::default()
            }),
            ..Verdict::default()
        })
    }
}
