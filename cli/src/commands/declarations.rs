//! `validate`, `render` and `graph`, and the loading that other commands share.

use std::path::Path;

use anyhow::Result;
use console::style;
use serde_json::{Value, json};
use trimtab_preview::graph::Graph;
use trimtab_producer::{Problem, Source};
use trimtab_schemas::Glob;

use crate::args::{Format, OutputForm, Render};
use crate::exit::Exit;
use crate::output::{self, counted};
use crate::settings::Settings;

/// The most left-out resources that `validate` names.
const MOST_NAMED: usize = 20;

/// Reads the source in `dir`, and prints its warnings and errors.
pub(super) fn load(settings: &Settings, dir: &Path) -> Result<Source> {
    let source = settings.read_source(dir)?;
    source.warnings.iter().for_each(output::warning);
    source.errors.iter().for_each(output::error);
    Ok(source)
}

pub(super) fn validate(settings: &Settings, dir: &Path) -> Result<Exit> {
    let mut source = load(settings, dir)?;
    for conflict in std::mem::take(&mut source.conflicts) {
        output::error(&conflict.problem);
        source.errors.push(conflict.problem);
        source.left_out.extend(conflict.paths);
    }
    // Parents come first, so one pass reaches every dependant.
    source.resources.retain(|resource| {
        if resource
            .parents
            .iter()
            .any(|parent| source.left_out.contains(parent))
        {
            source.left_out.insert(resource.path.clone());
        }
        !source.left_out.contains(&resource.path)
    });
    let (valid, errors) = (
        counted(source.resources.len(), "resource"),
        counted(source.errors.len(), "error"),
    );
    match settings.format {
        Format::Json => {
            let rows = |problems: &[Problem]| -> Value {
                let row = |Problem { location, cause }: &Problem| json!({"file": location.file.to_string_lossy(), "line": location.line, "cause": cause});
                problems.iter().map(row).collect()
            };
            output::json(&json!({
                "valid": source.errors.is_empty(),
                "source": source.name,
                "resources": source.resources.len(),
                "left_out": source.left_out,
                "ignored": source.ignored,
                "integrations": source.coverage,
                "errors": rows(&source.errors),
                "warnings": rows(&source.warnings),
            }));
        }
        Format::Table if source.errors.is_empty() => {
            output::line(format_args!("{valid} valid in source `{}`", source.name))
        }
        Format::Table => {
            source
                .left_out
                .iter()
                .take(MOST_NAMED)
                .for_each(|path| output::line(format_args!("left out {path}")));
            output::line(format_args!(
                "{errors}; {valid} valid, {} left out",
                source.left_out.len()
            ))
        }
    }
    if let (Format::Table, Some(ignored)) = (settings.format, source.ignored) {
        for found in source
            .coverage
            .iter()
            .filter(|found| found.managed || found.resources > 0)
        {
            let verb = if found.managed {
                "manages"
            } else {
                "would manage"
            };
            let items = if found.unit == "resource" {
                String::new()
            } else {
                format!(", with {}", counted(found.items, found.unit))
            };
            output::line(format_args!(
                "{}: {verb} {}{items}",
                found.integration,
                counted(found.resources, "resource")
            ));
        }
        let (files, resources) = (
            counted(ignored.files, "file"),
            counted(ignored.resources, "resource"),
        );
        output::line(format_args!(
            "ignored: {resources} that trimtab does not manage, {files} of other kinds"
        ));
    }
    Ok(Exit::success_if(source.errors.is_empty()))
}

pub(super) async fn render(settings: &Settings, args: Render) -> Result<Exit> {
    let source = load(settings, &args.dir)?;
    source
        .conflicts
        .iter()
        .for_each(|conflict| output::warning(&conflict.problem));
    warn_if_unmatched(&source, args.glob.as_ref());
    let secrets = args.show_secrets.then(|| settings.secrets()).transpose()?;
    let (rows, errors) =
        trimtab_producer::render(&source, args.glob.as_ref(), secrets.as_deref()).await?;
    errors.iter().for_each(output::error);
    match settings.format {
        Format::Json => output::json(&rows),
        Format::Table => {
            for row in &rows {
                output::line(style(&row.path).bold());
                let linked = row
                    .linked
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(", ");
                let fields = [
                    ("action", &row.action.to_string()),
                    ("hash", &row.resource_hash),
                    ("input", &row.input),
                    ("linked", &linked),
                ];
                let shown = fields.into_iter().filter(|(_, value)| !value.is_empty());
                output::table(
                    ["", ""],
                    shown.map(|(name, value)| [format!("  {name}"), value.clone()]),
                );
            }
        }
    }
    Ok(Exit::success_if(
        source.errors.is_empty() && errors.is_empty(),
    ))
}

fn warn_if_unmatched(source: &Source, glob: Option<&Glob>) {
    if let Some(glob) = glob.filter(|glob| !source.declares_any(glob)) {
        output::warning(format_args!("{glob} matches nothing that is declared"));
    }
}

pub(super) fn graph(settings: &Settings, dir: &Path, glob: Option<Glob>) -> Result<Exit> {
    let source = load(settings, dir)?;
    warn_if_unmatched(&source, glob.as_ref());
    let graph = Graph::of_source(&source, glob.as_ref());
    match settings.form {
        OutputForm::Dot => output::line(graph.dot()),
        OutputForm::Json => {
            let edges = graph
                .edges
                .iter()
                .map(|(parent, dependant)| json!({"parent": parent, "dependant": dependant}));
            let paths = graph.vertices.iter().map(|vertex| vertex.path);
            output::json(
                &json!({"resources": Vec::from_iter(paths), "edges": Vec::from_iter(edges)}),
            );
        }
        _ => output::line(graph.mermaid()),
    }
    Ok(Exit::success_if(source.errors.is_empty()))
}
