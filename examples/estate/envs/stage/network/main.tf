terraform {
  backend "s3" {
    bucket         = "estate-stage-tfstate"
    key            = "network.tfstate"
    region         = "us-east-1"
    use_path_style = true
  }
}

variable "cidr" { type = string }

module "network" {
  source = "../../../modules/network"
  cidr   = var.cidr
}

output "vpc_id" { value = module.network.vpc_id }
