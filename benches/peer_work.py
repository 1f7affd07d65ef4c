"""What Celery's task and Temporal's activity do, which is what the floor does."""

import functools
import json
import os
import subprocess
from typing import Any

import boto3
from botocore.config import Config


@functools.cache
def client() -> Any:
    return boto3.client("dynamodb", config=Config(parameter_validation=False, max_pool_connections=32))


def handle(key: str) -> None:
    table, command = os.environ["BENCH_NAME"], json.loads(os.environ["BENCH_COMMAND"])

    def write(read: int) -> None:
        client().put_item(
            TableName=table,
            Item={"key": {"S": key}, "version": {"N": str(read + 1)}},
            ConditionExpression="version = :read",
            ExpressionAttributeValues={":read": {"N": str(read)}},
        )

    item = client().get_item(TableName=table, Key={"key": {"S": key}}, ConsistentRead=True)["Item"]
    if command:
        version = int(item["version"]["N"])
        write(version)
        subprocess.run(command, check=True, close_fds=False)
        write(version + 1)
