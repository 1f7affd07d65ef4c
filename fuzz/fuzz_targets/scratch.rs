use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

/// For the parsers that open their own input. Each process reuses one file.
pub fn file(bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(format!("trimtab-fuzz-{}", std::process::id()));
    // Truncating first would make some file systems flush on every close.
    let mut file = File::options().write(true).create(true).truncate(false).open(&path).unwrap();
    file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
    path
}
