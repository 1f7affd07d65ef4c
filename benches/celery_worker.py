"""Celery with prefork and late acks. Results, events, rate limits and remote control are off."""

import os

from celery import Celery
from kombu import Exchange, Queue
from peer_work import handle

name = os.environ["BENCH_NAME"]
app = Celery(broker=os.environ["TEST_AMQP_URL"])
app.conf.update(
    task_queues=[Queue(name, Exchange(""), name, queue_arguments={"x-queue-type": "quorum"})],
    task_default_queue=name,
    task_acks_late=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=16,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)
app.task(name="handle")(handle)
