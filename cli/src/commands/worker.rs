//! `init` and `worker`.

use anyhow::Result;
use trimtab_backends::IfMissing;
use trimtab_backends::store::tidying::{self, Tidied};

use crate::args::{Format, Work};
use crate::exit::Exit;
use crate::output::counted;
use crate::settings::Settings;
use crate::{output, signals};

pub(super) async fn init(settings: &Settings) -> Result<Exit> {
    let backends = settings.backends(IfMissing::Create).await?;
    let mut names = backends.store.init().await?;
    names.extend(backends.queue.init().await?);
    names.dedup();
    backends.queue.close().await;
    tidying::list_old_contents(&*backends.store).await?;
    let Tidied {
        audit,
        contents_freed,
    } = tidying::tidy(&*backends.store, &*backends.clock).await?;
    if audit.mended + contents_freed > 0 {
        output::note(format_args!(
            "checked {}: made {} to the index, and freed {}",
            counted(audit.records, "record"),
            counted(audit.mended, "change"),
            counted(contents_freed, "large value")
        ));
    }
    match settings.format {
        Format::Json => output::json(&names),
        Format::Table => names
            .iter()
            .for_each(|name| output::line(format_args!("{name} is ready"))),
    }
    Ok(Exit::Success)
}

pub(super) async fn worker(settings: &Settings, work: Work) -> Result<Exit> {
    let stop = signals::stop()?;
    let backends = settings.backends(IfMissing::Create).await?;
    trimtab_worker::run(
        backends.clone(),
        settings.worker(&work, &backends).await?,
        stop,
    )
    .await?;
    backends.queue.close().await;
    Ok(Exit::Success)
}
