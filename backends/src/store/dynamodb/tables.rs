//! `init`: creates the tables, or adds our index to a state table that exists.

use std::time::Duration;

use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_dynamodb::operation::create_table::builders::CreateTableFluentBuilder;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, CreateGlobalSecondaryIndexAction, GlobalSecondaryIndex,
    GlobalSecondaryIndexUpdate, IndexStatus, KeySchemaElement, KeyType, Projection, ProjectionType,
    ProvisionedThroughput, ScalarAttributeType, TableDescription, TableStatus,
    TimeToLiveSpecification, TimeToLiveStatus,
};

use super::{DynamoStore, row};
use crate::{BackendError, CallError, Result, aws};

pub(super) const DUE_INDEX: &str = "trimtab-due";

/// How often to poll for a table to become active. Adding an index to a table in use takes minutes.
const ACTIVE_POLLS: u32 = 1800;
const POLL_PAUSE: Duration = Duration::from_secs(1);

fn key_schema(names: &[&str]) -> Result<Option<Vec<KeySchemaElement>>, BuildError> {
    let element = |(name, kind): (&&str, _)| {
        KeySchemaElement::builder()
            .attribute_name(*name)
            .key_type(kind)
            .build()
    };
    names
        .iter()
        .zip([KeyType::Hash, KeyType::Range])
        .map(element)
        .collect::<Result<_, _>>()
        .map(Some)
}

fn definitions(names: &[&str]) -> Result<Option<Vec<AttributeDefinition>>, BuildError> {
    let definition = |name: &&str| {
        let kind = if *name == row::DUE_AT {
            ScalarAttributeType::N
        } else {
            ScalarAttributeType::S
        };
        AttributeDefinition::builder()
            .attribute_name(*name)
            .attribute_type(kind)
            .build()
    };
    names
        .iter()
        .map(definition)
        .collect::<Result<_, _>>()
        .map(Some)
}

fn keys_only() -> Projection {
    Projection::builder()
        .projection_type(ProjectionType::KeysOnly)
        .build()
}

impl DynamoStore {
    pub(super) async fn create_tables(&self) -> Result<()> {
        let state = self.state_table_request().map_err(self.malformed())?;
        let state = self.ensure(&self.state_table, state, &[row::KEY]).await?;
        if !state
            .global_secondary_indexes()
            .iter()
            .any(|index| index.index_name() == Some(DUE_INDEX))
        {
            self.add_due_index(&state).await?;
        }
        let aux_keys = [row::PARTITION, row::SORT];
        let aux = self
            .table_request(&self.aux_table, &aux_keys, &aux_keys)
            .map_err(self.malformed())?;
        self.ensure(&self.aux_table, aux, &aux_keys).await?;
        self.enable_expiry().await
    }

    fn malformed(&self) -> impl Fn(BuildError) -> BackendError {
        |error| BackendError::new(&self.name, "describe a table", CallError::of(error))
    }

    fn table_request(
        &self,
        table: &str,
        keys: &[&str],
        defined: &[&str],
    ) -> Result<CreateTableFluentBuilder, BuildError> {
        Ok((self
            .client
            .create_table()
            .table_name(table)
            .billing_mode(BillingMode::PayPerRequest))
        .set_key_schema(key_schema(keys)?)
        .set_attribute_definitions(definitions(defined)?))
    }

    fn state_table_request(&self) -> Result<CreateTableFluentBuilder, BuildError> {
        let index = GlobalSecondaryIndex::builder()
            .index_name(DUE_INDEX)
            .projection(keys_only());
        let index = index
            .set_key_schema(key_schema(&[row::DUE_SHARD, row::DUE_AT])?)
            .build()?;
        let request = self.table_request(
            &self.state_table,
            &[row::KEY],
            &[row::KEY, row::DUE_SHARD, row::DUE_AT],
        )?;
        Ok(request.global_secondary_indexes(index))
    }

    async fn describe(&self, table: &str) -> Result<Option<TableDescription>> {
        match self.client.describe_table().table_name(table).send().await {
            Ok(reply) => Ok(reply.table),
            Err(error) if aws::is_missing(&error) => Ok(None),
            Err(error) => Err(self.failed("describe a table")(error)),
        }
    }

