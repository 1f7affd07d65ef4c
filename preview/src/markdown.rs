//! Writes a preview as a comment for a pull request.
//!
//! Whatever a user or a module wrote goes into a fenced block, a line at a time, behind a mark of
//! trimtab's own. So it cannot close the block, mention anyone, or be taken for one of GitLab's
//! quick actions. Outside the blocks there are only state paths, which hold no markup.

use trimtab_producer::Source;
use trimtab_schemas::limits;

use crate::graph::{Emphasis, Graph, Vertex};
use crate::rows::{DryResult, Preview, Row};

/// GitHub refuses a comment of more than 65,536 characters. This leaves room for a line that CI adds.
const COMMENT_BYTES: usize = 62_000;
const PROBLEMS_BYTES: usize = 6000;
const CAPS_BYTES: usize = 1000;
const DESTRUCTIVE_BYTES: usize = 36_000;
/// The most that one resource's details take while other resources wait for room.
const DETAILS_BYTES: usize = 12_000;
/// GitLab draws no diagram of more than 2,000 characters unless the reader asks, and a larger one is
/// hard to read anyway.
const MOST_VERTICES: usize = 25;
const MOST_EDGES: usize = 100;
const LINE_BYTES: usize = 2500;

/// A line of a `diff` block. `mark` colours it: `-` red, `+` green, `!` amber and `#` grey.
fn marked(mark: char, text: &str) -> String {
    let is_invisible =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    format!(
        "{mark} {}\n",
        limits::clip(&text.replace(is_invisible, " "), LINE_BYTES)
    )
}

/// Returns a block of as many of `lines` as fit in about `bytes`, and says how many did not.
fn block(lines: impl IntoIterator<Item = String>, bytes: usize) -> String {
    let (mut text, mut cut) = (String::new(), 0);
    for line in lines {
        if cut == 0 && text.len() + line.len() <= bytes {
            text += &line;
        } else {
            cut += 1;
        }
    }
    if cut > 0 {
        text += &marked(
            '#',
            &format!("… lines that do not fit in this comment: {cut}"),
        );
    }
    format!("```diff\n{text}```\n\n")
}

/// Colours an attribute's or a field's line by its own first character.
fn coloured(indent: &str, line: &str) -> String {
    let mark = line.chars().next().filter(|first| "+-".contains(*first));
    marked(
        mark.unwrap_or('!'),
        &format!(
            "{indent}{}",
            line.trim_start_matches(['+', '-', '~']).trim_start()
        ),
    )
}

