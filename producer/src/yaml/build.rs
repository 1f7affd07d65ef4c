//! Builds nodes from the parser's events: anchors, merges, and the bounds on both.

use std::collections::{HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::Value;
use trimtab_schemas::{canonical, limits};

use super::{Body, Dialect, Node, SyntaxError, scalar};

/// Text counts as one more node for each of this many bytes. Otherwise aliases of one long string
/// would escape the limit on a file's size.
const BYTES_PER_NODE: usize = 32;
/// Once it is JSON, even a mapping of one key takes the memory of about this many scalars.
const NODES_PER_MAP: usize = 8;

/// Parses a file into its documents, leaving out the empty ones.
pub fn parse(text: &str, dialect: Dialect) -> Result<Vec<Node>, SyntaxError> {
    // Python adds no line feed to a block that ends a file without one, and a tree's hashes depend
    // on that.
    let options =
        granit_parser::options! { block_scalar_eof_without_line_feed: dialect == Dialect::Tree };
    let parser = Parser::new_from_str_with_options(text, options);
    let mut builder = Builder {
        text,
        parser,
        dialect,
        anchors: HashMap::new(),
        nodes: 0,
        line: 1,
        trusted_to: 1,
    };
    let mut documents = Vec::new();
    loop {
        match builder.event()? {
            Event::StreamEnd { .. } => return Ok(documents),
            event if event.is_node() => {
                let document = builder.node(event, 0)?;
                documents.extend(
                    (!matches!(document.body, Body::Scalar(Value::Null))).then_some(document),
                );
            }
            _ => builder.anchors.clear(),
        }
    }
}

struct Anchored {
    node: Node,
    nodes: usize,
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    dialect: Dialect,
    anchors: HashMap<usize, Anchored>,
    nodes: usize,
    /// The line of the latest event.
    line: u32,
    /// The cause of an error is on this line or a later one.
    trusted_to: u32,
}

fn height(node: &Node) -> usize {
    match &node.body {
        Body::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Body::Map(entries) => {
            1 + entries
                .iter()
                .map(|(_, node)| height(node))
                .max()
                .unwrap_or(0)
        }
        _ => 0,
    }
}

fn too_deep() -> String {
    format!("it is nested more than {} deep", limits::NESTING)
}

/// Looks in lines `first` to `last` for something pasted from a web page or another format, such as
/// a `//` comment. The parser takes that for text, and reports an error only later.
fn pasted(text: &str, first: u32, last: u32) -> Option<SyntaxError> {
    (1..=last)
        .zip(text.lines())
        .skip_while(|(line, _)| *line < first)
        .find_map(|(line, text)| {
            let cause = match text.trim_start_matches([' ', '\t']) {
                text if text.starts_with('#') => return None,
                text if text.starts_with("//") => "`//` does not start a comment; use `#`",
                text if text.starts_with("```") => "this is Markdown's code fence; remove it",
                text if scalar::is_misspaced(text) => scalar::NO_BREAK_SPACE,
                _ => return None,
            };
            Some(SyntaxError {
                line: Some(line),
                cause: cause.to_owned(),
            })
        })
}

impl<'a> Builder<'a> {
    fn refuse<T>(&self, cause: impl Into<String>) -> Result<T, SyntaxError> {
        Err(SyntaxError {
            line: Some(self.line),
            cause: cause.into(),
        })
    }

    fn event(&mut self) -> Result<Event<'a>, SyntaxError> {
        loop {
            let Some(next) = self.parser.next_event() else {
                return self.refuse("the file ends too soon");
            };
            let (event, span) = next.map_err(|error| {
                let line = error.marker().line() as u32;
                // The parser reads ahead, so it may meet its own, higher limit first.
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                    return SyntaxError {
                        line: Some(line),
                        cause: too_deep(),
                    };
                }
                pasted(self.text, self.trusted_to.min(line), line).unwrap_or_else(|| SyntaxError {
                    line: Some(line),
                    cause: format!("{} at column {}", error.info(), error.marker().col() + 1),
                })
            })?;
            self.line = span.start.line() as u32;
            let is_plain = matches!(event.scalar(), Some((_, ScalarStyle::Plain { .. })));
            self.trusted_to = if is_plain {
                self.line
            } else {
                span.end.line() as u32
            };
            if !matches!(event, Event::Anchor { .. }) {
                return Ok(event);
            }
        }
    }

    fn count(&mut self, nodes: usize) -> Result<(), SyntaxError> {
        self.nodes += nodes;
        if self.nodes > limits::FILE_NODES {
            return self.refuse(format!(
                "with its aliases expanded, the file has over {} values, counting a mapping as {NODES_PER_MAP}; split it",
                limits::FILE_NODES
            ));
        }
        Ok(())
    }

    fn check_depth(&self, depth: usize) -> Result<(), SyntaxError> {
        if depth > limits::NESTING {
            return self.refuse(too_deep());
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, SyntaxError> {
        let (line, before) = (self.line, self.nodes);
        self.count(
            1 + event
                .scalar()
                .map_or(0, |(text, _)| text.len() / BYTES_PER_NODE),
        )?;
        let unknown = |tag: &Tag| format!("the tag {} is not supported", tag.original());
        let tag = event
            .tag()
            .map(|tag| tag.core_suffix().ok_or_else(|| unknown(tag)))
            .transpose();
        let body = match &event {
            Event::Alias { anchor_id, .. } => Ok(self.alias(*anchor_id, depth)?),
            Event::SequenceStart { .. } => Ok(self.list(depth + 1)?),
            Event::MappingStart { .. } => Ok(self.map(depth + 1)?),
            Event::Scalar { value, style, .. } => match (&tag, style) {
                (Ok(Some(tag)), _) => scalar::tagged(value, tag, self.dialect).map(Body::Scalar),
                (_, ScalarStyle::Plain { implicit: true, .. }) => Ok(Body::Scalar(Value::Null)),
                (_, ScalarStyle::Plain { .. }) => scalar::bare(value, self.dialect),
                _ => Ok(Body::Scalar(value.as_ref().into())),
            },
            _ => return self.refuse("a value is missing"),
        };
        let body = match (tag.and(body.map_err(String::from)), self.dialect) {
            (Ok(body), _) => body,
            (Err(cause), Dialect::Tree) => Body::Unusable(cause),
            (Err(cause), _) => {
                return Err(SyntaxError {
                    line: Some(line),
                    cause,
                });
            }
        };
        let node = Node { line, body };
        if let Some(id) = event.anchor_id().filter(|_| !event.is_alias()) {
            let nodes = self.nodes - before;
            self.count(nodes)?;
            self.anchors.insert(
                id,
                Anchored {
                    node: node.clone(),
                    nodes,
                },
            );
        }
        Ok(node)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Body, SyntaxError> {
        let Some(nodes) = self.anchors.get(&id).map(|anchored| anchored.nodes) else {
            return self.refuse("an alias stands inside its own anchor, or in another document");
        };
        self.count(nodes)?;
        let node = &self.anchors[&id].node;
        self.check_depth(depth + height(node))?;
        Ok(node.body.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Body, SyntaxError> {
        self.check_depth(depth)?;
        let mut items = Vec::new();
        loop {
            match self.event()? {
                Event::SequenceEnd { .. } => return Ok(Body::List(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Body, SyntaxError> {
        self.check_depth(depth)?;
        self.count(NODES_PER_MAP - 1)?;
        let (mut own, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let event = self.event()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(Body::Map(if merged.is_empty() {
                    own
                } else {
                    later_wins(merged.into_iter().chain(own))
                }));
            }
            let (line, is_merge) = (
                self.line,
                matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))),
            );
            let key = self.key(event, depth)?;
            if !is_merge && !keys.insert(key.clone()) {
                return self.refuse(format!("duplicate key `{key}`"));
            }
            let event = self.event()?;
            let value = Node {
                line,
                ..self.node(event, depth)?
            };
            if is_merge {
                merged.extend(merged_entries(value)?);
            } else {
                own.push((key, value));
            }
        }
    }

    /// Reads a mapping's key. A native key is the text as written. A tree's key is its value, as
    /// JSON would spell it.
    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String, SyntaxError> {
        let written = event.scalar().map(|(text, _)| text.to_owned());
        match (self.node(event, depth)?.body, written, self.dialect) {
            (Body::Unusable(_), Some(written), _)
            | (_, Some(written), Dialect::Native | Dialect::Json) => Ok(written),
            (Body::Scalar(Value::String(text)), ..) => Ok(text),
            (Body::Scalar(other), ..) => Ok(canonical::to_string(&other)),
            _ => self.refuse("a key must be text; quote a value that starts with `{`"),
        }
    }
}

/// The entries that `<<` merges in. Of several mappings the first wins, so its entries come last,
/// for [`later_wins`].
fn merged_entries(value: Node) -> Result<Vec<(String, Node)>, SyntaxError> {
    let line = Some(value.line);
    let each = if let Body::List(items) = value.body {
        items
    } else {
        vec![value]
    };
    each.into_iter()
        .rev()
        .try_fold(Vec::new(), |mut all, node| match node.body {
            Body::Map(entries) => {
                all.extend(entries);
                Ok(all)
            }
            _ => Err(SyntaxError {
                line,
                cause: "`<<` takes a mapping, or a list of them".to_owned(),
            }),
        })
}

fn later_wins(entries: impl Iterator<Item = (String, Node)>) -> Vec<(String, Node)> {
    let (mut places, mut unique) = (HashMap::new(), Vec::new());
    for (key, node) in entries {
        match *places.entry(key.clone()).or_insert(unique.len()) {
            place if place < unique.len() => unique[place] = (key, node),
            _ => unique.push((key, node)),
        }
    }
    unique
}
