"""Uses four listeners over TLS, then prints one event: secure.py CA_FILE NATS HTTP SOCKET XMLRPC."""

import asyncio
import os
import socket
import ssl
import sys
from urllib.request import urlopen
from xmlrpc.client import ServerProxy

import nats

authority, nats_address, http_address, socket_address, xmlrpc_address = sys.argv[1:]
context = ssl.create_default_context(cafile=authority)


async def main():
    client = await nats.connect(f"tls://{nats_address}", tls=context)
    subscription = await client.subscribe(">")
    bodies = [os.urandom(size) for size in [0, 1, 16383, 16384, 16385, 1 << 20] * 5]
    for body in bodies:
        await client.publish("a", body)
    assert [(await subscription.next_msg(30)).data for _ in bodies] == bodies
    print("nats")

    assert urlopen(f"https://{http_address}/events/b", bodies[-1][:900_000], context=context).status == 204
    assert (await subscription.next_msg(30)).data == bodies[-1][:900_000]
    print("https")

    host, port = socket_address.split(":")
    with context.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as stream:
        frame = b"\0\0I\0\0" + b"1" + b"7\0ping\0\0\0" + b"<qos/>\0\0" + b"0\0"
        stream.sendall(b"%10d" % (len(frame) + 10) + frame)
        assert b"OK" in stream.recv(1000)
    print("socket")

    assert "OK" in ServerProxy(f"https://{xmlrpc_address}/", context=context).authenticate.ping("")
    print("xmlrpc")
    message = await subscription.next_msg(30)
    print(message.subject, message.data.decode())


asyncio.run(main())
