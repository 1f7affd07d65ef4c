//! Logs what the tool is doing to each object. The tool's own lines hold ids and values, which may be
//! secret, so only the address, the verb and the time are kept.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use trimtab_sdk::mask::Masker;

const LINE_BYTES: u64 = 64 * 1024;
/// A log keeps only its end, so the line that tells of the lock is repeated this often.
const LINES_PER_REMINDER: usize = 200;
const VERBS: [&str; 15] = [
    "Refreshing state",
    "Reading",
    "Still reading",
    "Read complete",
    "Importing",
    "Import complete",
    "Creating",
    "Still creating",
    "Creation complete",
    "Modifying",
    "Still modifying",
    "Modifications complete",
    "Destroying",
    "Still destroying",
    "Destruction complete",
];
/// The beginnings of the lines after which the tool prints only values.
const ENDS: [&str; 2] = ["Outputs:", "Changes to Outputs:"];

fn shortened(line: &str) -> Option<String> {
    let found = VERBS
        .iter()
        .filter_map(|verb| Some((line.split_once(&format!(": {verb}"))?, verb)));
    let ((address, rest), verb) = found.min_by_key(|((address, _), _)| address.len())?;
    // A provisioner's own output follows a name in brackets, and a plan's values are indented.
    if address.starts_with(' ') || address.contains("-exec)") {
        return None;
    }
    let elapsed = || {
        rest.trim_end()
            .strip_suffix(" elapsed]")?
            .rsplit([' ', '['])
            .next()
    };
    let time = rest
        .strip_prefix(" after ")
        .and_then(|rest| rest.split_whitespace().next())
        .or_else(elapsed);
    let time = time.filter(|time| {
        time.chars()
            .all(|c| c.is_ascii_digit() || "hms".contains(c))
    });
    Some(format!(
        "{address}: {verb}{}",
        time.map(|time| format!(" after {time}"))
            .unwrap_or_default()
    ))
}

/// Reads the tool's output to its end, and logs its progress. `reminder` is logged now and then.
pub(super) async fn relay(output: impl AsyncRead + Unpin, masker: &Masker, reminder: &str) {
    let (mut output, mut bytes, mut logged) = (BufReader::new(output), Vec::new(), 0);
    while let Ok(1..) = (&mut output)
        .take(LINE_BYTES)
        .read_until(b'\n', &mut bytes)
        .await
    {
        let line = String::from_utf8_lossy(&bytes);
        if ENDS.iter().any(|end| line.starts_with(end)) || !line.ends_with('\n') {
            break;
        } else if let Some(line) = shortened(&line) {
            println!("{}", masker.masked(&line));
            logged += 1;
            if logged % LINES_PER_REMINDER == 0 {
                println!("{reminder}");
            }
        }
        bytes.clear();
    }
    let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_its_address_verb_and_time_and_no_value() {
        for (line, kept) in [
            (
                "a.b[\"k\"]: Creation complete after 1m2s [id=secret]\n",
                Some("a.b[\"k\"]: Creation complete after 1m2s"),
            ),
            (
                "a.b: Still modifying... [id=secret, 10s elapsed]\n",
                Some("a.b: Still modifying after 10s"),
            ),
            (
                "a.b: Destroying... [id=x: Creating]\n",
                Some("a.b: Destroying"),
            ),
            ("a.b (local-exec): secret: Creating...\n", None),
            ("      + note = \"secret: Creating\"\n", None),
        ] {
            assert_eq!(shortened(line).as_deref(), kept);
        }
    }
}
