//! Invents a value for an output that only an apply can tell. Nothing here does I/O.
//!
//! A stand-in has the type and the form of the output's present value, so that code and providers
//! accept it. It differs from that value where it can, so that a plan shows what a new value would
//! do. Its addresses and host names are reserved ones, which reach nothing.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use serde_json::{Map, Value};
use trimtab_schemas::{StatePath, canonical};

/// The stand-ins that were made for one resource's outputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct StandIns {
    /// Each text that was invented.
    pub(crate) texts: BTreeSet<String>,
    /// The texts among those that stand for a value of unknown type.
    pub(crate) untyped: BTreeSet<String>,
    /// Whether a present value had to stand in for itself, as a number does. A plan that is made with
    /// it shows no effect of the real change.
    pub(crate) has_blind_spot: bool,
}

/// The place for which a stand-in is made.
#[derive(Clone)]
struct Place {
    /// The name of the output, or of the innermost field.
    name: String,
    /// Differs from place to place, so that the items of a set stay apart.
    digest: String,
    /// A sensitive value lends its stand-in only its type, and no part of its text.
    is_sensitive: bool,
}

impl Place {
    fn of_field(&self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..self.of_item(name)
        }
    }

    fn of_item(&self, step: impl std::fmt::Display) -> Self {
        Self {
            digest: canonical::sha256_hex(format!("{}/{step}", self.digest).as_bytes()),
            ..self.clone()
        }
    }

    fn token(&self) -> String {
        format!("known-after-apply-{:.8}", self.digest)
    }

    /// A range in 240.0.0.0/4, which is never routed.
    fn network(&self, prefix: u8) -> Ipv4Net {
        let bits = u32::from_str_radix(&self.digest[..7], 16).unwrap_or_default();
        Ipv4Net::new_assert(Ipv4Addr::from(0xF000_0000 | bits), prefix).trunc()
    }

    /// Guesses a text's form from the name of its place.
    fn text_by_name(&self) -> String {
        let name = self.name.to_lowercase();
        let has = |words: &[&str]| {
            name.split(['_', '-'])
                .any(|word| words.contains(&word.trim_end_matches('s')))
        };
        if has(&["arn"]) {
            format!("arn:aws:iam::000000000000:role/{}", self.token())
        } else if has(&["cidr"]) {
            self.network(16).to_string()
        } else if has(&["ip"]) {
            self.network(32).addr().to_string()
        } else if has(&["url", "uri"]) {
            format!("https://{}.invalid", self.token())
        } else if has(&["host", "hostname", "endpoint", "fqdn", "domain"]) {
            format!("{}.invalid", self.token())
        } else {
            self.token()
        }
    }

    /// Returns another text of the same form as `present`, if one can be made.
    fn text_like(&self, present: &str) -> Option<String> {
        let is_hex_id = |(_, id): &(&str, &str)| {
            [8, 17].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        Some(match present.parse::<IpNet>() {
            _ if self.is_sensitive => self.text_by_name(),
            Ok(IpNet::V4(network)) => self.network(network.prefix_len()).to_string(),
            Ok(IpNet::V6(_)) => return None,
            _ if present.parse::<Ipv4Addr>().is_ok() => self.network(32).addr().to_string(),
            _ if present.parse::<f64>().is_ok()
                || present.starts_with(['{', '['])
                || ["true", "false"].contains(&present) =>
            {
                return None;
            }
            _ if let Some(end) = present
                .rfind(['/', ':'])
                .filter(|_| present.starts_with("arn:")) =>
            {
                format!("{}{}", &present[..=end], self.token())
            }
            _ if let Some((scheme, _)) = present.split_once("://") => {
                format!("{scheme}://{}.invalid", self.token())
            }
            // An AWS id, such as `vpc-0a1b2c3d`.
            _ if let Some((kind, _)) = present.rsplit_once('-').filter(is_hex_id) => {
                format!("{kind}-{:.17}", self.digest)
            }
            _ if present.contains('.') => {
                let port = present
                    .rsplit_once(':')
                    .filter(|(_, port)| port.parse::<u16>().is_ok());
                format!(
                    "{}.invalid{}",
                    self.token(),
                    port.map(|(_, port)| format!(":{port}")).unwrap_or_default()
                )
            }
            _ => self.token(),
        })
    }
}

/// One output whose value is not wholly known.
pub(crate) struct Unknown<'a> {
    pub(crate) resource: &'a StatePath,
    pub(crate) name: &'a str,
    pub(crate) is_sensitive: bool,
    /// What is known of the new value.
    pub(crate) known: &'a Value,
    /// Has the shape of the new value, with `true` in the place of each unknown part.
    pub(crate) marks: &'a Value,
    /// The output's present value, or null.
    pub(crate) present: &'a Value,
}

