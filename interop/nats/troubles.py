"""The official Python client outlives the server's passing troubles. It prints each step that passes."""

import asyncio
import sys
import time

import nats
from nats.errors import FlushTimeoutError


async def main():
    back, warned = asyncio.Queue(), asyncio.Event()

    async def reconnected():
        back.put_nowait(True)

    async def lame_duck():
        warned.set()

    client = await nats.connect(
        sys.argv[1], reconnected_cb=reconnected, lame_duck_mode_cb=lame_duck, reconnect_time_wait=0.1
    )

    flood = await client.subscribe("flood")
    await client.flush()
    print("subscribed", flush=True)
    # Blocking the event loop stops the reading, until the test says that the server has given up.
    sys.stdin.readline()
    await back.get()
    await flood.unsubscribe()
    print("back after being slow", flush=True)

    await client.request("$BW.durable.open.full", b'{"subscriptions": ["kept"]}', timeout=10)
    numbered = {"Bellwire-Publisher": "p", "Bellwire-Sequence": "1"}
    try:
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            await client.publish("kept", bytes(100_000), headers=numbered)
            await client.flush(2)
    except FlushTimeoutError:
        await back.get()
        await client.flush(10)
        print("back after a publish that was not stored, and not acknowledged", flush=True)

    await warned.wait()
    await client.flush(10)
    print("warned of the stop", flush=True)
    await client.close()


asyncio.run(main())
