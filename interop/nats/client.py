"""The official Python client against the server at argv[1]. It prints each step that passes."""

import asyncio
import sys

import nats
from nats.errors import NoRespondersError


async def main():
    back = asyncio.Event()

    async def reconnected():
        back.set()

    client = await nats.connect(
        sys.argv[1], reconnected_cb=reconnected, reconnect_time_wait=0.1, max_reconnect_attempts=-1
    )
    events = await client.subscribe("py.events.*")
    for number in range(1000):
        await client.publish("py.events.a", b"%d" % number)
    assert [(await events.next_msg(10)).data for _ in range(1000)] == [b"%d" % number for number in range(1000)]
    print("publish and subscribe", flush=True)

    await client.publish("py.events.b", b"body", headers={"Colour": "red"})
    message = await events.next_msg(10)
    assert (message.subject, message.headers, message.data) == ("py.events.b", {"Colour": "red"}, b"body")
    print("headers", flush=True)

    workers = [await client.subscribe("py.work", queue="workers") for _ in range(2)]
    for _ in range(200):
        await client.publish("py.work", b"")
    await client.publish("py.events.c", b"")
    await events.next_msg(10)
    shares = [worker.pending_msgs for worker in workers]
    assert sum(shares) == 200 and min(shares) > 0, shares
    print("queue group", flush=True)

    async def shout(request):
        await request.respond(request.data.upper())

    await client.subscribe("py.shout", cb=shout)
    assert (await client.request("py.shout", b"hi", timeout=10)).data == b"HI"
    try:
        await client.request("py.nobody", b"", timeout=10)
    except NoRespondersError:
        print("request", flush=True)

    await back.wait()
    assert (await client.request("py.shout", b"again", timeout=10)).data == b"AGAIN"
    await client.close()
    print("reconnect", flush=True)


asyncio.run(main())
