//! Decides whether a plan is forbidden, or needs approval under its Module's rules. Nothing here
//! does I/O.

use trimtab_schemas::Timestamp;
use trimtab_schemas::terraform::{Approval, Guard};

use super::plan::{Entry, Plan};

/// Returns a refusal if the plan would delete a database that has `deletion_protection`. Neither an
/// approval nor `delete: true` overrides it.
pub(super) fn protected(plan: &Plan) -> Option<String> {
    let is_protected = |entry: &&Entry| {
        entry.kind == "aws_db_instance"
            && entry.does("delete")
            && entry.change["before"]["deletion_protection"] == true
    };
    let entry = plan.resource_changes.iter().find(is_protected)?;
    Some(format!(
        "{} has deletion_protection; turn that off in an earlier change",
        entry.address
    ))
}

/// Returns why a plan that is not empty needs approval, if it does.
pub(super) fn objection(plan: &Plan, guard: &Guard, now: Timestamp) -> Option<String> {
    let is_allowed = |entry: &Entry| {
        guard.allow_types.contains(&entry.kind)
            || guard.deletion_approvals.iter().any(|approval| {
                (&approval.kind, &approval.name) == (&entry.kind, &entry.name)
                    && approval.holds_at(now)
            })
    };
    let destructive = plan
        .resource_changes
        .iter()
        .find(|entry| entry.is_destructive() && !is_allowed(entry));
    match (guard.approval, destructive) {
        (Approval::Never, _) | (Approval::Destructive, None) => None,
        (_, Some(entry)) => Some(format!("its plan would {} {}", entry.verb(), entry.address)),
        (Approval::Always, None) => {
            Some("its plan needs approval, since its Module has `approval: always`".to_owned())
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};
    use trimtab_schemas::terraform::DeletionApproval;

    use super::*;

    const VECTORS: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/vectors/terraform-plans"
    );

    pub(crate) fn vector(name: &str) -> Plan {
        Plan::parse(&std::fs::read(format!("{VECTORS}/{name}.json")).unwrap()).unwrap()
    }

    #[test]
    fn every_recorded_plan_is_classified_rightly() {
        let files = Vec::from_iter(
            std::fs::read_dir(VECTORS)
                .unwrap()
                .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
        );
        assert_eq!(files.len(), 28);
        for name in files.iter().map(|file| file.trim_end_matches(".json")) {
            let expected = match name.splitn(3, '-').last().unwrap() {
                "noop" => ("", false),
                "create" if name.contains("aws") => ("8 to create", false),
                "create" => ("1 to create", false),
                "move-noop" => ("1 to move", false),
                "update" | "move-update" | "db-bluegreen-storage" => ("1 to update", false),
                "delete" | "delete-route" => ("1 to delete", true),
                "rename-without-moved" => ("1 to delete, 1 to create", true),
                _ => ("1 to replace", true),
            };
            let plan = vector(name);
            let changes = plan.changes(&Value::Null);
            assert_eq!(
                (
                    changes.totals().as_str(),
                    objection(&plan, &Guard::default(), Timestamp::default()).is_some()
                ),
                expected,
                "{name}"
            );
            assert!(!changes.summary().concat().contains("dummy-password"));
        }
    }

    #[test]
    fn a_deletion_approval_lasts_through_its_day_and_never_overrides_protection() {
        let mut plan = vector("tofu-aws-replace-db");
        let approval = DeletionApproval {
            kind: "aws_db_instance".into(),
            name: "db".into(),
            expiration: "2027-01-31".into(),
        };
        let guard = Guard {
            deletion_approvals: vec![approval],
            ..Guard::default()
        };
        assert_eq!(
            ["2027-01-31T23:59:59Z", "2027-02-01T00:00:00Z"].map(|now| objection(
                &plan,
                &guard,
                now.parse().unwrap()
            )
            .is_some()),
            [false, true]
        );
        assert!(protected(&plan).is_none());
        plan.resource_changes
            .iter_mut()
            .for_each(|entry| entry.change["before"]["deletion_protection"] = json!(true));
        assert!(protected(&plan).is_some());
    }

    fn plan_of(kind: &str, actions: &[&str]) -> Plan {
        let entry = json!({"address": format!("{kind}.a"), "type": kind, "name": "a", "change": {"actions": actions}});
        Plan::parse(
            json!({"format_version": "1.2", "resource_changes": [entry]})
                .to_string()
                .as_bytes(),
        )
        .unwrap()
    }

    #[test]
    fn no_type_may_be_deleted_unless_its_module_allows_it() {
        for kind in [
            "random_id",
            "aws_lb_target_group_attachment",
            "aws_iam_user_policy",
            "cloudflare_record",
        ] {
            let (plan, now) = (plan_of(kind, &["delete"]), Timestamp::default());
            assert_eq!(
                objection(&plan, &Guard::default(), now),
                Some(format!("its plan would delete {kind}.a"))
            );
            assert_eq!(
                objection(
                    &plan,
                    &Guard {
                        allow_types: vec![kind.into()],
                        ..Guard::default()
                    },
                    now
                ),
                None
            );
        }
    }

    #[test]
    fn forgetting_an_object_and_creating_another_is_a_replacement() {
        let held = |plan: &Plan| objection(plan, &Guard::default(), Timestamp::default());
        for actions in [["forget", "create"], ["create", "forget"]] {
            let plan = plan_of("disk", &actions);
            assert_eq!(
                held(&plan).as_deref(),
                Some("its plan would replace disk.a")
            );
            assert_eq!(
                plan.changes(&Value::Null).summary(),
                ["replace disk.a (the old one is forgotten, not deleted)"]
            );
        }
        assert_eq!(held(&plan_of("disk", &["forget"])), None);
    }

    #[test]
    fn an_unknown_format_is_refused() {
        assert!(
            Plan::parse(br#"{"format_version": "2.0"}"#)
                .is_err_and(|cause| cause.to_string().contains("2.0"))
        );
    }
}
