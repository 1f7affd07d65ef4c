"""amqp.py URL QUEUE BODY: publishes a message to trimtab with pika."""

import sys

import pika


def publish(url: str, queue: str, body: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish(exchange="", routing_key=queue, body=body, mandatory=True)


if __name__ == "__main__":
    publish(sys.argv[1], sys.argv[2], sys.argv[3])
