//! The spec of an `ocm/cluster-upgrade` resource, and when its schedule lets an upgrade start.

use std::time::Duration;

use chrono::DateTime;
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use semver::Version;
use serde::{Deserialize, Deserializer, de};
use trimtab_schemas::{Invalid, Timestamp};
use trimtab_sdk::Failed;

use super::conditions::Conditions;

/// The least time between creating a policy and its start. OCM refuses less than five minutes.
const NOTICE: Duration = Duration::from_secs(6 * 60);
/// How long before the scheduled start a run upgrades the roles and creates the policy.
const HORIZON: Duration = Duration::from_secs(2 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spec {
    #[serde(default, deserialize_with = "exact_version")]
    pub(super) version: Option<Version>,
    pub(super) conditions: Option<Conditions>,
    pub(super) schedule: Option<Schedule>,
    #[serde(default)]
    pub(super) role_upgrade: RoleUpgrade,
    #[serde(default = "only_the_ocp_gate")]
    pub(super) agree_gates: Vec<String>,
}

impl Spec {
    /// Reads a spec for a run. With `conditions`, a day must match both the schedule's day of the
    /// month and its weekday, as in qontract-reconcile, so `8-14 * 2` is the second Tuesday.
    pub(super) fn read(written: &serde_json::Value) -> Result<Self, Failed> {
        let mut spec = Self::deserialize(written)?;
        if let Some(text) = written["schedule"]
            .as_str()
            .filter(|_| spec.conditions.is_some())
        {
            spec.schedule = Some(Schedule::parse(text, true).map_err(Failed::refused)?);
        }
        Ok(spec)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum RoleUpgrade {
    #[default]
    Roles,
    AccountAndOperatorRoles,
}

fn only_the_ocp_gate() -> Vec<String> {
    vec![super::gates::OCP.to_owned()]
}

fn exact_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    let version = value.as_str().and_then(|text| text.parse().ok());
    version.map(Some).ok_or_else(|| {
        de::Error::custom(format!(
            "{value} is not an exact version such as \"4.19.7\""
        ))
    })
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Schedule(Cron);

impl TryFrom<String> for Schedule {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        Self::parse(&text, false)
    }
}

impl Schedule {
    fn parse(text: &str, needs_both_days: bool) -> Result<Self, Invalid> {
        let cron = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .dom_and_dow(needs_both_days)
            .build()
            .parse(text);
        let schedule = Self(cron.map_err(|error| {
            format!("`{text}` is not a cron expression of five fields: {error}")
        })?);
        schedule
            .first_from(Timestamp::default())
            .ok_or_else(|| format!("`{text}` never comes: no date matches it").into())
            .map(|_| schedule)
    }

    fn first_from(&self, earliest: Timestamp) -> Option<Timestamp> {
        let earliest = DateTime::from_timestamp(earliest.millis() / 1000, 0)?;
        Some(Timestamp::from_millis(
            self.0
                .find_next_occurrence(&earliest, false)
                .ok()?
                .timestamp_millis(),
        ))
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Start {
    pub(super) at: Timestamp,
    /// When to begin preparing, which is [`HORIZON`] before `at`. `None` if that time has come.
    pub(super) prepare_at: Option<Timestamp>,
}

/// Returns when a policy that is created `now` would start.
pub(super) fn start(schedule: Option<&Schedule>, now: Timestamp) -> Start {
    let at = schedule.map_or(Some(now + NOTICE), |schedule| {
        schedule.first_from(now + NOTICE)
    });
    let at = at.unwrap_or(Timestamp::from_millis(i64::MAX));
    Start {
        at,
        prepare_at: Some(at - HORIZON).filter(|prepare_at| *prepare_at > now),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_conditions_a_day_must_match_both_its_number_and_its_weekday() {
        let first = |mut spec: serde_json::Value| {
            spec["schedule"] = "0 6 8-14 * 2".into();
            let spec = Spec::read(&spec).ok().unwrap();
            start(
                spec.schedule.as_ref(),
                "2027-01-01T00:00:00Z".parse().unwrap(),
            )
            .at
            .to_string()
        };
        assert!(
            first(serde_json::json!({"conditions": {"workloads": []}}))
                .starts_with("2027-01-12T06")
        );
        assert!(first(serde_json::json!({"version": "4.19.7"})).starts_with("2027-01-05T06"));
    }

    #[test]
    fn a_start_is_the_next_match_that_gives_notice_and_is_prepared_for_two_hours_ahead() {
        let time = |text: &str| format!("2027-01-{text}Z").parse::<Timestamp>().unwrap();
        let weekdays = Schedule::try_from("0 6 * * 1-4".to_owned()).unwrap();
        // The 4th is a Monday.
        assert_eq!(
            start(Some(&weekdays), time("04T05:53:00")),
            Start {
                at: time("04T06:00:00"),
                prepare_at: None
            }
        );
        assert_eq!(
            start(Some(&weekdays), time("07T05:55:00")),
            Start {
                at: time("11T06:00:00"),
                prepare_at: Some(time("11T04:00:00"))
            }
        );
        assert_eq!(
            start(None, time("04T05:55:00")),
            Start {
                at: time("04T06:01:00"),
                prepare_at: None
            }
        );
        assert!(
            ["0 6 30 2 *", "daily", "61 * * * *"]
                .iter()
                .all(|text| Schedule::try_from((*text).to_owned()).is_err())
        );
    }
}
