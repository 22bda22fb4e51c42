"""Takes webhooks, and prints its URL and then each event: receiver.py SECRET [CERTIFICATE KEY]."""

import os
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.core.bindings import http
from standardwebhooks import Webhook

secret, *identity = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers, body = dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))
        Webhook(secret).verify(body, headers, json_parse=False)
        event = http.from_http_event(http.HTTPMessage(headers, body))
        if body != b"refuse":
            print(event.get_type(), event.get_data())
        if body == b"end" and not identity:
            os._exit(0)
        self.send_response(400 if body == b"refuse" else 204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Handler)
if identity:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(f"{'https' if identity else 'http'}://127.0.0.1:{server.server_port}/hook")
server.serve_forever()
