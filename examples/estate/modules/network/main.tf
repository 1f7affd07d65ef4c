variable "cidr" { type = string }

resource "terraform_data" "vpc" {
  triggers_replace = var.cidr
}

output "vpc_id" { value = terraform_data.vpc.id }
