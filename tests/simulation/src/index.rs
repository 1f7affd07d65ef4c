//! Once all has settled, the index must say what the records say.

use trimtab_backends::store::index;
use trimtab_engine::Phase;
use trimtab_fleet::census::{Census, Selection};

use super::moves::first_path;
use super::outcome::{Statuses, demand};
use super::process::Process;

pub(super) async fn agrees_with(reader: &Process, statuses: &Statuses) -> Result<(), String> {
    let audit = index::audit(reader, reader)
        .await
        .map_err(|error| error.to_string())?;
    demand(audit.mended == 0, || {
        format!("an audit had to mend the index: {audit:?}")
    })?;
    // Drift checks go on while the census is taken.
    if reader.world.lock().rules.has_drift {
        return Ok(());
    }
    let census = Census::take(reader, &Selection::everything())
        .await
        .map_err(|error| error.to_string())?;
    if !census.rest.counts.is_empty() {
        reader.world.lock().count("census by the index");
    }
    let read = Vec::from_iter(
        census
            .entries
            .iter()
            .map(|entry| first_path(&entry.record.path)),
    );
    let counts = census.rest.counts.iter();
    let mut counted: Vec<Phase> = counts
        .flat_map(|((_, phase), count)| vec![*phase; *count])
        .collect();
    let unread = statuses.iter().filter(|(path, _)| !read.contains(path));
    let mut real: Vec<Phase> = unread.map(|(_, status)| status.phase).collect();
    counted.sort();
    real.sort();
    demand(counted == real, || {
        format!("the census has {counted:?}, and the records {real:?}")
    })
}
