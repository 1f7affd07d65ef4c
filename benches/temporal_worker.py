"""A Temporal worker. Each key's workflow has one activity."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from peer_work import client, handle
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
def work(key: str) -> None:
    handle(key)


@workflow.defn
class Reconcile:
    @workflow.run
    async def run(self, key: str) -> None:
        await workflow.execute_activity(work, key, start_to_close_timeout=timedelta(minutes=1))
        print("done", flush=True)


async def main() -> None:
    client()
    await Worker(
        await Client.connect(os.environ["BENCH_ADDRESS"]),
        task_queue=os.environ["BENCH_NAME"],
        workflows=[Reconcile],
        activities=[work],
        activity_executor=ThreadPoolExecutor(16),
        max_concurrent_activities=16,
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