    async fn ensure(
        &self,
        table: &str,
        create: CreateTableFluentBuilder,
        keys: &[&str],
    ) -> Result<TableDescription> {
        if self.describe(table).await?.is_none()
            && let Err(error) = create.send().await
            && error.code() != Some("ResourceInUseException")
        {
            return Err(self.failed("create a table")(error));
        }
        let description = self.wait_until_active(table).await?;
        let found: Vec<&str> = description
            .key_schema()
            .iter()
            .map(KeySchemaElement::attribute_name)
            .collect();
        if found != keys {
            let cause = format!(
                "it is keyed by {}, not by {}",
                found.join(" and "),
                keys.join(" and ")
            );
            return Err(BackendError::new(
                &self.name,
                format!("use table {table}"),
                CallError::needs_person(cause),
            ));
        }
        Ok(description)
    }

    async fn wait_until_active(&self, table: &str) -> Result<TableDescription> {
        let is_active = |table: &TableDescription| {
            let mut ours = table
                .global_secondary_indexes()
                .iter()
                .filter(|index| index.index_name() == Some(DUE_INDEX));
            table.table_status() == Some(&TableStatus::Active)
                && ours.all(|index| index.index_status() == Some(&IndexStatus::Active))
        };
        for _ in 0..ACTIVE_POLLS {
            if let Some(description) = self.describe(table).await?.filter(is_active) {
                return Ok(description);
            }
            tokio::time::sleep(POLL_PAUSE).await;
        }
        Err(BackendError::new(
            &self.name,
            format!("use table {table}"),
            CallError::passing("it is not active after 30 minutes"),
        ))
    }

    async fn add_due_index(&self, table: &TableDescription) -> Result<()> {
        let update = due_index_update(table).map_err(self.malformed())?;
        let defined =
            definitions(&[row::KEY, row::DUE_SHARD, row::DUE_AT]).map_err(self.malformed())?;
        let call = self
            .client
            .update_table()
            .table_name(&self.state_table)
            .set_attribute_definitions(defined);
        call.global_secondary_index_updates(update)
            .send()
            .await
            .map_err(self.failed("add the due index"))?;
        self.wait_until_active(&self.state_table).await.map(drop)
    }

    async fn enable_expiry(&self) -> Result<()> {
        let call = self
            .client
            .describe_time_to_live()
            .table_name(&self.aux_table)
            .send();
        let current = call.await.map_err(self.failed("read the time to live"))?;
        let status = current
            .time_to_live_description()
            .and_then(|description| description.time_to_live_status());
        if matches!(
            status,
            Some(TimeToLiveStatus::Enabled | TimeToLiveStatus::Enabling)
        ) {
            return Ok(());
        }
        let expiry = TimeToLiveSpecification::builder()
            .enabled(true)
            .attribute_name(row::EXPIRES_AT)
            .build();
        let call = self
            .client
            .update_time_to_live()
            .table_name(&self.aux_table);
        let call = call
            .time_to_live_specification(expiry.map_err(self.malformed())?)
            .send();
        call.await
            .map(drop)
            .map_err(self.failed("set the time to live"))
    }
}

/// Builds the update that adds the index of timers. On a provisioned table the index needs a
/// capacity, and gets the table's.
fn due_index_update(table: &TableDescription) -> Result<GlobalSecondaryIndexUpdate, BuildError> {
    let units = table
        .provisioned_throughput()
        .and_then(|units| units.read_capacity_units.zip(units.write_capacity_units));
    let capacity = units
        .filter(|(reads, _)| *reads > 0)
        .map(|(reads, writes)| {
            ProvisionedThroughput::builder()
                .read_capacity_units(reads)
                .write_capacity_units(writes)
                .build()
        });
    let create = (CreateGlobalSecondaryIndexAction::builder()
        .index_name(DUE_INDEX)
        .projection(keys_only()))
    .set_key_schema(key_schema(&[row::DUE_SHARD, row::DUE_AT])?)
    .set_provisioned_throughput(capacity.transpose()?)
    .build()?;
    Ok(GlobalSecondaryIndexUpdate::builder().create(create).build())
}
