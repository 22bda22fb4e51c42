"""Each way in to each way out, beside the slower of its two wires alone."""

import json
import shutil
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import durable, plot
from bench.harness import BELLWIRE, PROGRAM, TARGET, Figures, Options, medians, print_heading, print_row, serving
from bench.wires import CROSSLOAD, NATS_PORT, WAYS_IN, WAYS_OUT, Wire, settings


@dataclass(frozen=True)
class Shape:
    is_large: bool = False
    # Every event passes a route that has this.
    filter: str = ""
    # An absent durable subscriber wants every event too, and the gateway's queue is on disk.
    is_durable: bool = False
    # Ten subscribers, in a broker with 100,000 other subjects and a backlog of a million events.
    is_crowded: bool = False


SHAPES = {
    "Small": Shape(),
    "Large": Shape(is_large=True),
    "Filtered route": Shape(filter='price > 0 and region = "EU"'),
    "Durable": Shape(is_durable=True),
    "Crowded": Shape(is_crowded=True),
}
SECONDS = "0.3"
IDLE_SUBJECTS = b"".join(b"SUB idle.%d.%d %d\r\n" % (number % 300, number, number) for number in range(100_000))


def measure(shape: Shape, way_in: Wire, way_out: Wire, backlog: Path) -> Figures:
    subscribers = 10 if shape.is_crowded else 1
    # A wire that takes any subject needs no route.
    if way_in.is_free or way_in is way_out:
        source = target = way_out.subject("out")
    else:
        source = way_in.subject("in")
        target = source if way_out.is_free else way_out.subject("out")
    if shape.filter:
        source, target = way_in.subject("in"), way_out.subject("out")
    routes = [(source, target)] if source != target else []
    emitted = subscribers if way_out.key == "lwes" else 0

    with durable.scratch() as directory, ExitStack() as stack:
        file = directory / "bellwire.toml"
        data = directory / "data"
        if shape.is_crowded:
            shutil.copytree(backlog, data)
        file.write_text(settings(data, routes, target, emitted, shape.filter, is_durable=shape.is_durable))
        window = min(way_in.window, way_out.window, 256 if shape.is_large else 8192) // (4 if shape.is_crowded else 1)
        command = [str(CROSSLOAD), "-t", SECONDS, "-w", str(window), *(["-l"] if shape.is_large else [])]
        if "local" in (way_in.key, way_out.key):
            command += ["-b", str(file)]
        else:
            stack.enter_context(serving([PROGRAM, "serve", "--config", file], NATS_PORT))
        command += [*(way_out.receiver(target, 1 + index) for index in range(subscribers)), way_in.sender(source, 0)]
        driver = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not (driver.stdout and driver.stdout.readline()):
            raise SystemExit(f"{command} did not start")
        if shape.is_durable:
            durable.ask(NATS_PORT, "$BW.durable.open.absent", {"subscriptions": [target]})
        if shape.is_crowded:
            crowd = stack.enter_context(socket.create_connection(("127.0.0.1", NATS_PORT)))
            crowd.sendall(b'CONNECT {"verbose":false}\r\n' + IDLE_SUBJECTS + b"PING\r\n")
            next(line for line in crowd.makefile() if line.startswith("PONG"))
        result = driver.communicate()[0]
        if driver.returncode:
            raise SystemExit(f"{command} failed")
        return dict(json.loads(result))


def shares(rates: Mapping[tuple[Wire, Wire], float]) -> dict[tuple[Wire, Wire], float]:
    """Nothing comes in through the gateway, so alone it has the best rate that any wire feeds it at."""

    def alone(wire: Wire) -> float:
        return rates.get((wire, wire)) or max(rate for pair, rate in rates.items() if wire in pair)

    return {pair: rate / min(map(alone, pair)) for pair, rate in rates.items()}


def run(options: Options) -> None:
    """--brokers chooses the wires."""
    ways_in, ways_out = ([wire for wire in ways if options.brokers.search(wire.key)] for ways in (WAYS_IN, WAYS_OUT))
    tables = {}
    with durable.scratch() as backlog:
        server = durable.servers()[BELLWIRE]
        with durable.running(server, backlog) as (port, pid):
            durable.fill(server, port, pid, "4 1000 600 1000000 128")
        for name, shape in (each for each in SHAPES.items() if options.shapes.search(each[0])):
            pairs = {f"{one.name} to {other.name}": (one, other) for one in ways_in for other in ways_out}
            figures = medians(options, {key: partial(measure, shape, *pair, backlog) for key, pair in pairs.items()})
            rates = {pair: figures[key]["per_s"] for key, pair in pairs.items()}
            share = shares(rates)
            title = f"{name}: thousands of deliveries a second, and the ratio to the slower wire alone"
            print_heading(title, ["From", *(wire.name for wire in ways_out)])
            for one in ways_in:
                cells = (f"{rates[one, other] / 1000:,.0f} ({share[one, other]:.2f})" for other in ways_out)
                print_row([one.name, *cells])
            tables[name] = {(one.name, other.name): (rate, share[one, other]) for (one, other), rate in rates.items()}
    (TARGET / "bench/crossings.svg").write_text(plot.heat_maps(tables))
