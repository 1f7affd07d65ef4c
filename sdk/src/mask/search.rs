//! Finds secrets in a text, in any of their spellings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::SHORTEST_CONTAINED;
use super::spelling::{in_base64, in_single_quotes, spellings};
use super::view::{View, is_quoting};

/// The mark that `limits::clip` leaves where it cuts a text.
const CUT: &str = "…";
/// The most bytes that any caller of `limits::clip` keeps before the cut.
const LONGEST_CLIPPED: usize = 1000;
/// How many quoting characters a shell may put around one quoting character of a secret, when it
/// quotes the secret twice.
const MOST_QUOTING: usize = 16;

pub(super) struct Search {
    /// The secrets in each of their [`spellings`].
    spelt: Patterns,
    /// The secrets in base64.
    encoded: Patterns,
    /// The secrets without their quoting characters.
    unquoted: Patterns,
    /// For each of `unquoted`, the quoting characters that its secret starts and ends with.
    edges: BTreeMap<Vec<u8>, [Vec<u8>; 2]>,
}

impl Search {
    /// Builds a search for `secrets` and for `parts`, which are pieces of secrets. Parts are not
    /// looked for in JSON or base64. Returns `None` if the secrets are too large to search for.
    pub(super) fn new(secrets: &[&str], parts: &[&str]) -> Option<Self> {
        let mut spelt = BTreeSet::from_iter(secrets.iter().flat_map(|secret| spellings(secret)));
        spelt.extend(parts.iter().map(|part| (*part).to_owned()));
        let mut edges = BTreeMap::new();
        for text in secrets.iter().chain(parts) {
            let unquoted = View::of(text.as_bytes())
                .visible()
                .without_quoting()
                .unwrapped()
                .bytes;
            if unquoted.len() < SHORTEST_CONTAINED {
                spelt.extend(in_single_quotes(text));
                continue;
            }
            let start = text.bytes().take_while(|byte| is_quoting(*byte)).collect();
            let end = text
                .bytes()
                .rev()
                .take_while(|byte| is_quoting(*byte))
                .collect();
            edges.insert(unquoted, [start, end]);
        }
        Some(Self {
            spelt: Patterns::new(
                spelt
                    .iter()
                    .map(|text| View::of(text.as_bytes()).unwrapped().bytes),
            )?,
            encoded: Patterns::new(
                secrets
                    .iter()
                    .flat_map(|secret| in_base64(secret))
                    .map(Vec::from),
            )?,
            unquoted: Patterns::new(edges.keys().cloned())?,
            edges,
        })
    }

    /// The parts of `text` that spell a secret. They may overlap.
    pub(super) fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        if self.spelt.all.is_empty() {
            return Vec::new();
        }
        let mut found = Vec::new();
        for view in readings(text) {
            for (view, patterns) in [
                (view.unwrapped(), &self.spelt),
                (view.without_spaces(), &self.encoded),
            ] {
                found.extend(
                    patterns
                        .find(&view.bytes)
                        .into_iter()
                        .map(|part| view.origin(part)),
                );
            }
            let view = view.without_quoting().unwrapped();
            for part in self.unquoted.find(&view.bytes) {
                let mut origin = view.origin(part.clone());
                if let Some([start, end]) = self.edges.get(&view.bytes[part]) {
                    origin.start -= reach(start.iter().rev(), text[..origin.start].iter().rev());
                    origin.end += reach(end.iter().rev(), text[origin.end..].iter());
                }
                found.push(origin);
            }
        }
        found
    }

    /// Returns where the end of `text` begins to spell a secret that it has not finished. A start of
    /// fewer than `shortest` bytes does not count.
    pub(super) fn unfinished(&self, text: &[u8], shortest: usize) -> Option<usize> {
        let starts = readings(text).into_iter().flat_map(|view| {
            let forms = [
                (view.unwrapped(), &self.spelt),
                (view.without_spaces(), &self.encoded),
                (view.without_quoting().unwrapped(), &self.unquoted),
            ];
            forms.map(|(view, patterns)| {
                let mut starts = 0..(view.bytes.len() + 1).saturating_sub(shortest);
                let start = starts.find(|start| patterns.goes_on_from(&view.bytes[*start..]))?;
                Some(view.origin(start..start + 1).start)
            })
        });
        starts.flatten().min()
    }
}

/// Returns `text` as printed, as a terminal shows it, and as a shell reads it.
fn readings(text: &[u8]) -> Vec<View> {
    let printed = View::of(text);
    let visible = printed.visible();
    // A shell that quotes a coloured value escapes its colour codes too.
    let unescaped = visible.unescaped().visible();
    let mut views = vec![printed, visible, unescaped];
    views.dedup_by(|one, other| one.bytes == other.bytes);
    views
}

/// Returns by how many bytes to widen a match, so that it covers the quoting characters at one
/// `edge` of the secret. `beside` is the text next to the match, read outwards.
fn reach<'a>(edge: impl Iterator<Item = &'a u8>, beside: impl Iterator<Item = &'a u8>) -> usize {
    let mut beside = beside.take_while(|byte| is_quoting(**byte)).zip(1..);
    let reached = edge.map_while(|own| {
        beside
            .by_ref()
            .take(MOST_QUOTING)
            .find(|(byte, _)| *byte == own)
    });
    reached.last().map_or(0, |(_, count)| count)
}

struct Patterns {
    all: BTreeSet<Vec<u8>>,
    finder: AhoCorasick,
}

impl Patterns {
    fn new(patterns: impl Iterator<Item = Vec<u8>>) -> Option<Self> {
        let all = BTreeSet::from_iter(patterns.filter(|pattern| !pattern.is_empty()));
        // The faster kinds take hundreds of bytes for each byte of a secret, which may be a
        // megabyte long.
        let finder = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(&all)
            .ok()?;
        Some(Self { all, finder })
    }

    /// Whether a longer pattern starts with `part`.
    fn goes_on_from(&self, part: &[u8]) -> bool {
        let mut later = self
            .all
            .range::<[u8], _>((Bound::Excluded(part), Bound::Unbounded));
        later
            .next()
            .is_some_and(|pattern| pattern.starts_with(part))
    }

    /// Returns where `text` has a pattern. The start of a pattern just before a [`CUT`] counts too,
    /// because a service's reply is clipped before it is masked.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::from_iter(
            self.finder
                .find_overlapping_iter(text)
                .map(|found| found.range()),
        );
        let starts_one = |part: &[u8]| {
            let mut from_there = self
                .all
                .range::<[u8], _>((Bound::Included(part), Bound::Unbounded));
            from_there
                .next()
                .is_some_and(|pattern| pattern.starts_with(part))
        };
        let mut last_cut = 0;
        for cut in (0..text.len()).filter(|at| text[*at..].starts_with(CUT.as_bytes())) {
            let mut starts = last_cut.max(cut.saturating_sub(LONGEST_CLIPPED))
                ..(cut + 1).saturating_sub(SHORTEST_CONTAINED);
            found.extend(
                starts
                    .find(|start| starts_one(&text[*start..cut]))
                    .map(|start| start..cut),
            );
            last_cut = cut;
        }
        found
    }
}
