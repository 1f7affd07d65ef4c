"""`slow_link PORT UPSTREAM_PORT`: adds 10 ms to each call."""

import asyncio
import sys
from contextlib import closing, suppress


async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    with suppress(ConnectionError), closing(sink):
        while data := await source.read(1 << 16):
            if delay and data.startswith(b"POST "):
                await asyncio.sleep(delay)
            sink.write(data)


async def link(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    answers, requests = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
    await asyncio.gather(pump(reader, requests, 0.01), pump(answers, writer, 0))


async def main() -> None:
    server = await asyncio.start_server(link, "127.0.0.1", int(sys.argv[1]))
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