impl StandIns {
    /// Returns the output's value, with a stand-in for each unknown part.
    pub(crate) fn fill(&mut self, output: &Unknown<'_>) -> Value {
        let place = Place {
            name: String::new(),
            digest: output.resource.to_string(),
            is_sensitive: output.is_sensitive,
        };
        self.filled(
            &place.of_field(output.name),
            output.known,
            output.marks,
            output.present,
        )
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.texts.extend(other.texts.iter().cloned());
        self.untyped.extend(other.untyped.iter().cloned());
        self.has_blind_spot |= other.has_blind_spot;
    }

    fn filled(&mut self, place: &Place, known: &Value, marks: &Value, present: &Value) -> Value {
        match marks {
            Value::Bool(true) => self.like(place, present),
            Value::Array(marks) => {
                // A new item is probably like the first.
                let item = |(index, marks): (usize, _)| {
                    self.filled(
                        &place.of_item(index),
                        &known[index],
                        marks,
                        present.get(index).unwrap_or(&present[0]),
                    )
                };
                marks.iter().enumerate().map(item).collect()
            }
            Value::Object(marks) => {
                let mut fields = known.as_object().cloned().unwrap_or_default();
                for (key, marks) in marks {
                    fields.insert(
                        key.clone(),
                        self.filled(&place.of_field(key), &known[key], marks, &present[key]),
                    );
                }
                fields.into()
            }
            _ => known.clone(),
        }
    }

    fn like(&mut self, place: &Place, present: &Value) -> Value {
        // A list's length and a map's keys stay as they are, although they may change too.
        self.has_blind_spot |= present.is_array() || present.is_object();
        let text = match present {
            Value::Array(items) if !items.is_empty() => {
                return items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| self.like(&place.of_item(index), item))
                    .collect();
            }
            Value::Object(map) if !map.is_empty() => {
                return Map::from_iter(
                    map.iter()
                        .map(|(key, item)| (key.clone(), self.like(&place.of_field(key), item))),
                )
                .into();
            }
            Value::Null => {
                Some(place.text_by_name()).inspect(|text| _ = self.untyped.insert(text.clone()))
            }
            Value::String(text) => place.text_like(text),
            _ => None,
        };
        self.has_blind_spot |= text.is_none();
        self.texts.extend(text.clone());
        text.map_or_else(|| present.clone(), Value::from)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fill(known: Value, marks: Value, present: Value, is_sensitive: bool) -> (Value, StandIns) {
        let (mut made, resource) = (StandIns::default(), "a/b/c/d".parse().unwrap());
        let output = Unknown {
            resource: &resource,
            name: "value",
            is_sensitive,
            known: &known,
            marks: &marks,
            present: &present,
        };
        (made.fill(&output), made)
    }

    #[test]
    fn a_stand_in_keeps_the_form_of_the_present_value_and_differs_from_it() {
        let present = json!({
            "cidr": "10.1.0.0/20", "vpc": "vpc-0a1b2c3d", "role": "arn:aws:iam::111122223333:role/app",
            "db": "db.example.com:5432", "ids": ["a", "a"],
        });
        let (value, made) = fill(Value::Null, json!(true), present, false);
        let text = |name: &str| value[name].as_str().unwrap();
        let network: Ipv4Net = text("cidr").parse().unwrap();
        assert!(
            network.prefix_len() == 20
                && network == network.trunc()
                && network.addr().octets()[0] >= 240
        );
        assert!(text("vpc").starts_with("vpc-") && text("vpc").len() == 21);
        assert!(text("role").starts_with("arn:aws:iam::111122223333:role/known-after-apply-"));
        assert!(text("db").ends_with(".invalid:5432"));
        assert_ne!(value["ids"][0], value["ids"][1]);
        assert_eq!(
            (made.texts.len(), made.untyped.len(), made.has_blind_spot),
            (6, 0, true)
        );
    }

    #[test]
    fn known_parts_stay_and_a_number_is_a_blind_spot() {
        let marks = json!({"port": true, "list": [false, true]});
        let (value, made) = fill(
            json!({"zone": "a", "list": ["k", null]}),
            marks,
            json!({"port": 5432}),
            false,
        );
        assert_eq!(
            (&value["zone"], &value["port"], &value["list"][0]),
            (&json!("a"), &json!(5432), &json!("k"))
        );
        assert!(made.has_blind_spot && made.untyped.contains(value["list"][1].as_str().unwrap()));
    }

    #[test]
    fn a_sensitive_value_lends_no_part_of_its_text() {
        let (value, _) = fill(Value::Null, json!(true), json!("arn:hunter2:x"), true);
        assert!(value.as_str().unwrap().starts_with("known-after-apply-"));
    }
}
