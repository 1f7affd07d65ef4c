//! The engine's enums as JSON, with the list of their values for the OpenAPI document.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use trimtab_engine::{Phase, ReasonCode};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

fn one_of<T: ToString>(values: impl IntoIterator<Item = T>) -> RefOr<Schema> {
    let names = values.into_iter().map(|value| value.to_string());
    ObjectBuilder::new()
        .schema_type(Type::String)
        .enum_values(Some(names))
        .into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PhaseName(pub Phase);

impl Serialize for PhaseName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for PhaseName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map(Self)
            .map_err(de::Error::custom)
    }
}

impl PartialSchema for PhaseName {
    fn schema() -> RefOr<Schema> {
        one_of(Phase::all())
    }
}

impl ToSchema for PhaseName {}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReasonCodeName(pub ReasonCode);

impl PartialSchema for ReasonCodeName {
    fn schema() -> RefOr<Schema> {
        one_of(ReasonCode::ALL)
    }
}

impl ToSchema for ReasonCodeName {}
