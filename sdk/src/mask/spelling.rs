//! The ways in which programs spell a secret.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use trimtab_schemas::canonical;

use super::SHORTEST_CONTAINED;

/// The shortest secret that is searched for inside longer base64. A shorter one would be found by
/// chance.
const SHORTEST_ENCODED: usize = 6;

/// Returns the secret as it is, and as JSON escapes it, as when a module prints its input file.
fn plain_and_escaped(secret: &str) -> BTreeSet<String> {
    [
        secret.to_owned(),
        escaped(secret),
        unquoted(&canonical::to_string(&secret.into())),
    ]
    .into()
}

fn escaped(text: &str) -> String {
    unquoted(&Value::from(text).to_string())
}

fn unquoted(json: &str) -> String {
    json[1..json.len() - 1].to_owned()
}

/// Returns the secret plain and JSON-escaped, as Go's JSON and Terraform escape it, and as a login
/// form sends it.
pub(super) fn spellings(secret: &str) -> BTreeSet<String> {
    let in_go = escaped(secret)
        .replace('&', "\\u0026")
        .replace('<', "\\u003c")
        .replace('>', "\\u003e");
    let in_terraform = escaped(secret).replace("${", "$${").replace("%{", "%%{");
    let in_form = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let mut spellings = plain_and_escaped(secret);
    spellings.extend([
        escaped(&in_go),
        in_go,
        escaped(&in_terraform),
        in_terraform,
        in_form,
    ]);
    spellings
}

/// Returns the secret in base64, as a Kubernetes Secret holds it. Inside a longer encoded text, a
/// secret has one of three spellings, depending on its offset. Each of those omits the first and
/// last characters if they also depend on the neighbouring bytes.
pub(super) fn in_base64(secret: &str) -> BTreeSet<String> {
    let mut encoded = BTreeSet::from_iter(
        (secret.len() >= SHORTEST_CONTAINED).then(|| BASE64_STANDARD.encode(secret)),
    );
    for text in plain_and_escaped(secret)
        .iter()
        .filter(|text| text.len() >= SHORTEST_ENCODED)
    {
        encoded.extend((0..3_usize).map(|shift| {
            let shifted = " ".repeat(shift) + text;
            BASE64_STANDARD.encode(&shifted)[(shift * 8).div_ceil(6)..shifted.len() * 8 / 6]
                .to_owned()
        }));
    }
    encoded
}

/// Returns the secret as bash and dash write it between single quotes.
pub(super) fn in_single_quotes(secret: &str) -> [String; 2] {
    [r"'\''", r#"'"'"'"#].map(|quote| secret.replace('\'', quote))
}
