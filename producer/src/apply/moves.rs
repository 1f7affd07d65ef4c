//! Writes a plan's moves to the store. Each move is one transaction, and the next apply finishes
//! any that a crash left undone.

use trimtab_backends::store::{
    Conflicts, Write, WriteOutcome, edges, history, index, objects, records, sources,
};
use trimtab_engine::moves as engine;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Record, StatePath};

use super::{ApplyError, Writer};
use crate::moves::{self, Moves, Relink};

impl Writer<'_> {
    pub(super) async fn make_moves(&self, moves: &Moves) -> Result<(), ApplyError> {
        if let Some(former) = &moves.former_source {
            for path in &moves.of_former_source {
                self.take_from_former_source(path, former).await?;
            }
            self.note_source_as_renamed(former).await?;
        }
        if !moves.paths.is_empty() {
            self.note_moving(true).await?;
        }
        for (to, from) in &moves.paths {
            self.move_record(from, to).await?;
        }
        for relink in &moves.relinks {
            self.relink(relink).await?;
        }
        if moves.is_noted || !moves.paths.is_empty() {
            self.note_moving(false).await?;
        }
        Ok(())
    }

    async fn note_moving(&self, is_moving: bool) -> Result<(), ApplyError> {
        let (store, clock) = (&*self.backends.store, &*self.backends.clock);
        let mut conflicts = Conflicts::new(store, clock, "the note of a move");
        while self
            .commit(vec![sources::note_moving(self.source, is_moving)])
            .await?
            == WriteOutcome::Conflict
        {
            conflicts.wait().await?;
        }
        Ok(())
    }

    /// Reads the record at `path` and commits the writes that `writes_for` returns, retrying after
    /// a conflict. Does nothing if the record is gone or there are no writes.
    async fn rewrite(
        &self,
        path: &StatePath,
        writes_for: impl AsyncFn(Record) -> Result<Vec<Write>, ApplyError>,
    ) -> Result<(), ApplyError> {
        let (store, clock) = (&*self.backends.store, &*self.backends.clock);
        let mut conflicts = Conflicts::new(store, clock, path.as_str());
        loop {
            let Some(record) = records::get(store, path).await? else {
                return Ok(());
            };
            let writes = writes_for(record).await?;
            if writes.is_empty() || self.commit(writes).await? == WriteOutcome::Written {
                return Ok(());
            }
            conflicts.wait().await?;
        }
    }

    async fn take_from_former_source(
        &self,
        path: &StatePath,
        former: &str,
    ) -> Result<(), ApplyError> {
        self.rewrite(path, async |record| {
            if record.desired.declared.source != former {
                return Ok(Vec::new());
            } else if engine::is_in_rollout(&record) {
                return Err(ApplyError::RenamedInRollout {
                    former: former.to_owned(),
                    path: path.to_string(),
                });
            }
            let clock = &*self.backends.clock;
            let mut record = engine::given_to(&record, self.source, clock.now(), clock.fresh_id());
            Ok(records::replace(&mut record, clock))
        })
        .await
    }

    /// Records that the source has taken over from its `former` name. The epoch keeps its version,
    /// so this write is safe to repeat and stops no apply.
    async fn note_source_as_renamed(&self, former: &str) -> Result<(), ApplyError> {
        let store = &*self.backends.store;
        let (mut state, _) = sources::get(store, self.source).await?.unwrap_or_default();
        state.moved_from = Some(former.to_owned());
        let noted = sources::raise(self.source, &state, Some(self.epoch), self.epoch);
        match store.commit(vec![noted, objects::remove(former)]).await? {
            WriteOutcome::Written => Ok(()),
            WriteOutcome::Conflict => Err(ApplyError::Overtaken(self.source.to_owned())),
        }
    }

    async fn move_record(&self, from: &StatePath, to: &StatePath) -> Result<(), ApplyError> {
        let (store, clock) = (&*self.backends.store, &*self.backends.clock);
        self.rewrite(from, async |old| {
            if let Some(obstacle) = engine::obstacle(&old, to) {
                return Err(ApplyError::CannotMove {
                    path: to.to_string(),
                    cause: moves::explain(obstacle, from),
                });
            }
            let mut new = moves::taken(&old, to, self.source, clock.now(), clock.fresh_id());
            if from == to {
                return Ok(records::replace(&mut new, clock));
            }
            // No history is lost: an entry that is added after this copy comes with a write to the
            // old record. That makes the commit below fail, and the retry copies again.
            history::copy(store, from, to).await?;
            let event = HistoryEvent::Moved {
                from: from.clone(),
                to: to.clone(),
            };
            let entry = HistoryEntry {
                id: clock.fresh_id(),
                at: clock.now(),
                event,
            };
            let mut writes = [
                history::add_without_activity(from, &entry, ""),
                history::add(to, &entry, ""),
            ]
            .concat();
            writes.push(history::note_removal(from, entry.at));
            writes.extend(
                old.links
                    .keys()
                    .flat_map(|parent| [edges::remove(parent, from), edges::add(parent, to)]),
            );
            writes.extend(records::delete(&old, clock));
            writes.extend(records::create(&mut new, clock));
            Ok(index::merged(writes))
        })
        .await?;
        // If the old record vanished before it was moved, stop. Running on would create the resource
        // afresh, although another source may have taken the old record.
        match store.get(to).await? {
            Some(_) => Ok(()),
            None => Err(ApplyError::CannotMove {
                path: to.to_string(),
                cause: format!("cannot be moved: {from} has just lost its record"),
            }),
        }
    }

    async fn relink(
        &self,
        Relink {
            dependant,
            from,
            to,
        }: &Relink,
    ) -> Result<(), ApplyError> {
        let clock = &*self.backends.clock;
        self.rewrite(dependant, async |old| {
            let Some(mut new) = engine::relinked(&old, from, to, clock.now(), clock.fresh_id())
            else {
                return Ok(Vec::new());
            };
            let mut writes = records::replace(&mut new, clock);
            if old.links.contains_key(from) {
                writes.extend([edges::remove(from, dependant), edges::add(to, dependant)]);
            }
            Ok(writes)
        })
        .await
    }
}
