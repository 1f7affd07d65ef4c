locals {
  has_queues = var.queues != "none"
  is_fifo    = var.queues == "fifo"
  suffix     = local.is_fifo ? ".fifo" : ""
  lanes      = { foreground = var.name, background = "${var.name}-background" }

  visibility_seconds = 30
  retention_seconds  = 14 * 86400
  message_bytes      = 1024 * 1024
}

resource "aws_sqs_queue" "dead_letters" {
  count = local.has_queues ? 1 : 0

  name                       = "${var.name}-dlq${local.suffix}"
  fifo_queue                 = local.is_fifo
  visibility_timeout_seconds = local.visibility_seconds
  message_retention_seconds  = local.retention_seconds
  max_message_size           = local.message_bytes
  sqs_managed_sse_enabled    = true
  tags                       = var.tags
}

resource "aws_sqs_queue" "lane" {
  for_each = { for lane, name in local.lanes : lane => name if local.has_queues }

  name                       = "${each.value}${local.suffix}"
  fifo_queue                 = local.is_fifo
  visibility_timeout_seconds = local.visibility_seconds
  message_retention_seconds  = local.retention_seconds
  max_message_size           = local.message_bytes
  sqs_managed_sse_enabled    = true
  tags                       = var.tags

  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.dead_letters[0].arn
    maxReceiveCount     = 20
  })
}
