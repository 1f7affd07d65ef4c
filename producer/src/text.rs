//! Reads a file as people's editors save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use trimtab_schemas::limits;

/// UTF-8 or UTF-16, with or without a byte order mark.
pub(crate) fn read(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(file).and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() > limits::FILE_BYTES {
        return Err(format!("it is larger than {} MiB; split it", limits::FILE_BYTES >> 20));
    }
    let text = match bytes[..] {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            format!(
                "line {} is not UTF-8; save the file as UTF-8",
                valid.split(|byte| *byte == b'\n').count()
            )
        })?,
    };
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
    text.filter(|_| odd.is_empty()).ok_or_else(|| "it is not valid UTF-16; save the file as UTF-8".to_owned())
}
