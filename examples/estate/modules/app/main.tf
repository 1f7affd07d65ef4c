variable "database_id" { type = string }
variable "replicas" { type = number }

resource "terraform_data" "service" {
  input = {
    replicas = var.replicas
    settings = templatefile("${path.module}/settings.tftpl", { database = var.database_id })
  }
}

output "service_id" { value = terraform_data.service.id }
