"""Durable subscribers with the official Python client, against the server at argv[1]. It prints each step."""

import asyncio
import json
import sys

import nats


async def ask(client, subject, body=None):
    return json.loads((await client.request(subject, json.dumps(body).encode() if body else b"", timeout=10)).data)


async def main():
    client = await nats.connect(sys.argv[1])
    wanted = [{"pattern": "orders.>", "filter": "qty > 1", "id": 4}]
    assert (await ask(client, "$BW.durable.open.billing", {"subscriptions": wanted}))["created"]
    for qty in range(1, 6):
        await client.publish("orders.eu", b'{"qty": %d}' % qty)
    await client.flush()
    assert (await ask(client, "$BW.durable.info.billing"))["queued"] == 4
    queue = await client.subscribe("$BW.queue.billing")
    messages = [await queue.next_msg(10) for _ in range(4)]
    assert [json.loads(message.data)["qty"] for message in messages] == [2, 3, 4, 5]
    assert (messages[0].subject, messages[0].headers) == ("orders.eu", {"Bellwire-Subscriptions": "4"})
    print("away")

    await messages[1].ack()
    await client.close()
    client = await nats.connect(sys.argv[1])
    queue = await client.subscribe("$BW.queue.billing")
    two, four, five = [await queue.next_msg(10) for _ in range(3)]
    assert (two.data, four.data, two.headers["Bellwire-Redelivered"]) == (b'{"qty": 2}', b'{"qty": 4}', "1")
    print("redelivery")

    await two.nak()
    await four.term()
    await five.in_progress()
    await five.ack_sync(10)
    two = await queue.next_msg(10)
    await two.respond(b"")
    info = await ask(client, "$BW.durable.info.billing")
    assert (two.data, info["queued"], info["delivered"], info["dropped"]) == (b'{"qty": 2}', 0, 3, 1), info
    print("verdicts")

    await ask(client, "$BW.durable.subscribe.billing", {"pattern": "refunds"})
    for number in "1", "2", "1", "2", "5":
        await client.publish(
            "refunds", number.encode(), headers={"Bellwire-Publisher": "till", "Bellwire-Sequence": number}
        )
    assert [(await queue.next_msg(10)).data for _ in range(3)] == [b"1", b"2", b"5"]
    assert json.loads((await client.request("$BW.publisher", b"till")).data) == {"last": 5}
    print("duplicates")

    for subject, body, cause in [
        ("open.x", {"subscriptions": ["a..b"]}, "empty token"),
        ("open.x", {"subscriptions": [{"pattern": "a", "filter": "qty >"}]}, "qty >"),
        ("open.x", {"windows": 3}, "unknown key windows"),
        ("open.x", {"window": 0}, "window must be"),
        ("open.*", None, "no wildcards"),
        ("open.billing", {"storage": "memory"}, "cannot be changed"),
        ("unsubscribe.billing", {"pattern": "other"}, "no such subscription"),
        ("info.x", None, "no durable subscriber called x"),
        ("frobnicate.x", None, "the operations are"),
    ]:
        assert cause in (await ask(client, f"$BW.durable.{subject}", body))["error"], subject
    assert "does not exist" in (await (await client.subscribe("$BW.queue.x")).next_msg(10)).headers["Bellwire-Error"]
    await client.close()
    print("errors")


asyncio.run(main())
