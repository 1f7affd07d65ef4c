//! `dlq list`, `show`, `redrive` and `purge`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use trimtab_backends::queue::{DeadLetter, DeadLetters};
use trimtab_backends::store::records;
use trimtab_backends::{Clock, Queue, SystemClock};
use trimtab_schemas::{Lane, Message, Record};

use crate::Exit;
use crate::args::{Dlq, Format, Selection};
use crate::output::{self, counted, plain};
use crate::settings::Settings;

pub(super) async fn dlq(settings: &Settings, command: Dlq) -> Result<Exit> {
    let queue = settings.queue().await?;
    let mut held = queue.dead_letters().await?;
    if !held.is_whole() {
        output::warning(format_args!("only the first {} dead letters were read", held.letters().len()));
    }
    // Nothing is printed while letters are held, since a pager could keep them hidden.
    let chosen = act(&*queue, &mut *held, &command).await;
    let released = held.release().await;
    queue.close().await;
    let letters = chosen?;
    released?;
    if matches!(command, Dlq::Redrive(_))
        && let Err(error) = count_requests(settings, &letters).await
    {
        output::warning(format_args!("{error}; `status` will show the redrive once a worker has handled it"));
    }

    match (settings.format, &command, &letters[..]) {
        (Format::Json, Dlq::Show { .. }, [letter]) => output::json(&row(letter)),
        (Format::Json, ..) => output::json(&letters.iter().map(row).collect::<Vec<_>>()),
        (_, Dlq::Redrive(_), _) => {
            output::line(format_args!("redrove {}", counted(letters.len(), "dead letter")))
        }
        (_, Dlq::Purge(_), _) => {
            output::line(format_args!("purged {}", counted(letters.len(), "dead letter")))
        }
        (_, _, []) => output::note("no dead letters"),
        (_, Dlq::List, _) => output::table(["ID", "PATH", "CAUSE"], letters.iter().map(cells)),
        (_, Dlq::Show { .. }, [letter, ..]) => {
            let [id, path, cause] = cells(letter);
            let body = String::from_utf8_lossy(&letter.body);
            let body = if body.contains(char::is_control) { format!("{body:?}") } else { body.into_owned() };
            output::table(
                ["", ""],
                [("id", id), ("path", path), ("cause", cause), ("body", body)]
                    .map(|(name, value)| [name.to_owned(), value]),
            );
        }
    }
    Ok(Exit::Success)
}

/// Gives the letters that the command is about, one for each id.
async fn act(queue: &dyn Queue, held: &mut dyn DeadLetters, command: &Dlq) -> Result<Vec<DeadLetter>> {
    let all = held.letters();
    let places: Vec<usize> = match command {
        Dlq::List => (0..all.len()).collect(),
        Dlq::Show { id } => vec![
            all.iter()
                .position(|letter| letter.id == *id)
                .with_context(|| format!("there is no dead letter {id}"))?,
        ],
        Dlq::Redrive(selection) | Dlq::Purge(selection) => select(all, selection)?,
    };
    let mut seen = BTreeSet::new();
    let letters: Vec<DeadLetter> =
        places.iter().map(|place| &all[*place]).filter(|letter| seen.insert(&letter.id)).cloned().collect();
    // Sent before they are removed, so a crash in between repeats a letter and loses none.
    if matches!(command, Dlq::Redrive(_)) && !letters.is_empty() {
        queue.send(Lane::Foreground, letters.iter().map(|letter| letter.body.clone()).collect()).await?;
    }
    if matches!(command, Dlq::Redrive(_) | Dlq::Purge(_)) {
        held.remove(&places).await?;
    }
    Ok(letters)
}

fn select(all: &[DeadLetter], selection: &Selection) -> Result<Vec<usize>> {
    if let Some(id) = selection.ids.iter().find(|id| all.iter().all(|letter| letter.id != **id)) {
        bail!("there is no dead letter {id}; nothing was changed");
    }
    let is_chosen = |letter: &DeadLetter| {
        (selection.ids.is_empty() || selection.ids.contains(&letter.id))
            && selection.cause.as_ref().is_none_or(|text| letter.cause.contains(text))
            && selection
                .path
                .as_ref()
                .is_none_or(|glob| letter.path().is_some_and(|path| glob.matches(&path)))
    };
    Ok((0..all.len()).filter(|place| is_chosen(&all[*place])).collect())
}

/// Records each request now, so that a `wait` right after does not still find the resource parked.
/// The message that follows has the same id, and counts no second time.
async fn count_requests(settings: &Settings, letters: &[DeadLetter]) -> Result<()> {
    let store = &*settings.store().await?;
    for message in
        letters.iter().filter_map(|letter| Message::parse(&letter.body).ok()).filter(Message::is_request)
    {
        let Some(id) = message.id.as_ref().filter(|id| !id.is_empty()) else { continue };
        if let Some(Ok(record)) = store.get(&message.state_path).await? {
            let count = |record: &Record| {
                trimtab_engine::request(record, id, message.reason.as_deref(), SystemClock.now())
            };
            records::update(store, &SystemClock, record, count).await?;
        }
    }
    Ok(())
}

fn row(letter: &DeadLetter) -> Value {
    let mut row = json!({"id": letter.id, "path": letter.path(), "cause": letter.cause, "body": String::from_utf8_lossy(&letter.body)});
    if str::from_utf8(&letter.body).is_err() {
        row["body_base64"] = BASE64_STANDARD.encode(&letter.body).into();
    }
    row
}

fn cells(letter: &DeadLetter) -> [String; 3] {
    [plain(&letter.id), letter.path().map_or("-".to_owned(), |path| path.to_string()), plain(&letter.cause)]
}
