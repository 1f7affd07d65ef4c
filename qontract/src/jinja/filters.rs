//! qontract-reconcile's own filters and functions, and those of Jinja2 whose results differ in
//! MiniJinja.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use jsonpath_rust::JsonPath;
use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use percent_encoding::{percent_decode_str, percent_encode_byte};
use regex_lite::Regex;
use trimtab_schemas::canonical;

use super::lookups::unknown_if_placeholder;
use super::{Flavour, mutable, python, tags};

/// The functions that need qontract-reconcile's own services, each with what it would need.
pub(crate) const UNAVAILABLE: [(&str, &str); 6] = [
    ("query", "qontract-reconcile's GraphQL server"),
    ("github", "its GitHub login"),
    ("s3", "its AWS logins"),
    ("s3_ls", "its AWS logins"),
    ("url", "a call to the address"),
    ("sloth_alerts", "the program sloth"),
];

pub(super) fn failure(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

/// Returns the argument that was given by position, or else by `name`.
pub(super) fn either(
    positional: Option<Value>,
    named: &Kwargs,
    name: &str,
) -> Result<Option<Value>, Error> {
    Ok(positional
        .or(named.get(name)?)
        .filter(|value| !value.is_none()))
}

pub(super) fn add_to(jinja: &mut Environment<'static>) {
    jinja.add_filter("json_to_dict", |text: &str| parsed(text, python::from_json));
    jinja.add_filter("yaml_to_dict", |text: &str| parsed(text, python::from_yaml));
    jinja.add_filter("urlescape", url_escape);
    jinja.add_filter("urlunescape", url_unescape);
    jinja.add_filter("eval", |source: &str, variables: Kwargs| {
        Flavour::Jinja2
            .shared(true)
            .render_str(source, Value::from(variables))
    });
    jinja.add_filter("extract_jsonpath", |data: &Value, path: &str| {
        Ok::<_, Error>(Vec::from_iter(
            find(data, path)?.into_iter().map(|(_, value)| value),
        ))
    });
    jinja.add_filter("matches_jsonpath", |data: &Value, path: &str| {
        Ok::<_, Error>(!find(data, path)?.is_empty())
    });
    jinja.add_filter("json_pointers", |data: &Value, path: &str| {
        Ok::<_, Error>(Vec::from_iter(
            find(data, path)?.into_iter().map(|(pointer, _)| pointer),
        ))
    });
    jinja.add_filter(
        "str_format",
        |state: &mut State<'_, '_>, value: Value, format: Value| {
            state.apply_filter("format", &[format, value])
        },
    );
    jinja.add_filter(tags::ENCODE_BLOCK, |text: &str| {
        BASE64_STANDARD.encode(python::dedent(text))
    });
    jinja.add_filter("b64encode", |text: &str| BASE64_STANDARD.encode(text));
    jinja.add_filter("b64decode", |text: &str| {
        let decoded = BASE64_STANDARD
            .decode(text)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        decoded.ok_or_else(|| failure("it is not text in base64"))
    });
    jinja.add_filter("indent", indent);
    jinja.add_filter(
        "int",
        |value: &Value, default: Option<Value>, named: Kwargs| {
            let default = either(default, &named, "default")?.unwrap_or(0.into());
            named.assert_all_used()?;
            Ok::<_, Error>(whole_number(defined(value)?).map_or(default, Value::from))
        },
    );
    jinja.add_filter("escape", escape);
    jinja.add_filter("e", escape);
    jinja.add_filter("string", |value: &Value| defined(value).map(python::text));
    jinja.add_filter(
        "tojson",
        |value: &Value, indent: Option<Value>, named: Kwargs| {
            let indent = either(indent, &named, "indent")?.and_then(|width| width.as_usize());
            Ok::<_, Error>(python::to_json(&as_json(value)?, indent))
        },
    );
}

/// The functions that need no secret and no clock.
pub(super) fn functions() -> Value {
    static FUNCTIONS: LazyLock<Value> = LazyLock::new(|| {
        let unavailable = UNAVAILABLE.map(|(name, need)| {
            let refuse = move |_: Rest<Value>| {
                Err::<Value, _>(failure(format!(
                    "trimtab has no template function `{name}`, which needs {need}"
                )))
            };
            (name, Value::from_function(refuse))
        });
        let offered = [
            ("urlescape", Value::from_function(url_escape)),
            ("urlunescape", Value::from_function(url_unescape)),
            (
                mutable::NEW_LIST,
                Value::from_function(|| Value::from_object(mutable::List::default())),
            ),
            (
                mutable::NEW_MAP,
                Value::from_function(|| Value::from_object(mutable::Map::default())),
            ),
            ("hash_list", Value::from_function(hash_list)),
            ("flatten_dict", Value::from_function(flatten_dict)),
            (
                "raise_error",
                Value::from_function(|message: &Value| {
                    Err::<Value, _>(failure(python::text(message)))
                }),
            ),
        ];
        Value::from_pairs(offered.into_iter().chain(unavailable))
    });
    FUNCTIONS.clone()
}

fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() {
        Err(ErrorKind::UndefinedError.into())
    } else {
        Ok(value)
    }
}

fn as_json(value: &Value) -> Result<serde_json::Value, Error> {
    serde_json::to_value(defined(value)?).map_err(|error| failure(error.to_string()))
}

