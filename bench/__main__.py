"""Times Bellwire beside its peers, taking turns in one run, and prints medians and ratios."""

import argparse
import re
from pathlib import Path

from bench import aw, channels, corba, crossings, durable, idle, lwes, nats, production, soak, streams, xmlblaster
from bench.harness import Options

SUITES = {
    "corba": corba.run,
    "channels": channels.run,
    "footprint": corba.footprint,
    "nats": nats.run,
    "embedded": nats.embedded,
    "lwes": lwes.run,
    "durable": durable.run,
    "streams": streams.run,
    "aw": aw.run,
    "xmlblaster": xmlblaster.run,
    "production": production.run,
    "crossings": crossings.run,
    "idle": idle.run,
    "soak": soak.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default all but soak")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each shape on each broker")
    parser.add_argument("--only", default="", metavar="REGEX", help="the shapes to run")
    parser.add_argument("--brokers", default="", metavar="REGEX", help="the brokers to run")
    parser.add_argument("--minutes", type=float, default=30, help="how long the soak lasts")
    parser.add_argument("--baseline", type=Path, metavar="PROGRAM", help="another build of Bellwire, as the only peer")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"there is no suite called {unknown.pop()}")
    options = Options(
        arguments.rounds,
        re.compile(arguments.only),
        re.compile(arguments.brokers),
        arguments.minutes,
        arguments.baseline,
    )
    for name in arguments.suites or [name for name in SUITES if name != "soak"]:
        SUITES[name](options)


main()
