"""Looks at the status page in Chromium: browser.py HTTP_ADDRESS NATS_ADDRESS. A CORBA consumer should be stalled."""

import json
import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from playwright.sync_api import expect, sync_playwright

address, nats_address = sys.argv[1:]
MARKUP = "<img/src=x/onerror=alert(1)><b>"
expect.set_options(timeout=30_000)


class Elsewhere(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


with sync_playwright() as playwright:
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback]).new_page()
    problems, fetched = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"http://{address}/")
    worst = page.locator("#subscribers tr").first
    expect(worst).to_contain_text("stalled")
    expect(worst).to_contain_text("corba")
    expect(page.locator("#alerts")).to_contain_text("is holding up NATS client")
    expect(page.locator("#health")).to_have_text("Publishers are waiting")
    print("stalled consumer")

    page.get_by_label("Pattern").fill("m.>")
    page.get_by_role("button", name="Watch").click()
    expect(page.locator("#tail-state")).to_contain_text("watching")
    client = socket.create_connection(tuple(nats_address.split(":")))
    body = json.dumps({"n": 2**63 - 1, "s": MARKUP}, separators=(",", ":"))
    script = f"CONNECT {{}}\r\nSUB m.{MARKUP} 1\r\nPUB m.{MARKUP} {len(body)}\r\n{body}\r\n"
    script += f"PUB $BW.durable.open.{MARKUP} _INBOX.a 0\r\n\r\n"
    client.sendall(script.encode())
    expect(page.locator("#events")).to_contain_text(f"m.{MARKUP}{body}")
    expect(page.locator("#subscribers tr").filter(has_text=MARKUP)).to_have_count(2)
    assert page.locator("img, td b").count() == 0
    assert not problems and all(url.startswith(f"http://{address}/") for url in fetched), (problems, fetched)
    print("markup")

    elsewhere = HTTPServer(("127.0.0.1", 0), Elsewhere)
    threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
    page.goto(f"http://127.0.0.1:{elsewhere.server_port}/")
    attempts = """async (base) => {
        const ends = (promise) => promise.then(() => 'done', () => 'refused');
        await ends(fetch(base + 'events/foreign.post', {method: 'POST', mode: 'no-cors', body: 'x'}));
        const source = new EventSource(base + 'events/a');
        const stream = new Promise((onopen, onerror) => Object.assign(source, {onopen, onerror}));
        return Promise.all([ends(fetch(base + 'status')), ends(stream)]);
    }"""
    assert page.evaluate(attempts, f"http://{address}/") == ["refused", "refused"]
    print("other origin")
