terraform {
  backend "local" { path = "never-used.tfstate" }
}
variable "password" { sensitive = true }
resource "terraform_data" "it" { triggers_replace = [var.password, basename(path.cwd)] }
output "id" { value = terraform_data.it.id }
