variable "vpc_id" { type = string }
variable "storage_gb" { type = number }

resource "terraform_data" "database" {
  triggers_replace = var.vpc_id
  input            = { storage_gb = var.storage_gb, backup_days = 7 }
}

output "database_id" { value = terraform_data.database.id }
