"""Makes every XML-RPC call with Python's own library: client.py BROKER_URL CALLBACK_URL."""

import re
import sys
from xmlrpc.client import Binary, Fault, ServerProxy

broker = ServerProxy(sys.argv[1], allow_none=True)
authenticate, calls = broker.authenticate, broker.xmlBlaster


def fault_of(call, *arguments):
    try:
        call(*arguments)
    except Fault as fault:
        return fault.faultCode, re.search(r"errorCode=\[(.*?)]", fault.faultString)[1]
    raise AssertionError("there was no fault")


assert "OK" in authenticate.ping("") and "OK" in calls.ping("")
callback = f"<qos><callback type='XMLRPC' sessionId='cb-secret'>{sys.argv[2]}</callback></qos>"
session = authenticate.login("python", "secret", callback, "")
assert "__subId:XPATH" in calls.subscribe(session, "<key queryType='XPATH'>//rack[@row=3]</key>", "<qos/>")
key = "<key oid='fan'><rack row='3'/></key>"
assert "oid='fan'" in calls.publish(session, key, "é <&>", "<qos/>")
calls.publish(session, [key, Binary(b"two"), "<qos/>"])
assert len(calls.publishArr(session, [[key, Binary(b"three"), ""], ["<key oid='other'/>", Binary(b"no"), ""]])) == 2
calls.publishOneway(session, [[key, Binary(b"four\xff"), ""]])

plain = re.search("sessionId='(.*?)'", authenticate.connect(None, "<qos></qos>"))[1]
history = calls.get(plain, "<key oid='fan'/>", "<qos><history numEntries='2'/></qos>")
assert [content.data for _, content, _ in history] == [b"four\xff", b"three"]
assert calls.get(plain, "<key oid='other'/>", "<qos/>", "true")[0][1] == "no"
assert int(calls.get(plain, "<key oid='__cmd:?totalMem'/>", "<qos/>")[0][1].data) > 0
assert fault_of(calls.subscribe, plain, "<key oid='fan'/>", "") == (0, "user.subscribe.noCallback")
assert fault_of(calls.get, plain, "<key queryType='XPATH'>//[</key>", "") == (0, "user.query.invalid")
assert fault_of(calls.get, plain) == (0, "user.illegalArgument")
assert fault_of(calls.nothing) == (0, "internal.notImplemented")
assert len(calls.erase(plain, "<key oid='other'/>", "")) == 1
assert len(calls.unSubscribe(session, "<key queryType='XPATH'>//rack[@row=3]</key>", "")) == 2
authenticate.disconnect(plain, "<qos/>")
assert fault_of(authenticate.logout, plain) == (99, "user.security.authentication.accessDenied")
