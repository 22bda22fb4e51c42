"""Many channels from the factory, beside omniEvents."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench.harness import BELLWIRE, TARGET, Figures, Options, compare, drive, free_port, serving

PROGRAM = str(TARGET / "release/bellwire")
KEYS = ("delivered_per_s", "cpu_us", "idle_percent", "peak_mib", "rounds_per_s", "early_mib", "late_mib")
# So that frozen consumers time out within the run.
SETTINGS = '[corba.factory]\nstall_timeout = "200ms"\n'
CROWDS = {"1,000 channels of 10": "crowd 1000 10 40", "30 channels of 3": "crowd 30 3 900"}

# A command, in which {data} and {port} are filled in, and the last arguments of the driver.
Broker = tuple[Sequence[str], Sequence[str]]


def measure(broker: Broker, shape: str) -> Figures:
    port, (command, last) = free_port(), broker
    with tempfile.TemporaryDirectory(dir=TARGET) as data:
        Path(data, "settings.toml").write_text(SETTINGS)
        with serving([word.format(data=data, port=port) for word in command], port) as pid:
            time.sleep(0.2)
            factory = f"corbaloc::127.0.0.1:{port}/omniEvents"
            return drive([TARGET / "bench/channelload", factory, str(pid), *shape.split(), *last], KEYS)


def run(options: Options) -> None:
    daemon = ["omniEvents", "-f", "-l", "{data}", "-p", "{port}"]
    brokers: dict[str, Broker] = {
        BELLWIRE: ([PROGRAM, *daemon], ["20000000"]),
        "omniEvents, 20 ms": (daemon, ["20000000"]),
        "omniEvents, 100 ms": (daemon, ["100000000"]),
    }
    title = "Deliveries a second, at broker CPU in µs for each, in peak MiB; and a core's share when idle"
    cell = "{delivered_per_s:,.0f} at {cpu_us:.1f} in {peak_mib:.0f}; {idle_percent:.1f}%"
    ratios = {"Rate": ("delivered_per_s", True), "CPU": ("cpu_us", False), "Memory": ("peak_mib", False)}
    compare(options, title, brokers, measure, CROWDS, cell, ratios)
    serve = [PROGRAM, "serve", "--corba", ":{port}", "--config", "{data}/settings.toml", "--data-dir", "{data}/data"]
    title = "Rounds of create, connect, push and destroy a second; MiB after a fifth of them, and at the end"
    cell = "{rounds_per_s:,.0f}; {early_mib:.1f}, {late_mib:.1f}"
    brokers = {BELLWIRE: (serve, [])}
    compare(options, title, brokers, measure, {"10,000 rounds": "churn 10000"}, cell, {})