/// An error never quotes `text`, which may be a secret.
fn parsed(text: &str, parse: fn(&str) -> Result<Value, String>) -> Result<Value, Error> {
    unknown_if_placeholder(text).map_or_else(
        || parse(text).map_err(|_| failure("the text cannot be parsed")),
        Ok,
    )
}

fn url_escape(text: &str, safe: Option<Value>, named: Kwargs) -> Result<String, Error> {
    let safe = either(either(safe, &named, "safe")?, &named, "s")?
        .map_or("/".to_owned(), |safe| safe.to_string());
    let escaped = |byte: u8| match char::from(byte) {
        letter
            if byte.is_ascii_alphanumeric()
                || (byte.is_ascii() && ("_.-~".contains(letter) || safe.contains(letter))) =>
        {
            letter.to_string()
        }
        _ => percent_encode_byte(byte).to_owned(),
    };
    Ok(text.bytes().map(escaped).collect())
}

fn url_unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn hash_list(list: &Value) -> Result<String, Error> {
    let mut texts = Vec::new();
    for item in list.try_iter()? {
        if matches!(item.kind(), ValueKind::Seq | ValueKind::Map) {
            return Err(failure("hash_list takes no lists or mappings as items"));
        }
        texts.push(python::text(&item));
    }
    texts.sort();
    Ok(canonical::sha256_hex(
        format!("a{}", texts.concat()).as_bytes(),
    ))
}

fn flatten_dict(
    map: &Value,
    parent: Option<Value>,
    separator: Option<Value>,
    named: Kwargs,
) -> Result<Value, Error> {
    fn collect(
        map: &Value,
        parent: &str,
        separator: &str,
        flat: &mut Vec<(String, String)>,
    ) -> Result<(), Error> {
        for key in map.try_iter()? {
            let name = if parent.is_empty() {
                key.to_string()
            } else {
                format!("{parent}{separator}{key}")
            };
            match map.get_item(&key)? {
                value if value.is_none() => {}
                value if value.kind() == ValueKind::Map => collect(&value, &name, separator, flat)?,
                value => flat.push((name, python::text(&value))),
            }
        }
        Ok(())
    }
    let parent = either(parent, &named, "parent_key")?
        .map(|text| text.to_string())
        .unwrap_or_default();
    let separator =
        either(separator, &named, "sep")?.map_or(".".to_owned(), |text| text.to_string());
    let mut flat = Vec::new();
    collect(map, &parent, &separator, &mut flat)?;
    Ok(Value::from_pairs(flat))
}

/// Returns the JSON pointer and the value of each match of a JSONPath. As in Python's jsonpath-ng,
/// the path need not start with `$`.
fn find(data: &Value, path: &str) -> Result<Vec<(String, Value)>, Error> {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[(?:(\d+)|'(.*?)')\]").expect("the pattern is fixed"));
    let rooted = if path.starts_with('$') {
        path.to_owned()
    } else {
        format!("$.{path}")
    };
    let json = as_json(data)?;
    let found = json.query_only_path(&rooted.replace(".[", "["));
    let found = found.map_err(|_| failure(format!("`{path}` is not a JSONPath of RFC 9535")))?;
    let follow = |place: &String| {
        let (mut pointer, mut value) = (String::new(), data.clone());
        for step in STEP.captures_iter(place) {
            let name = step
                .get(2)
                .map(|name| name.as_str().trim_matches(['\'', '"']));
            let key = name.map_or_else(
                || Value::from(step[1].parse::<usize>().unwrap_or_default()),
                Value::from,
            );
            pointer += &format!("/{}", key.to_string().replace('~', "~0").replace('/', "~1"));
            value = value.get_item(&key)?;
        }
        Ok((pointer, value))
    };
    found.iter().map(follow).collect()
}

/// Jinja2's `indent`, which keeps a final line feed.
fn indent(
    text: &str,
    width: Option<Value>,
    first: Option<Value>,
    blank: Option<Value>,
    named: Kwargs,
) -> Result<String, Error> {
    const WIDEST: usize = 256;
    let padding = match either(width, &named, "width")? {
        Some(width) if width.kind() == ValueKind::String => width.to_string(),
        width => " ".repeat(
            width
                .and_then(|width| width.as_usize())
                .unwrap_or(4)
                .min(WIDEST),
        ),
    };
    let [first, blank] = [
        either(first, &named, "first")?,
        either(blank, &named, "blank")?,
    ]
    .map(|flag| flag.is_some_and(|flag| flag.is_true()));
    let ended = format!("{text}\n");
    let padded = |(number, line): (usize, &str)| {
        let is_padded = if number == 0 {
            first
        } else {
            blank || !line.is_empty()
        };
        format!("{}{line}", if is_padded { &padding } else { "" })
    };
    Ok(Vec::from_iter(ended.lines().enumerate().map(padded)).join("\n"))
}

fn whole_number(value: &Value) -> Option<i128> {
    let text = if value.kind() == ValueKind::Bool {
        u8::from(value.is_true()).to_string()
    } else {
        value.to_string()
    };
    let of_float = || {
        text.trim()
            .parse::<f64>()
            .ok()
            .filter(|float| float.is_finite())
            .map(|float| float as i128)
    };
    text.trim().parse().ok().or_else(of_float)
}

fn escape(value: &Value) -> Result<String, Error> {
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("'", "&#39;"),
        ("\"", "&#34;"),
    ];
    Ok(entities
        .iter()
        .fold(python::text(defined(value)?), |text, (sign, entity)| {
            text.replace(sign, entity)
        }))
}
