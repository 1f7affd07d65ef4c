# terraform_data is built in, so this needs no provider and no account.

variable "name" {
  type = string
}

variable "zone" {
  type        = string
  description = "A new zone replaces the release."
}

variable "follows" {
  type    = string
  default = null
}

resource "terraform_data" "release" {
  input            = { name = var.name, follows = var.follows }
  triggers_replace = var.zone
}

output "id" {
  value = terraform_data.release.id
}

output "token" {
  value     = sha256(terraform_data.release.id)
  sensitive = true
}
