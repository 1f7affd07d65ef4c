//! [`Field`], a cursor on one value in a tree's files. Moving to a child follows `$ref`, and errors
//! name the file and line.

use std::fmt::Display;

use serde_json::{Map, Value};
use trimtab_producer::yaml::{Body, Node};
use trimtab_producer::{Location, Problem};
use trimtab_schemas::{SecretEntry, SecretRef};

use super::files::{DataFile, Files, Read, Values};
use super::{javascript, typos};

#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(crate) files: &'a Files,
    file: &'a Location,
    /// The `$schema` of the file.
    kind: Option<&'a str>,
    name: &'a str,
    node: &'a Node,
}

impl<'a> Field<'a> {
    /// Returns the root of each file whose `$schema` is `kind`.
    pub(crate) fn roots_of_kind(files: &'a Files, kind: &str) -> impl Iterator<Item = Read<Self>> {
        let of_kind = files
            .data
            .values()
            .filter(move |file| file.kind.as_deref() == Some(kind));
        of_kind.map(|file| Self::root(files, file))
    }

    /// Returns the root of the one file whose `$schema` is `kind`.
    pub(crate) fn only_root_of_kind(files: &'a Files, kind: &str) -> Read<Self> {
        let mut found = Self::roots_of_kind(files, kind);
        let missing =
            || Location::whole(&files.data_dir).problem(format!("no file has `$schema: {kind}`"));
        let first = found.next().ok_or_else(missing)??;
        match found.next() {
            Some(second) => Err(second?.problem(format!(
                "the settings are declared twice: here and at {}",
                first.location()
            ))),
            None => Ok(first),
        }
    }

    /// The path by which a `$ref` names this value's file.
    pub(crate) fn file_path(&self) -> String {
        self.files.name_of(&self.file.file)
    }

    /// Reads the file under `resources/` that this field names.
    pub(crate) fn resource_file(&self) -> Read<(Location, std::rc::Rc<str>)> {
        self.files
            .resource(&self.as_text()?, |cause| self.problem(cause))
    }

    /// Reads the values file at `path`, which this field names.
    pub(crate) fn values_file(&self, path: &str) -> Read<Values> {
        self.files.values(path, |cause| self.problem(cause))
    }

    pub(crate) fn root(files: &'a Files, file: &'a DataFile) -> Read<Self> {
        Ok(Self {
            files,
            file: &file.location,
            kind: file.kind.as_deref(),
            name: "the file",
            node: file.node()?,
        })
    }

    pub(crate) fn location(&self) -> Location {
        self.file.at(self.node.line)
    }

    pub(crate) fn problem(&self, cause: impl Display) -> Problem {
        self.location().problem(cause)
    }

    fn expected<T>(&self, what: &str) -> Read<T> {
        Err(match &self.node.body {
            Body::Unusable(cause) => self.problem(format!("{}: {cause}", self.name)),
            _ => self.problem(format!("{}: expected {what}", self.name)),
        })
    }

    /// Returns the root of the file that this value refers to, if it is a `$ref`, or else the value
    /// itself.
    fn followed(self) -> Read<Self> {
        let Body::Map(entries) = &self.node.body else {
            return Ok(self);
        };
        let [(key, target)] = &entries[..] else {
            return Ok(self);
        };
        if key != "$ref" {
            return Ok(self);
        }
        let path = target.as_str().unwrap_or_default();
        let missing = || {
            self.file
                .at(target.line)
                .problem(format!("$ref: there is no file `{path}` under data/"))
        };
        let file = self.files.data.get(path).ok_or_else(missing)?;
        // Check the kind of the file. Every kind has a `name`, so a `$ref` to the wrong kind would
        // silently change the tags.
        let expected = match (self.name, self.kind) {
            ("environment", Some(super::NAMESPACE)) => Some(super::ENVIRONMENT),
            ("vpc", _) => Some("/aws/vpc-1.yml"),
            (name, _) => super::KINDS_OF_REFERENCES
                .iter()
                .find(|(field, _)| *field == name)
                .map(|(_, kind)| *kind),
        };
        match (expected, file.kind.as_deref()) {
            (Some(expected), Some(kind)) if kind != expected => Err(self.problem(format!(
                "{}: {path} is a {kind}, not a {expected}",
                self.name
            ))),
            _ => Self::root(self.files, file),
        }
    }

    /// Returns the field `name`, or `None` if it is unset or null.
    pub(crate) fn get(&self, name: &'a str) -> Read<Option<Self>> {
        let Body::Map(entries) = &self.node.body else {
            return self.expected("a mapping");
        };
        let keys = entries.iter().map(|(key, _)| key.as_str());
        if let Some(key) = typos::misspelling(name, keys) {
            let line = self.node.get(key).map_or(self.node.line, |node| node.line);
            return Err(self
                .file
                .at(line)
                .problem(format!("unknown field `{key}`; did you mean `{name}`?")));
        }
        let node = self
            .node
            .get(name)
            .filter(|node| !matches!(node.body, Body::Scalar(Value::Null)));
        node.map(|node| {
            Self {
                name,
                node,
                ..*self
            }
            .followed()
        })
        .transpose()
    }

