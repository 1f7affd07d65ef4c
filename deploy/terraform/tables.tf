resource "aws_dynamodb_table" "state" {
  name                        = var.name
  billing_mode                = "PAY_PER_REQUEST"
  hash_key                    = "external_resource_key_hash"
  deletion_protection_enabled = var.protect_tables
  tags                        = var.tags

  attribute {
    name = "external_resource_key_hash"
    type = "S"
  }

  attribute {
    name = "trimtab_due_shard"
    type = "S"
  }

  attribute {
    name = "trimtab_due_at"
    type = "N"
  }

  global_secondary_index {
    name            = "trimtab-due"
    projection_type = "KEYS_ONLY"

    key_schema {
      attribute_name = "trimtab_due_shard"
      key_type       = "HASH"
    }

    key_schema {
      attribute_name = "trimtab_due_at"
      key_type       = "RANGE"
    }
  }

  point_in_time_recovery {
    enabled = var.protect_tables
  }
}

resource "aws_dynamodb_table" "aux" {
  name                        = "${var.name}-aux"
  billing_mode                = "PAY_PER_REQUEST"
  hash_key                    = "pk"
  range_key                   = "sk"
  deletion_protection_enabled = var.protect_tables
  tags                        = var.tags

  attribute {
    name = "pk"
    type = "S"
  }

  attribute {
    name = "sk"
    type = "S"
  }

  ttl {
    enabled        = true
    attribute_name = "expires_at"
  }

  point_in_time_recovery {
    enabled = var.protect_tables
  }
}
