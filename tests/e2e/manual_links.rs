//! The manual's relative links lead somewhere, and its contents page lists every page.

use std::fs;
use std::path::{Path, PathBuf};

fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(name)
        .canonicalize()
        .unwrap()
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// The lines of a page that are outside its fenced blocks.
fn prose(page: &Path) -> Vec<String> {
    let (mut lines, mut is_fenced) = (Vec::new(), false);
    for line in fs::read_to_string(page).unwrap().lines() {
        if line.trim_start().starts_with("```") {
            is_fenced = !is_fenced;
        } else if !is_fenced {
            lines.push(line.to_owned());
        }
    }
    lines
}

/// The targets of a page's links and images, except those on other sites.
fn relative_links(page: &Path) -> Vec<String> {
    let mut targets = Vec::new();
    for line in prose(page) {
        let outside_code: String = line.split('`').step_by(2).collect();
        let found = outside_code
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split_once(')'));
        targets.extend(
            found
                .map(|(target, _)| target.to_owned())
                .filter(|target| !target.contains("://")),
        );
    }
    targets
}

/// The anchor that GitHub gives to a heading.
fn anchor_of(heading: &str) -> String {
    let mut text = heading.trim().to_lowercase();
    // Only the text of a link counts, and not its target.
    while let Some((before, rest)) = text.split_once("](") {
        text = format!("{before}{}", rest.split_once(')').unwrap().1);
    }
    text.replace(' ', "-")
        .chars()
        .filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_'))
        .collect()
}

fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page)
        .iter()
        .any(|line| line.starts_with('#') && anchor_of(line.trim_start_matches('#')) == anchor)
}

/// Returns the file or folder that a link on `page` leads to, or `None` if that or its anchor is missing.
fn follow(page: &Path, link: &str) -> Option<PathBuf> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.parent()?.join(file)
    };
    let target = target.canonicalize().ok()?;
    (anchor.is_empty() || (target.is_file() && has_anchor(&target, anchor))).then_some(target)
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut pages = pages_under(&in_repository("docs"));
    pages.extend(["README.md", "CHANGELOG.md"].map(in_repository));
    let mut broken = Vec::new();
    for page in &pages {
        let links = relative_links(page)
            .into_iter()
            .filter(|link| follow(page, link).is_none());
        broken.extend(links.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(
        broken.is_empty(),
        "these links lead nowhere:\n{}",
        broken.join("\n")
    );
}

#[test]
fn the_contents_page_lists_every_page() {
    let contents = in_repository("docs/README.md");
    let listed = Vec::from_iter(
        relative_links(&contents)
            .iter()
            .filter_map(|link| follow(&contents, link)),
    );
    let mut unlisted = pages_under(&in_repository("docs"));
    unlisted.retain(|page| *page != contents && !listed.contains(page));
    assert!(
        unlisted.is_empty(),
        "docs/README.md does not list {unlisted:?}"
    );
}

#[test]
fn a_missing_file_or_anchor_is_noticed() {
    let readme = in_repository("README.md");
    assert!(follow(&readme, "docs/glossary.md#state-path").is_some());
    for link in [
        "docs/no-such-page.md",
        "docs/glossary.md#no-such-term",
        "#no-such-section",
    ] {
        assert_eq!(follow(&readme, link), None, "{link}");
    }
}
