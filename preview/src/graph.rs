//! Draws resources and their dependencies, as Mermaid or DOT. An arrow leads from a parent to its
//! dependant.
//!
//! A state path holds only letters, digits and `._-/`, and a note is one of trimtab's own words. So
//! no label needs escaping.

use std::collections::{BTreeSet, HashMap};

use trimtab_producer::Source;
use trimtab_schemas::{Glob, StatePath};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Emphasis {
    Destructive,
    Changed,
    Plain,
    /// The resource is drawn only because of its neighbours.
    Context,
}

impl Emphasis {
    /// The Mermaid class and its style. Only outlines are coloured, which suits a dark theme too.
    fn class(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Destructive => Some(("destructive", "stroke:#cf222e,stroke-width:3px")),
            Self::Changed => Some(("changed", "stroke:#bf8700,stroke-width:2px")),
            Self::Plain => None,
            Self::Context => Some(("context", "stroke-dasharray:4 4")),
        }
    }
}

#[derive(Debug)]
pub struct Vertex<'a> {
    pub path: &'a StatePath,
    pub note: Vec<&'static str>,
    pub emphasis: Emphasis,
}

#[derive(Debug)]
pub struct Graph<'a> {
    pub vertices: Vec<Vertex<'a>>,
    /// Each parent with its dependant. An edge is not drawn if either end is not a vertex.
    pub edges: Vec<(&'a StatePath, &'a StatePath)>,
}

impl<'a> Graph<'a> {
    /// The resources of `source` that match `glob`, with their direct parents and dependants.
    pub fn of_source(source: &'a Source, glob: Option<&Glob>) -> Self {
        let is_chosen = |path: &StatePath| glob.is_none_or(|glob| glob.matches(path));
        let resources = || source.resources.iter().filter(|resource| !resource.delete);
        let edges = resources().flat_map(|resource| {
            resource
                .parents
                .iter()
                .map(|parent| (parent, &resource.path))
        });
        let edges = Vec::from_iter(
            edges.filter(|(parent, dependant)| is_chosen(parent) || is_chosen(dependant)),
        );
        let chosen = resources()
            .map(|resource| &resource.path)
            .filter(|path| is_chosen(path));
        let paths = BTreeSet::from_iter(
            chosen.chain(
                edges
                    .iter()
                    .flat_map(|(parent, dependant)| [*parent, *dependant]),
            ),
        );
        let vertex = |path| Vertex {
            path,
            note: Vec::new(),
            emphasis: if is_chosen(path) {
                Emphasis::Plain
            } else {
                Emphasis::Context
            },
        };
        Self {
            vertices: paths.into_iter().map(vertex).collect(),
            edges,
        }
    }

    /// The edges that are drawn, by the places of their ends in `vertices`.
    pub(crate) fn numbered_edges(&self) -> Vec<(usize, usize)> {
        let places =
            HashMap::<_, _>::from_iter(self.vertices.iter().map(|vertex| vertex.path).zip(0..));
        let edges = self.edges.iter();
        edges
            .filter_map(|(parent, dependant)| Some((*places.get(parent)?, *places.get(dependant)?)))
            .collect()
    }

    pub fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        for (
            number,
            Vertex {
                path,
                note,
                emphasis,
            },
        ) in self.vertices.iter().enumerate()
        {
            let note = if note.is_empty() {
                String::new()
            } else {
                format!("<br>{}", note.join(", "))
            };
            let class = emphasis.class().map(|(name, _)| format!(":::{name}"));
            lines.push(format!(
                "  n{number}[\"{path}{note}\"]{}",
                class.unwrap_or_default()
            ));
        }
        lines.extend(
            self.numbered_edges()
                .iter()
                .map(|(from, to)| format!("  n{from} --> n{to}")),
        );
        let classes = BTreeSet::from_iter(
            self.vertices
                .iter()
                .filter_map(|vertex| vertex.emphasis.class()),
        );
        lines.extend(
            classes
                .iter()
                .map(|(name, style)| format!("  classDef {name} {style}")),
        );
        lines.join("\n")
    }

    pub fn dot(&self) -> String {
        let mut lines = vec![
            "digraph trimtab {".to_owned(),
            "  rankdir=LR;".to_owned(),
            "  node [shape=box];".to_owned(),
        ];
        for Vertex { path, emphasis, .. } in &self.vertices {
            let style = if *emphasis == Emphasis::Context {
                " [style=dashed]"
            } else {
                ""
            };
            lines.push(format!("  \"{path}\"{style};"));
        }
        lines.extend(
            self.edges
                .iter()
                .map(|(parent, dependant)| format!("  \"{parent}\" -> \"{dependant}\";")),
        );
        lines.join("\n") + "\n}"
    }
}