/// The words that sum a row up, such as `affected, held, forecast`.
fn labels(row: &Row<'_>) -> Vec<&'static str> {
    let result = row
        .result()
        .filter(|result| *result != DryResult::Passed)
        .map(DryResult::as_str);
    [
        Some(row.kind()),
        result,
        row.is_forecast().then_some("forecast"),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn is_destructive(row: &Row<'_>) -> bool {
    row.is_deletion() || row.destructive().next().is_some()
}

/// Lists what is destroyed. The attributes that force a replacement are left out if the list would
/// not fit with them.
fn destructive(preview: &Preview<'_>) -> String {
    let lines = |with_attributes: bool| {
        let mut lines = Vec::new();
        for row in preview.rows.iter().filter(|row| is_destructive(row)) {
            let mark = if row.is_deletion() { '-' } else { '#' };
            lines.push(marked(
                mark,
                &format!("{} ({})", row.path, labels(row).join(", ")),
            ));
            for object in row.destructive() {
                lines.push(marked('-', &format!("  {}", object.headline())));
                let forcing = object
                    .attributes
                    .iter()
                    .filter(|attribute| attribute.forces_replacement && with_attributes);
                lines.extend(forcing.map(|attribute| coloured("    ", &attribute.to_string())));
            }
        }
        lines
    };
    let whole = lines(true);
    let fits = whole.iter().map(String::len).sum::<usize>() <= DESTRUCTIVE_BYTES;
    if whole.is_empty() {
        return String::new();
    }
    format!(
        "#### Destructive\n\n{}",
        block(if fits { whole } else { lines(false) }, DESTRUCTIVE_BYTES)
    )
}

fn problems(source: &Source, preview: &Preview<'_>) -> String {
    let errors = source
        .errors
        .iter()
        .chain(&preview.plan.errors)
        .map(|error| marked('-', &format!("error: {error}")));
    let failed = preview
        .rows
        .iter()
        .filter(|row| row.result() == Some(DryResult::Failed));
    let failed = failed.filter_map(|row| {
        Some(marked(
            '-',
            &format!(
                "{} failed: {}",
                row.path,
                row.dry_run.as_ref()?.cause.as_ref()?
            ),
        ))
    });
    let warnings = source
        .warnings
        .iter()
        .chain(&preview.plan.warnings)
        .map(|warning| marked('!', &format!("warning: {warning}")));
    let lines = Vec::from_iter(errors.chain(failed).chain(warnings));
    if lines.is_empty() {
        return String::new();
    }
    format!("#### Problems\n\n{}", block(lines, PROBLEMS_BYTES))
}

fn graph(preview: &Preview<'_>) -> String {
    let of_rows = preview.rows.iter().map(|row| Vertex {
        path: row.path,
        note: labels(row),
        emphasis: match row.change {
            _ if is_destructive(row) => Emphasis::Destructive,
            Some(_) => Emphasis::Changed,
            None => Emphasis::Plain,
        },
    });
    let reruns = preview.reruns.iter().map(|path| Vertex {
        path,
        note: vec!["runs again"],
        emphasis: Emphasis::Context,
    });
    let mut vertices = Vec::from_iter(of_rows.chain(reruns));
    let count = vertices.len();
    vertices.sort_by_key(|vertex| vertex.emphasis);
    let mut graph = Graph {
        vertices,
        edges: preview.edges.clone(),
    };
    graph.vertices.truncate(MOST_VERTICES);
    while graph.numbered_edges().len() > MOST_EDGES {
        graph.vertices.pop();
    }
    let cut = match graph.vertices.len() {
        0 => return String::new(),
        shown if shown < count => format!("The graph shows {shown} of {count} resources.\n\n"),
        _ => String::new(),
    };
    format!("```mermaid\n{}\n```\n\n{cut}", graph.mermaid())
}

fn detail_lines(row: &Row<'_>) -> Vec<String> {
    let note = |text: String| marked('#', &text);
    let mut lines = Vec::from_iter(
        row.change
            .and_then(|change| change.moved_from())
            .map(|from| note(format!("moved from {from}"))),
    );
    lines.extend(
        row.fields
            .iter()
            .flat_map(|field| field.lines())
            .map(|line| coloured("", &line)),
    );
    if let Some(dry_run) = &row.dry_run {
        let cause = dry_run.cause.as_ref().map(|cause| format!(": {cause}"));
        lines.push(note(format!(
            "dry run {}{}",
            dry_run.result.as_str(),
            cause.unwrap_or_default()
        )));
        lines.extend(
            dry_run
                .forecast
                .iter()
                .map(|reason| note(format!("forecast: {reason}"))),
        );
        if let Some(changes) = &dry_run.changes {
            for object in &changes.objects {
                lines.push(marked(
                    if object.action.is_destructive() {
                        '-'
                    } else {
                        '!'
                    },
                    &object.headline(),
                ));
                lines.extend(object.attribute_lines().map(|line| coloured("  ", &line)));
            }
            lines.extend(changes.cut_notice().map(note));
        }
        lines.extend(dry_run.log_lines().map(|line| marked('|', line)));
    }
    lines.extend(
        row.dependants
            .iter()
            .map(|path| note(format!("runs again: {path}"))),
    );
    lines
}

/// Folds the details of as many rows as fit in `room`, destructive ones first.
fn details(preview: &Preview<'_>, mut room: usize) -> String {
    let mut rows = Vec::from_iter(&preview.rows);
    rows.sort_by_key(|row| !is_destructive(row));
    let mut text = String::new();
    for (place, row) in rows.iter().enumerate() {
        let title = format!("<code>{}</code>: {}", row.path, labels(row).join(", "));
        // The frame of the block, its notice of a cut, and the notice below must fit too.
        let Some(share) = room
            .checked_sub(title.len() + 500)
            .filter(|share| *share > 200)
        else {
            return text
                + &format!(
                    "Resources that do not fit in this comment: {}. Run `trimtab plan` to see them.\n",
                    rows.len() - place
                );
        };
        let share = if place + 1 == rows.len() {
            share
        } else {
            share.min(DETAILS_BYTES)
        };
        let folded = format!(
            "<details><summary>{title}</summary>\n\n{}</details>\n\n",
            block(detail_lines(row), share)
        );
        room -= folded.len();
        text += &folded;
    }
    text
}

/// Returns the comment: a summary, what is destructive, any problems, a graph, and the details.
pub fn comment(source: &Source, preview: &Preview<'_>) -> String {
    let mut text = format!("### trimtab: {}\n\n", preview.totals());
    let errors = source.errors.len() + preview.plan.errors.len();
    let errors = (errors > 0).then(|| format!("errors in the declarations: {errors}"));
    let findings = Vec::from_iter(errors.into_iter().chain(preview.findings()));
    if !findings.is_empty() {
        text += &format!("**{}**\n\n", findings.join("; "));
    }
    if !preview.has_dry_runs && !preview.rows.is_empty() {
        text += "This compares declarations only. `trimtab plan --run` shows what the runs would do.\n\n";
    }
    text += &(destructive(preview) + &problems(source, preview));
    if !preview.plan.caps.is_empty() {
        let lines = preview
            .plan
            .caps
            .iter()
            .map(|change| marked('!', &change.to_string()));
        text += &block(lines, CAPS_BYTES);
    }
    text += &graph(preview);
    let room = COMMENT_BYTES.saturating_sub(text.len());
    text + &details(preview, room)
}
