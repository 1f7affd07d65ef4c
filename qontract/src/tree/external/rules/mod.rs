//! Each type's own rules for completing and checking a module's input. They work on the merged
//! data, whether a key came from defaults, overrides or the declaration.

mod elasticache;
mod msk;
mod rds;
mod vpc;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use trimtab_producer::SecretNeeds;
use trimtab_schemas::{SecretRef, StatePath};

use super::data::{self, Data};
use super::inventory::{Declaration, Inventory};
use crate::tree::field::Field;
use crate::tree::files::Read;

/// A resource's data on its way through the rules.
pub(super) struct Draft<'a> {
    declaration: &'a Declaration<'a>,
    inventory: &'a Inventory<'a>,
    settings: Field<'a>,
    timeout_minutes: u64,
    pub(super) data: Data,
    pub(super) parents: BTreeSet<StatePath>,
    pub(super) secrets: SecretNeeds,
}

impl<'a> Draft<'a> {
    pub(super) fn of(
        declaration: &'a Declaration<'a>,
        inventory: &'a Inventory<'a>,
        settings: Field<'a>,
        timeout_minutes: u64,
    ) -> Read<Self> {
        let (data, parents, secrets) = (
            data::merged(declaration)?,
            BTreeSet::new(),
            SecretNeeds::default(),
        );
        Ok(Self {
            declaration,
            inventory,
            settings,
            timeout_minutes,
            data,
            parents,
            secrets,
        })
    }

    pub(super) fn apply_rules(mut self) -> Read<Self> {
        let kind = self.declaration.kind;
        match kind.module_type {
            "aws/rds" => rds::apply(&mut self)?,
            "aws/elasticache" => elasticache::apply(&mut self)?,
            "aws/msk" => msk::cluster(&mut self)?,
            "aws/msk-connect" => msk::connector(&mut self)?,
            "aws/vpc-endpoint" => vpc::endpoint(&mut self)?,
            "aws/vpc-endpoint-service" => vpc::service(&mut self)?,
            _ => {}
        }
        if kind.is_aws() {
            self.set("tags", data::tags(self.declaration, &self.settings)?);
            self.set("region", data::region(self.declaration, &self.data)?);
        } else {
            let account_id = self
                .declaration
                .account
                .need("apiCredentials")?
                .as_secret_entry()?
                .field("account_id");
            self.secrets.present.insert(account_id.clone());
            self.set_secret("account_id", account_id);
        }
        Ok(self)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.data.insert(key.to_owned(), value.into());
    }

    fn set_output_prefix(&mut self) {
        self.set("output_prefix", self.declaration.output_prefix());
    }

    fn set_secret(&mut self, key: &str, secret: SecretRef) {
        self.set(key, json!(secret));
        self.secrets.not_empty.insert(secret);
    }

    fn refuse<T>(&self, cause: impl std::fmt::Display) -> Read<T> {
        Err(self.declaration.problem(cause))
    }

    /// Returns the text at `key` in the data, or `None` if it is unset or empty.
    fn text(&self, key: &str) -> Read<Option<String>> {
        match data::filled(&self.data, key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone())),
            Some(_) => self.refuse(format!("{key}: expected text")),
        }
    }

    /// Reads the values file at `path`. `key` is the field that gave the path, for errors.
    fn values(&self, key: &'a str, path: &Value) -> Read<Data> {
        let Value::String(path) = path else {
            return self.refuse(format!("{key}: expected the path of a values file"));
        };
        let fields = self.declaration.fields;
        let values = fields.get(key)?.unwrap_or(fields).values_file(path)?;
        values
            .iter()
            .map(|(key, value)| Ok((key.clone(), value.clone()?)))
            .collect()
    }

    fn parameter_group(&self) -> Read<Option<Data>> {
        let path = self
            .data
            .get("parameter_group")
            .filter(|path| !path.is_null());
        path.map(|path| self.values("parameter_group", path))
            .transpose()
    }
}
