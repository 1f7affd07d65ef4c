//! Gives like failures the same text, so that they can be grouped.

use trimtab_schemas::StatePath;

/// Returns `cause` with `…` in place of state paths, the identifier of `path` and words that look
/// like ids, so that like failures have equal text.
pub fn generalise_cause(cause: &str, path: Option<&StatePath>) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || "-_/.".contains(c);
    let is_particular = |word: &str| {
        word.parse::<StatePath>().is_ok()
            || path.is_some_and(|path| path.segments()[3] == word && word.len() > 1)
            || (word.len() >= 8 && word.bytes().filter(u8::is_ascii_digit).count() >= 4)
    };
    let general = |part: &str| {
        let word = part.trim_end_matches(|c| !is_in_word(c) || c == '.');
        if is_particular(word) {
            format!("…{}", &part[word.len()..])
        } else {
            part.to_owned()
        }
    };
    cause
        .split_inclusive(|c| !is_in_word(c))
        .map(general)
        .collect()
}
