//! The `why` command, which prints one resource's status, the cause of its run and what comes next.

use anyhow::Result;
use console::style;
use serde_json::Value;
use trimtab_fleet::explain::explain;
use trimtab_fleet::facts::facts;
use trimtab_fleet::rows::{FactsRow, WhyRow};
use trimtab_schemas::StatePath;

use super::resource::no_record;
use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, coloured, moment, plain};
use crate::settings::Settings;

pub(super) async fn why(settings: &Settings, path: StatePath) -> Result<Exit> {
    let of_store = async || {
        explain(&*settings.store().await?, &path)
            .await?
            .ok_or_else(|| no_record(settings, &path))
    };
    match (&settings.server, settings.format) {
        (Some(server), Format::Json) => output::json(
            &server
                .get::<Value>(&format!("resources/{path}"), &[])
                .await?,
        ),
        (Some(server), Format::Table) => {
            print(server.get(&format!("resources/{path}/facts"), &[]).await?)
        }
        (None, Format::Json) => output::json(&WhyRow::from(&of_store().await?)),
        (None, Format::Table) => {
            let explanation = of_store().await?;
            print(facts(&explanation, &|at| moment(at, explanation.now)));
        }
    }
    Ok(Exit::Success)
}

fn print(FactsRow { status, facts }: FactsRow) {
    output::line(format_args!(
        "{} is {}: {}",
        style(&status.path).bold(),
        coloured(status.phase.0),
        plain(&status.reason)
    ));
    output::table(
        ["", ""],
        facts
            .into_iter()
            .map(|[name, value]| [format!("  {}", plain(name)), plain(value)]),
    );
}
