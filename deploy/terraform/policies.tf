# IAM knows a batch or a transaction by the single actions in it.
locals {
  arns = merge(
    {
      state = aws_dynamodb_table.state.arn
      due   = "${aws_dynamodb_table.state.arn}/index/trimtab-due"
      aux   = aws_dynamodb_table.aux.arn
    },
    { for lane, queue in aws_sqs_queue.lane : lane => queue.arn },
    { for queue in aws_sqs_queue.dead_letters : "dead_letters" => queue.arn },
  )

  read_state = ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Scan"]
  read_aux   = ["dynamodb:GetItem", "dynamodb:Query"]
  put        = ["dynamodb:PutItem"]
  count      = ["dynamodb:UpdateItem"]
  delete     = ["dynamodb:DeleteItem"]
  check      = ["dynamodb:ConditionCheckItem"]
  send       = ["sqs:GetQueueUrl", "sqs:SendMessage"]
  consume    = ["sqs:GetQueueUrl", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility"]

  set_up_table = [
    "dynamodb:CreateTable", "dynamodb:DescribeTable", "dynamodb:UpdateTable",
    "dynamodb:DescribeTimeToLive", "dynamodb:UpdateTimeToLive",
  ]
  set_up_queue = ["sqs:CreateQueue", "sqs:GetQueueUrl", "sqs:GetQueueAttributes", "sqs:SetQueueAttributes"]

  # Who may do what, on which of `arns`.
  grants = {
    worker = {
      state        = concat(local.read_state, local.put, local.delete)
      due          = ["dynamodb:Query"]
      aux          = concat(local.read_aux, local.put, local.count, local.delete, local.check)
      foreground   = concat(local.send, local.consume)
      background   = concat(local.send, local.consume)
      dead_letters = concat(local.send, ["sqs:GetQueueAttributes"])
    }
    producer = {
      # A rename deletes the row of the former path.
      state      = concat(local.read_state, local.put, local.delete)
      aux        = concat(local.read_aux, local.put, local.count, local.delete, local.check)
      foreground = local.send
    }
    page = {
      state        = concat(local.read_state, local.put)
      due          = ["dynamodb:Query"]
      aux          = concat(local.read_aux, local.put, local.count, local.delete, local.check)
      foreground   = local.send
      dead_letters = concat(local.consume, ["sqs:GetQueueAttributes"])
    }
    # For `plan`, with or without --run.
    preview = {
      state = local.read_state
      aux   = local.read_aux
    }
    # For `init`, `migrate`, `adopt` and `release`.
    cutover = {
      state        = concat(local.read_state, local.put, local.delete, local.set_up_table)
      due          = ["dynamodb:Query"]
      aux          = concat(local.read_aux, local.put, local.count, local.delete, local.check, local.set_up_table, ["dynamodb:Scan"])
      foreground   = concat(local.send, local.set_up_queue)
      background   = concat(local.send, local.set_up_queue)
      dead_letters = local.set_up_queue
    }
    publisher = { foreground = local.send }
    scaler    = { foreground = ["sqs:GetQueueAttributes"] }
  }
}

resource "aws_iam_policy" "this" {
  for_each = toset(local.has_queues ? keys(local.grants) : ["worker", "producer", "page", "preview", "cutover"])

  name = "${var.name}-${each.key}"
  tags = var.tags

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for target, actions in local.grants[each.key] :
      { Effect = "Allow", Action = distinct(actions), Resource = local.arns[target] }
      if contains(keys(local.arns), target)
    ]
  })
}
