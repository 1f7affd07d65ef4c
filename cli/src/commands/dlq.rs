//! `dlq list`, `show`, `redrive` and `purge`.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use trimtab_backends::IfMissing;
use trimtab_fleet::actions::dead_letters::{self, Letter, Listing, Selection};

use crate::args::{Dlq, Format};
use crate::exit::Exit;
use crate::output::{self, counted, plain};
use crate::remote::Remote;
use crate::settings::{Settings, who};

/// The dead letters that a command is about.
fn selection(command: &Dlq) -> Selection {
    match command {
        Dlq::List { .. } => Selection::default(),
        Dlq::Show { id } => Selection {
            ids: vec![id.clone()],
            ..Selection::default()
        },
        Dlq::Redrive { which, .. } | Dlq::Purge(which) => Selection {
            ids: which.ids.clone(),
            path: which.path.clone(),
            cause: which.cause.clone(),
            only_resolved: which.resolved,
            ..Selection::default()
        },
    }
}

async fn of_queue(settings: &Settings, command: &Dlq, selection: &Selection) -> Result<Listing> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let listing = match command {
        Dlq::List { .. } | Dlq::Show { .. } => dead_letters::list(&backends, selection).await,
        Dlq::Redrive { rate, .. } => {
            dead_letters::redrive(&backends, selection, *rate, &who(None)).await
        }
        Dlq::Purge(_) => dead_letters::purge(&backends, selection, &who(None)).await,
    };
    backends.queue.close().await;
    Ok(listing?)
}

async fn of_server(server: &Remote, command: &Dlq, selection: &Selection) -> Result<Listing> {
    let flags = json!({"ids": selection.ids, "path": selection.path, "cause": selection.cause, "resolved": selection.only_resolved});
    let answer: Value = match command {
        Dlq::List { .. } | Dlq::Show { .. } => server.get("dead-letters/letters", &[]).await?,
        Dlq::Redrive { rate, .. } => {
            server
                .post(
                    "dead-letters/redrive",
                    json!({"selection": flags, "rate": rate}),
                    &who(None),
                )
                .await?
        }
        Dlq::Purge(_) => {
            server
                .post(
                    "dead-letters/purge",
                    json!({"selection": flags}),
                    &who(None),
                )
                .await?
        }
    };
    let rows = answer["letters"].as_array().into_iter().flatten();
    let letters = Vec::from_iter(
        rows.filter_map(Letter::of_row)
            .filter(|letter| selection.holds(letter)),
    );
    if let (Dlq::Show { id }, []) = (command, &letters[..]) {
        bail!("there is no dead letter {id}");
    }
    Ok(Listing {
        letters,
        is_whole: answer["whole"] == true,
    })
}

pub(super) async fn dlq(settings: &Settings, command: Dlq) -> Result<Exit> {
    let selection = selection(&command);
    let listing = match &settings.server {
        Some(server) => of_server(server, &command, &selection).await?,
        None => of_queue(settings, &command, &selection).await?,
    };
    if !listing.is_whole {
        output::warning("there are more dead letters than could be read at once");
    }
    let letters = &listing.letters[..];
    match (settings.format, &command, letters) {
        (Format::Table, Dlq::List { .. }, []) => output::note("no dead letters"),
        (format, Dlq::List { group_by: Some(_) }, _) => print_groups(&listing, format),
        (Format::Json, Dlq::Show { .. }, [letter]) => output::json(&letter.row()),
        (Format::Json, ..) => output::json(&letters.iter().map(Letter::row).collect::<Vec<_>>()),
        (_, Dlq::Redrive { .. }, _) => {
            let resolved = letters
                .iter()
                .filter(|letter| !selection.sends(letter))
                .count();
            let and = if resolved > 0 {
                format!(", and removed {resolved} resolved")
            } else {
                String::new()
            };
            output::line(format_args!(
                "redrove {}{and}",
                counted(letters.len() - resolved, "dead letter")
            ));
        }
        (_, Dlq::Purge(_), _) => output::line(format_args!(
            "purged {}",
            counted(letters.len(), "dead letter")
        )),
        (_, Dlq::List { .. }, _) => {
            output::table(["ID", "PATH", "CAUSE"], letters.iter().map(cells))
        }
        (_, Dlq::Show { .. }, _) => letters.iter().for_each(print_whole),
    }
    Ok(Exit::Success)
}

fn print_groups(listing: &Listing, format: Format) {
    let (groups, resolved) = (listing.groups(), |letters: &[&Letter]| {
        letters.iter().filter(|letter| letter.resolved).count()
    });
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
    let body = if body.contains(char::is_control) {
        format!("{body:?}")
    } else {
        body.into_owned()
    };
    output::table(
        ["", ""],
        [("id", id), ("path", path), ("cause", cause), ("body", body)]
            .map(|(name, value)| [name.to_owned(), value]),
    );
}

fn cells(
    Letter {
        letter,
        path,
        resolved,
        ..
    }: &Letter,
) -> [String; 3] {
    let mark = if *resolved { "(resolved) " } else { "" };
    [
        plain(&letter.id),
        path.as_ref().map_or("-".to_owned(), ToString::to_string),
        format!("{mark}{}", plain(&letter.cause)),
    ]
}
