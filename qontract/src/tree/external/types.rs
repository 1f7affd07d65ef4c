//! The eleven types that trimtab reads from a tree, and which fields of their declarations reach
//! the module.

use serde_json::{Map, Value};

use self::Shape::{CompactJson, Flag, List, Object, Text, Whole};
use crate::tree::field::Field;
use crate::tree::files::Read;
use crate::tree::javascript;

type Fields = &'static [(&'static str, Shape)];

/// The form in which a declaration's field is passed to the module.
enum Shape {
    Text,
    Flag,
    Whole,
    /// Declared as a mapping and passed as a string.
    CompactJson,
    List(&'static Shape),
    /// A mapping that always has all of these keys, with null for each one that is unset.
    Object(Fields),
}

const SECRET: Shape = Object(&[
    ("path", Text),
    ("field", Text),
    ("version", Whole),
    ("format", Text),
]);
const REGION: (&str, Shape) = ("region", Text);

const OF_EVERY_AWS_TYPE: Fields = &[
    ("output_resource_name", Text),
    (
        "output_format",
        Object(&[("provider", Text), ("data", CompactJson)]),
    ),
    ("annotations", CompactJson),
];

const BLUE_GREEN_TARGET: Shape = Object(&[
    ("allocated_storage", Whole),
    ("engine_version", Text),
    ("instance_class", Text),
    ("iops", Whole),
    ("parameter_group", Text),
    ("storage_throughput", Text),
    ("storage_type", Text),
]);

const RDS: Fields = &[
    REGION,
    ("availability_zone", Text),
    ("parameter_group", Text),
    ("old_parameter_group", Text),
    (
        "blue_green_deployment",
        Object(&[
            ("enabled", Flag),
            ("switchover", Flag),
            ("switchover_timeout", Whole),
            ("delete", Flag),
            ("target", BLUE_GREEN_TARGET),
        ]),
    ),
    ("enhanced_monitoring", Flag),
    ("replica_source", Text),
    ("output_resource_db_name", Text),
    ("reset_password", Text),
    ("ca_cert", SECRET),
    (
        "event_notifications",
        List(&Object(&[
            ("destination", Text),
            ("source_type", Text),
            ("event_categories", List(&Text)),
        ])),
    ),
    ("data_classification", Object(&[("loss_impact", Text)])),
];

/// What a type's data starts from, before the declaration's own fields are added.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Base {
    Nothing,
    Defaults,
    DefaultsAndOverrides,
}

pub(super) struct Type {
    pub(super) module_type: &'static str,
    pub(super) base: Base,
    passed: Fields,
}

const fn of(module_type: &'static str, base: Base, passed: Fields) -> Type {
    Type {
        module_type,
        base,
        passed,
    }
}

static TYPES: [Type; 11] = [
    of("aws/rds", Base::DefaultsAndOverrides, RDS),
    of(
        "aws/elasticache",
        Base::DefaultsAndOverrides,
        &[REGION, ("parameter_group", Text)],
    ),
    of("aws/kms", Base::DefaultsAndOverrides, &[REGION]),
    of("aws/rds-proxy", Base::DefaultsAndOverrides, &[REGION]),
    of(
        "aws/cloudwatch",
        Base::Defaults,
        &[REGION, ("es_identifier", Text), ("filter_pattern", Text)],
    ),
    of(
        "aws/msk",
        Base::Defaults,
        &[
            REGION,
            (
                "users",
                List(&Object(&[("name", Text), ("secret", SECRET)])),
            ),
        ],
    ),
    of(
        "aws/msk-connect",
        Base::Defaults,
        &[
            REGION,
            ("msk_cluster", Text),
            ("service_execution_role", Text),
        ],
    ),
    of(
        "aws/vpc-endpoint",
        Base::Nothing,
        &[("endpoint_service_name", Text)],
    ),
    of(
        "aws/vpc-endpoint-service",
        Base::Nothing,
        &[
            REGION,
            ("openshift_service_name", Text),
            ("allowed_principal_arns", List(&Text)),
        ],
    ),
    of("cloudflare/zone", Base::Defaults, &[]),
    of("cloudflare/account", Base::Defaults, &[]),
];

const REQUIRED: [&str; 4] = [
    "msk_cluster",
    "service_execution_role",
    "endpoint_service_name",
    "openshift_service_name",
];

pub(super) fn find(module_type: &str) -> Option<&'static Type> {
    TYPES.iter().find(|known| known.module_type == module_type)
}

impl Type {
    pub(super) fn is_aws(&self) -> bool {
        self.module_type.starts_with("aws/")
    }

    pub(super) fn passed_fields(&self, declaration: &Field<'_>) -> Read<Map<String, Value>> {
        let common = if self.is_aws() {
            OF_EVERY_AWS_TYPE
        } else {
            &[]
        };
        let mut passed = Map::new();
        for (name, shape) in common.iter().chain(self.passed) {
            let field = if REQUIRED.contains(name) {
                Some(declaration.need(name)?)
            } else {
                declaration.get(name)?
            };
            if let Some(field) = field {
                passed.insert((*name).to_owned(), shape.read(&field)?);
            }
        }
        Ok(passed)
    }
}

impl Shape {
    fn read(&self, field: &Field<'_>) -> Read<Value> {
        match self {
            Text => field.as_text().map(Value::from),
            Flag => field.as_flag().map(Value::from),
            Whole => field.as_whole().map(Value::from),
            CompactJson => Ok(javascript::compact_json(&field.as_mapping()?.into()).into()),
            List(item) => field
                .items()?
                .into_iter()
                .map(|each| item.read(&each?))
                .collect(),
            Object(fields) => fields
                .iter()
                .map(|(name, shape)| {
                    Ok((
                        *name,
                        field
                            .get(name)?
                            .map_or(Ok(Value::Null), |inner| shape.read(&inner))?,
                    ))
                })
                .collect(),
        }
    }
}
