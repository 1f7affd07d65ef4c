output "store" {
  description = "For TRIMTAB_STORE."
  value       = "dynamodb://${aws_dynamodb_table.state.name}"
}

output "queue" {
  description = "For TRIMTAB_QUEUE."
  value       = local.has_queues ? "sqs://${aws_sqs_queue.lane["foreground"].name}" : null
}

output "queue_url" {
  description = "For publishers and KEDA."
  value       = local.has_queues ? aws_sqs_queue.lane["foreground"].url : null
}

output "policy_arns" {
  description = "By who needs it: worker, producer, page, preview, cutover and, with SQS, publisher and scaler."
  value       = { for who, policy in aws_iam_policy.this : who => policy.arn }
}
