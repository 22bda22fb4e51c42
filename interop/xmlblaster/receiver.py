"""Callback servers on Python's libraries.

    receiver.py xmlrpc COUNT PREFIX | soap COUNT WSDL_URL | email COUNT

It prints its address and then each update's content, and dies when it is offered more than COUNT.
The content "refuse" is refused, and "fail" raises an exception that has no error code.
"""

import asyncio
import base64
import email
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree
from xmlrpc.client import Fault
from xmlrpc.server import SimpleXMLRPCServer

import zeep
from aiosmtpd.smtp import SMTP
from lxml import etree

kind, left = sys.argv[1], int(sys.argv[2])


def take(session, key, content, qos):
    global left
    if left == 0:
        os._exit(0)
    left -= 1
    assert session == "cb-secret" and ElementTree.fromstring(key).tag == "key"
    assert ElementTree.fromstring(qos).find("sender") is not None
    print(content.decode(errors="backslashreplace"), flush=True)


def serve_xmlrpc(prefix):
    def update(session, key, content, qos):
        if content.data == b"refuse":
            raise Fault(0, "errorCode=user.update.error message=no")
        take(session, key, content.data, qos)
        if content.data == b"fail":
            raise ValueError("not now")
        return "<qos/>"

    server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False)
    server.register_function(update, prefix + "update")
    server.register_function(lambda qos: "<qos/>", prefix + "ping")
    print(f"http://127.0.0.1:{server.server_address[1]}/RPC2", flush=True)
    server.serve_forever()


def serve_soap(wsdl):
    operations = zeep.Client(wsdl).service._binding._operations

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            operation = operations[self.headers["SOAPAction"].strip('"')]
            call = operation.input.deserialize(etree.fromstring(self.rfile.read(int(self.headers["Content-Length"]))))
            for message in getattr(call, "message", []):
                take(call.sessionId, message.key, message.content, message.qos)
            answer = etree.tostring(operation.output.serialize().content)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))

    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_address[1]}/", flush=True)
    server.serve_forever()


class Mailbox:
    async def handle_DATA(self, server, session, envelope):
        assert envelope.rcpt_tos == ["ops@example.org"]
        mail = email.message_from_bytes(envelope.content)
        parts = {part.get_filename(): part.get_payload(decode=True) for part in mail.walk()}
        update, ids = (ElementTree.fromstring(parts[name]) for name in ("xmlBlasterMessage.xml", "messageId.mid"))
        assert update.get("requestId") == ids.findtext("requestId") and update.get("type") == "I"
        key, content, qos = (update.find(name) for name in ("key", "content", "qos"))
        body = base64.b64decode(content.text) if content.get("encoding") else content.text.encode()
        take(update.get("sessionId"), ElementTree.tostring(key), body, ElementTree.tostring(qos))
        return "250 OK"


async def serve_email():
    server = await asyncio.get_running_loop().create_server(lambda: SMTP(Mailbox(), hostname="relay"), "127.0.0.1", 0)
    print(f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


{"xmlrpc": serve_xmlrpc, "soap": serve_soap, "email": lambda: asyncio.run(serve_email())}[kind](*sys.argv[3:])
