terraform {
  backend "s3" {
    bucket         = "estate-stage-tfstate"
    key            = "app.tfstate"
    region         = "us-east-1"
    use_path_style = true
  }
}

variable "replicas" { type = number }

data "terraform_remote_state" "database" {
  backend = "s3"
  config = {
    bucket         = "estate-stage-tfstate"
    key            = "database.tfstate"
    region         = "us-east-1"
    use_path_style = true
  }
}

module "app" {
  source      = "../../../modules/app"
  replicas    = var.replicas
  database_id = data.terraform_remote_state.database.outputs.database_id
}

output "service_id" { value = module.app.service_id }
