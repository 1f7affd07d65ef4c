//! A file's bytes, through decoding and each dialect of YAML, to declarations.
#![no_main]

mod scratch;
#[path = "../../producer/src/text.rs"]
mod text;
#[path = "../../producer/src/yaml/mod.rs"]
mod yaml;

use serde_json::Value;
use trimtab_schemas::declaration::{
    AccountDeclaration, ModuleDeclaration, ResourceDeclaration, SourceDeclaration,
};
use trimtab_schemas::{canonical, typed};
use yaml::{Dialect, Node};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = text::read(&scratch::file(bytes)) else { return };
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect();
    assert_eq!(text::read(&scratch::file(&utf16)).as_ref(), Ok(&text));

    for dialect in [Dialect::Native, Dialect::Json, Dialect::Tree, Dialect::Manifest] {
        let Some(documents) = read(&text, dialect) else { continue };
        if !text.contains('\r') {
            assert_eq!(read(&text.replace('\n', "\r\n"), dialect).as_ref(), Some(&documents), "with CRLF");
        }
        if dialect == Dialect::Native {
            documents.into_iter().for_each(check_document);
        }
    }
});

fn read(text: &str, dialect: Dialect) -> Option<Vec<Value>> {
    Some(yaml::parse(text, dialect).ok()?.iter().map(Node::to_value).collect())
}

/// YAML limits a key to 1,024 characters as written, and escapes lengthen it.
fn has_long_key(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_long_key),
        Value::Object(map) => map
            .iter()
            .any(|(key, item)| canonical::to_string(&key.as_str().into()).len() > 1024 || has_long_key(item)),
        _ => false,
    }
}

fn check_document(mut document: Value) {
    // JSON is YAML, so what is written for hashing must read back as itself.
    let json = canonical::to_string(&document);
    match yaml::parse(&json, Dialect::Json) {
        Ok(again) => assert_eq!(canonical::to_string(&again[0].to_value()), json),
        Err(error) => assert!(has_long_key(&document), "{json}: {error:?}"),
    }

    let kind = document.as_object_mut().and_then(|fields| fields.remove("kind"));
    let faults = match kind.as_ref().and_then(Value::as_str) {
        Some("Module") => typed::strict::<ModuleDeclaration>(&document).err(),
        Some("Account") => typed::strict::<AccountDeclaration>(&document).err(),
        Some("Source") => typed::strict::<SourceDeclaration>(&document).err(),
        _ => typed::strict::<ResourceDeclaration>(&document).err(),
    };
    assert!(faults.is_none_or(|faults| !faults.is_empty()), "refused without a cause");
}
