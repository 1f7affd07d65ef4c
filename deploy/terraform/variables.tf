variable "name" {
  description = "Of the state table and the main queue. Everything else's name starts with it."
  type        = string
  default     = "trimtab"

  # SQS allows 80 characters, and `-background.fifo` takes 16.
  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{3,64}$", var.name))
    error_message = "The name must be 3 to 64 letters, digits, `-` and `_`."
  }
}

variable "queues" {
  description = "`standard`, `fifo`, or `none` if you use RabbitMQ."
  type        = string
  default     = "standard"

  validation {
    condition     = contains(["standard", "fifo", "none"], var.queues)
    error_message = "The queues must be `standard`, `fifo` or `none`."
  }
}

variable "protect_tables" {
  description = "Deletion protection and point-in-time recovery."
  type        = bool
  default     = true
}

variable "tags" {
  description = "For everything that is created."
  type        = map(string)
  default     = {}
}
