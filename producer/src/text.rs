//! Reads a text file in any of the encodings that editors commonly save.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use trimtab_schemas::{Invalid, limits};

/// Reads UTF-8, or UTF-16 that begins with a byte order mark.
pub fn read(file: &Path) -> Result<String, Invalid> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|file| {
        file.take(limits::FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    read.map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() > limits::FILE_BYTES {
        return Err(format!(
            "it is larger than {} MiB; split it",
            limits::FILE_BYTES >> 20
        )
        .into());
    }
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    // No declaration holds a NUL, and UTF-16 without its mark has one in each ASCII letter.
    match text
        .find(|letter| letter == '\0' || (is_damaged && letter == char::REPLACEMENT_CHARACTER))
    {
        Some(place) => {
            let line = text[..place].split('\n').count();
            Err(format!(
                "line {line} is not {} text; save the file as UTF-8",
                encoding.name()
            )
            .into())
        }
        None => Ok(text.into_owned()),
    }
}
