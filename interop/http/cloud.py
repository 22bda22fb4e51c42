"""Posts CloudEvents with the official SDK, and reads them back from a stream with it: cloud.py ADDRESS."""

import base64
import json
import sys
from urllib.request import Request, urlopen

from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent

url = f"http://{sys.argv[1]}/events/cloud"
stream = (json.loads(line[6:]) for line in urlopen(url, timeout=30) if line.startswith(b"data: "))
common = {"type": "org.example.é", "source": "/a b", "subject": '100% "sure"', "extension": "x\ny"}
events = [
    CloudEvent({**common, "datacontenttype": "application/json"}, {"n": 1, "s": "日"}),
    CloudEvent({**common, "datacontenttype": "text/plain"}, "one\ntwo"),
    CloudEvent({**common, "datacontenttype": "application/octet-stream"}, b"\xff\x00"),
    CloudEvent(dict(common)),
]


def post(headers, body):
    # With no type, urllib would call the body a form.
    assert urlopen(Request(url, body or None, headers, method="POST")).status == 204


def expect(mode):
    for sent in events:
        got = next(stream)
        body = json.dumps(got["body"]) if "body" in got else got.get("text", "")
        body = base64.b64decode(got["base64"]) if "base64" in got else body.encode()
        back = http.from_http_event(http.HTTPMessage(got["headers"], body))
        assert (back.get_attributes(), back.get_data()) == (sent.get_attributes(), sent.get_data()), got
    print(mode)


for name, convert in [("binary", http.to_binary_event), ("structured", http.to_structured_event)]:
    for message in map(convert, events):
        post(message.headers, message.body)
    expect(name)
bodies = [http.to_structured_event(event).body for event in events]
post({"Content-Type": "application/cloudevents-batch+json; charset=UTF-8"}, b"[" + b",".join(bodies) + b"]")
expect("batch")
