terraform {
  backend "s3" {
    bucket         = "estate-dev-tfstate"
    key            = "database.tfstate"
    region         = "us-east-1"
    use_path_style = true
  }
}

variable "storage_gb" { type = number }

data "terraform_remote_state" "network" {
  backend = "s3"
  config = {
    bucket         = "estate-dev-tfstate"
    key            = "network.tfstate"
    region         = "us-east-1"
    use_path_style = true
  }
}

module "database" {
  source     = "../../../modules/database"
  storage_gb = var.storage_gb
  vpc_id     = data.terraform_remote_state.network.outputs.vpc_id
}

output "database_id" { value = module.database.database_id }
