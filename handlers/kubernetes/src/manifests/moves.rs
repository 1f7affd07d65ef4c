//! Gives away the objects that have moved to another resource. `handlers::ownership` explains the protocol.

use std::time::Duration;

use trimtab_schemas::objects::ObjectId;
use trimtab_sdk::{Failed, Next};

use super::spec::ObjectRef;
use super::{Manifests, Verb, verdict};
use crate::ownership::{self, Mark};

const LABEL: &str = "handing objects over";

impl Manifests<'_, '_> {
    /// Takes out of `entries`, and out of the inventory, each object that another resource declares.
    /// Returns `None` when none is left. Until then, nothing in `entries` may be deleted.
    pub(super) async fn give_away(
        &mut self,
        entries: &mut Vec<ObjectRef>,
    ) -> Result<Option<Next>, Failed> {
        for entry in entries.clone() {
            // Only the cluster knows whether the namespace counts. This spares the read for most objects.
            let anywhere = ObjectId {
                namespace: None,
                ..entry.id()
            };
            if self
                .declarations
                .receiver(self.step, &anywhere)
                .await?
                .is_none()
            {
                continue;
            }
            let Some((api, live)) = self.find(&entry).await? else {
                continue;
            };
            let Some(receiver) = self
                .declarations
                .receiver(self.step, &ObjectId::of(&live))
                .await?
            else {
                continue;
            };
            if !self.step.dry_run && verdict::is_ours(self.spec, Mark::of(&live, self.step), &live)
            {
                match ownership::offer(&api, &live, &receiver).await {
                    Err(error) if error.is_conflict() => {
                        return Ok(Some(Next::polling(LABEL, Duration::from_secs(1))));
                    }
                    offered => offered?,
                }
                ownership::revive(self.step, &receiver).await?;
            }
            self.step.log.push(format!(
                "{entry} {} to {receiver}",
                Verb::HandOver.past(self.step.dry_run)
            ));
            self.memory.inventory.remove(&entry);
            entries.retain(|other| *other != entry);
            if self.step.is_late() {
                return Ok(Some(Next::at_once(LABEL)));
            }
        }
        Ok(None)
    }
}
