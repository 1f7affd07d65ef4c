//! `dlq list`, `show`, `redrive` and `purge`.

use anyhow::Result;
use serde_json::json;
use trimtab_backends::IfMissing;

use crate::Exit;
use crate::actions::dead_letters::{self, Letter, Listing, Selection};
use crate::args::{self, Dlq, Format};
use crate::output::{self, counted, plain};
use crate::settings::Settings;

fn selection(args: &args::Selection) -> Selection {
    Selection {
        ids: args.ids.clone(),
        path: args.path.clone(),
        cause: args.cause.clone(),
        group: None,
        only_resolved: args.resolved,
    }
}

pub(super) async fn dlq(settings: &Settings, command: Dlq) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let listing = match &command {
        Dlq::List { .. } => dead_letters::list(&backends, &Selection::default()).await,
        Dlq::Show { id } => {
            dead_letters::list(&backends, &Selection { ids: vec![id.clone()], ..Selection::default() }).await
        }
        Dlq::Redrive { which, rate } => dead_letters::redrive(&backends, &selection(which), *rate).await,
        Dlq::Purge(which) => dead_letters::purge(&backends, &selection(which)).await,
    };
    backends.queue.close().await;
    let listing = listing?;
    if !listing.is_whole {
        output::warning("there are more dead letters than could be read at once");
    }
    let letters = &listing.letters[..];
    match (settings.format, &command, letters) {
        (Format::Table, Dlq::List { .. }, []) => output::note("no dead letters"),
        (format, Dlq::List { group_by: Some(_) }, _) => print_groups(&listing, format),
        (Format::Json, Dlq::Show { .. }, [letter]) => output::json(&letter.row()),
        (Format::Json, ..) => output::json(&letters.iter().map(Letter::row).collect::<Vec<_>>()),
        (_, Dlq::Redrive { which, .. }, _) => {
            let resolved = letters.iter().filter(|letter| !selection(which).sends(letter)).count();
            let and = if resolved > 0 { format!(", and removed {resolved} resolved") } else { String::new() };
            output::line(format_args!("redrove {}{and}", counted(letters.len() - resolved, "dead letter")));
        }
        (_, Dlq::Purge(_), _) => {
            output::line(format_args!("purged {}", counted(letters.len(), "dead letter")))
        }
        (_, Dlq::List { .. }, _) => output::table(["ID", "PATH", "CAUSE"], letters.iter().map(cells)),
        (_, Dlq::Show { .. }, _) => letters.iter().for_each(print_whole),
    }
    Ok(Exit::Success)
}

fn print_groups(listing: &Listing, format: Format) {
    let (groups, resolved) =
        (listing.groups(), |letters: &[&Letter]| letters.iter().filter(|letter| letter.resolved).count());
    match format {
        Format::Json => output::json(&Vec::from_iter(groups.iter().map(|(cause, letters)| {
            let ids = Vec::from_iter(letters.iter().map(|letter| &letter.letter.id));
            json!({"count": letters.len(), "resolved": resolved(letters), "cause": cause, "ids": ids})
        }))),
        Format::Table => output::table(
            ["COUNT", "RESOLVED", "FOR EXAMPLE", "CAUSE"],
            groups.iter().map(|(cause, letters)| {
                let [_, example, _] = cells(letters[0]);
                [letters.len().to_string(), resolved(letters).to_string(), example, plain(cause)]
            }),
        ),
    }
}

fn print_whole(letter: &Letter) {
    let [id, path, cause] = cells(letter);
    let body = String::from_utf8_lossy(&letter.letter.body);
    let body = if body.contains(char::is_control) { format!("{body:?}") } else { body.into_owned() };
    output::table(
        ["", ""],
        [("id", id), ("path", path), ("cause", cause), ("body", body)]
            .map(|(name, value)| [name.to_owned(), value]),
    );
}

fn cells(Letter { letter, path, resolved, .. }: &Letter) -> [String; 3] {
    let mark = if *resolved { "(resolved) " } else { "" };
    [
        plain(&letter.id),
        path.as_ref().map_or("-".to_owned(), ToString::to_string),
        format!("{mark}{}", plain(&letter.cause)),
    ]
}