    pub(crate) fn need(&self, name: &'a str) -> Read<Self> {
        self.get(name)?
            .ok_or_else(|| self.problem(format!("missing field `{name}`")))
    }

    /// Returns the items of this list. A broken `$ref` is an error only for its own item.
    pub(crate) fn items(&self) -> Read<Vec<Read<Self>>> {
        let Body::List(items) = &self.node.body else {
            return self.expected("a list");
        };
        Ok(items
            .iter()
            .map(|node| Self { node, ..*self }.followed())
            .collect())
    }

    /// Returns the items of the list `name`. An unset list is empty.
    pub(crate) fn list(&self, name: &'a str) -> Read<Vec<Read<Self>>> {
        self.get(name)?.map_or(Ok(Vec::new()), |list| list.items())
    }

    pub(crate) fn as_text(&self) -> Read<String> {
        match &self.node.body {
            Body::Scalar(Value::String(text)) => Ok(text.clone()),
            Body::Scalar(Value::Number(number)) => Ok(javascript::number_text(number)),
            Body::Scalar(Value::Bool(flag)) => Ok(flag.to_string()),
            _ => self.expected("text"),
        }
    }

    /// Like `as_text`, but refuses a number with a decimal point: unquoted, `1.10` has become
    /// `1.1`.
    pub(crate) fn as_exact_text(&self) -> Read<String> {
        if matches!(&self.node.body, Body::Scalar(value) if value.is_f64()) {
            self.expected("text (quote it)")
        } else {
            self.as_text()
        }
    }

    pub(crate) fn as_flag(&self) -> Read<bool> {
        if let Body::Scalar(Value::Bool(flag)) = self.node.body {
            Ok(flag)
        } else {
            self.expected("true or false")
        }
    }

    pub(crate) fn as_whole(&self) -> Read<u64> {
        self.as_text()?
            .parse()
            .or_else(|_| self.expected("a whole number"))
    }

    /// Returns the value as free-form data, with its numbers as JavaScript would pass them on.
    pub(crate) fn as_value(&self) -> Read<Value> {
        match self.node.unusable() {
            Some((line, cause)) => Err(self.file.at(line).problem(cause)),
            None => Ok(javascript::with_normalised_numbers(self.node.to_value())),
        }
    }

    pub(crate) fn as_mapping(&self) -> Read<Map<String, Value>> {
        match self.as_value()? {
            Value::Object(map) => Ok(map),
            _ => self.expected("a mapping"),
        }
    }

    pub(crate) fn as_secret_entry(&self) -> Read<SecretEntry> {
        Ok(SecretEntry {
            path: self.text("path")?,
            version: self.whole("version")?,
        })
    }

    /// Reads a reference to one field of a secret.
    pub(crate) fn as_secret(&self) -> Read<SecretRef> {
        if let Some(format) = self.filled("format")?.filter(|format| format != "plain") {
            return Err(self.problem(format!(
                "{}: trimtab reads no secret in the format {format}; store the value as plain text",
                self.name
            )));
        }
        Ok(self.as_secret_entry()?.field(&self.text("field")?))
    }

    /// Returns the items of the list `name`, or the error of the first broken one.
    pub(crate) fn all(&self, name: &'a str) -> Read<Vec<Self>> {
        self.list(name)?.into_iter().collect()
    }

    /// Returns the texts in the list `name`.
    pub(crate) fn texts(&self, name: &'a str) -> Read<Vec<String>> {
        self.list(name)?
            .into_iter()
            .map(|item| item?.as_exact_text())
            .collect()
    }

    pub(crate) fn text(&self, name: &'a str) -> Read<String> {
        self.need(name)?.as_text()
    }

    /// Returns the text of the field `name`, or `None` if it is unset or empty.
    pub(crate) fn filled(&self, name: &'a str) -> Read<Option<String>> {
        Ok(self
            .get(name)?
            .map(|field| field.as_text())
            .transpose()?
            .filter(|text| !text.is_empty()))
    }

    /// Returns the whole number in the field `name`, or `None` if it is unset or zero.
    pub(crate) fn whole(&self, name: &'a str) -> Read<Option<u64>> {
        Ok(self
            .get(name)?
            .map(|field| field.as_whole())
            .transpose()?
            .filter(|number| *number != 0))
    }

    pub(crate) fn flag(&self, name: &'a str) -> Read<bool> {
        self.get(name)?.map_or(Ok(false), |field| field.as_flag())
    }

    /// Returns the mapping `name`. An unset mapping is empty.
    pub(crate) fn mapping(&self, name: &'a str) -> Read<Map<String, Value>> {
        self.get(name)?
            .map_or(Ok(Map::new()), |field| field.as_mapping())
    }
}
