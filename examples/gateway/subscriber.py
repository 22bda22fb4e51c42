"""Prints the events on a subject, and misses none while it is not running. It needs omniORBpy.

omniidl -bpython CiscoEventGateway.idl
python subscriber.py corbaloc::127.0.0.1:2809/EventGateway 'alarms.>' callback.id
"""

import sys
from pathlib import Path

import CiscoEventGateway
import CiscoEventGateway__POA
from omniORB import CORBA

ONE_DAY = 24 * 60 * 60


def describe(value: object) -> str:
    if not isinstance(value, CiscoEventGateway.Msg):
        return str(value)
    return "{" + " ".join(f"{field.name}={describe(field.data.value())}" for field in value.fields) + "}"


class Printer(CiscoEventGateway__POA.Callback):  # type: ignore[misc]
    def deliverEvents(self, events: list[CiscoEventGateway.Event]) -> None:  # noqa: N802
        for event in events:
            print(event.subject, describe(event.msg), flush=True)


def main() -> None:
    orb = CORBA.ORB_init(sys.argv)
    if len(sys.argv) != 4:
        sys.exit("usage: subscriber.py GATEWAY SUBJECT ID_FILE")
    reference, subject, id_file = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    gateway = orb.string_to_object(reference)._narrow(CiscoEventGateway.EventGateway)
    if gateway is None:
        sys.exit(f"{reference} is not an event gateway")
    orb.resolve_initial_references("RootPOA")._get_the_POAManager().activate()
    callback = Printer()._this()

    stored = id_file.read_text().strip() if id_file.exists() else ""
    try:
        callback_id = gateway.reregisterCallback(stored, callback, ONE_DAY)
    except CiscoEventGateway.InvalidCallbackId:
        callback_id = gateway.registerCallback(callback, ONE_DAY)
        id_file.write_text(f"{callback_id}\n")
    gateway.beginDelivery(callback_id, subject)
    print(f"listening to {subject}", file=sys.stderr, flush=True)
    orb.run()


main()
