//! Gives away the objects that have moved to another resource. `crate::ownership` explains the
//! protocol.

use std::time::Duration;

use trimtab_schemas::objects::ObjectId;
use trimtab_sdk::{Failed, Next};

use super::spec::ObjectRef;
use super::{Manifests, Verb, verdict};
use crate::ownership::{self, Mark};

const LABEL: &str = "handing objects over";

impl Manifests<'_, '_> {
    /// Offers each object that another resource declares to that resource, and removes it from
    /// `entries` and the inventory.
    ///
    /// Returns `None` when no such object is left, or else the next step. Until it returns `None`,
    /// the caller must delete nothing in `entries`.
    pub(super) async fn give_away(
        &mut self,
        entries: &mut Vec<ObjectRef>,
    ) -> Result<Option<Next>, Failed> {
        for entry in entries.clone() {
            // Look for a receiver in any namespace first, which spares most objects the read below.
            // Only the cluster knows whether this kind has namespaces.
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
            if self.step.is_short_of_time() {
                return Ok(Some(Next::at_once(LABEL)));
            }
        }
        Ok(None)
    }
}
