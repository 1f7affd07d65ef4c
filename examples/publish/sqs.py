"""sqs.py QUEUE BODY: publishes a message to trimtab with boto3."""

import sys
import uuid

import boto3


def publish(queue: str, body: str) -> None:
    sqs = boto3.client("sqs")
    url = sqs.get_queue_url(QueueName=queue)["QueueUrl"]
    # Any group will do. A deduplication id made from the body would swallow a second wake-up.
    fifo = {"MessageGroupId": "publisher", "MessageDeduplicationId": str(uuid.uuid4())}
    sqs.send_message(QueueUrl=url, MessageBody=body, **(fifo if queue.endswith(".fifo") else {}))


if __name__ == "__main__":
    publish(sys.argv[1], sys.argv[2])
