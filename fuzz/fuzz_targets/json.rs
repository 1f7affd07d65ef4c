//! Messages, records, references, a module's outputs, and the two ways JSON is written for hashing.
#![no_main]

#[path = "../../qontract/src/tree/javascript.rs"]
mod javascript;
#[path = "../../worker/src/runners/output_file.rs"]
mod output_file;
mod scratch;

// `output_file` imports `trimtab_sdk::mask`, which parses nothing. This stands in for it.
extern crate self as trimtab_sdk;
pub mod mask {
    pub fn texts_of(_: &serde_json::Value) -> Vec<String> {
        Vec::new()
    }
}

use std::cell::RefCell;

use serde_json::Value;
use trimtab_schemas::{Message, Outputs, Record, canonical, references_in, resolve_references};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(message) = Message::parse(bytes) {
        assert_eq!(Message::parse(&message.to_bytes()), Ok(message));
    }
    if let Ok(Ok(record)) = str::from_utf8(bytes).map(Record::decode) {
        assert_eq!(Record::decode(&record.encode()), Ok(record));
    }
    let Ok(value) = serde_json::from_slice::<Value>(bytes) else { return };
    if let (Ok(outputs), _) = output_file::read(&scratch::file(bytes)) {
        let stored = serde_json::to_string(&outputs).unwrap();
        assert_eq!(serde_json::from_str::<Outputs>(&stored).unwrap(), outputs);
    }

    for write in [canonical::to_string, javascript::compact_json] {
        let text = write(&value);
        assert_eq!(write(&text.parse().unwrap()), text);
    }
    let once = javascript::with_normalised_numbers(value.clone());
    assert_eq!(javascript::with_normalised_numbers(once.clone()), once);

    // Parents are taken from the first, so the second must ask for nothing else.
    let asked = RefCell::new(Vec::new());
    let unresolved = resolve_references(&value, &|reference| {
        asked.borrow_mut().push(reference.clone());
        None
    });
    assert_eq!((references_in(&value), unresolved), (asked.into_inner(), value.clone()));
    assert_eq!(references_in(&resolve_references(&value, &|_| Some(Value::Null))), []);
});
