"""The CORBA event channel, driven by omniORB clients."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from bench.harness import (
    BELLWIRE,
    PROGRAM,
    SETTLING_SECONDS,
    TARGET,
    Figures,
    Options,
    compare,
    drive,
    free_port,
    medians,
    memory_kib,
    print_heading,
    print_row,
    private_kib,
    serving,
)

COSLOAD = TARGET / "bench/cosload"
PAYLOADS = {"long": "long", "struct": "struct", "1 KiB": "octets:1024"}
THROUGHPUT = {
    **{
        f"1 to {consumers}, {name}": f"--consumers {consumers} --events {events} --payload {payload}"
        for consumers, events in [(1, 20_000), (10, 5000), (100, 600)]
        for name, payload in PAYLOADS.items()
    },
    "4 to 1, long": "--suppliers 4 --events 6000",
    "1 to 1, 64 KiB": "--events 5000 --payload octets:65536",
    "1 to 4, 64 KiB": "--consumers 4 --events 3000 --payload octets:65536",
}
LATENCY = {"1 to 1 at 1,000/s": "--rate 1000 --events 4000"}

# A channel's reference, and its server's process id.
Channel = tuple[str, int]
Broker = Callable[[], AbstractContextManager[Channel]]


@contextmanager
def bellwire(program: Path = PROGRAM) -> Iterator[Channel]:
    port = free_port()
    with serving([program, "serve", "--corba", f"127.0.0.1:{port}"], port) as pid:
        yield f"corbaloc::127.0.0.1:{port}/EventService", pid


@contextmanager
def omnievents() -> Iterator[Channel]:
    """Tuned: with its defaults it drops most of a burst and delivers every 100 ms."""
    port = free_port()
    with tempfile.TemporaryDirectory() as data, serving(["omniEvents", "-f", "-l", data, "-p", str(port)], port) as pid:
        place = f"corbaloc::127.0.0.1:{port}"
        time.sleep(0.2)
        # It fails to find a naming service, but only after it has made the channel.
        create = ["eventc", "-c", "100000", "-q", "100000", "-i", "tuned", f"{place}/omniEvents"]
        subprocess.run(create, check=False, capture_output=True)
        yield f"{place}/tuned", pid


@contextmanager
def tao(factory_options: str) -> Iterator[Channel]:
    port = free_port()
    with tempfile.TemporaryDirectory() as data:
        ior = Path(data, "ior")
        command = ["tao_cosevent", "-x", "-o", str(ior), "-ORBListenEndpoints", f"iiop://127.0.0.1:{port}"]
        with serving([*command, "-ORBSvcConfDirective", f'static CEC_Factory "{factory_options}"'], port) as pid:
            time.sleep(0.2)
            yield ior.read_text().strip(), pid


def load(broker: Broker, shape: str) -> Figures:
    with broker() as (reference, pid):
        keys = ("delivered_per_s", "broker_cpu_us_per_event", "p50_us", "p99_us")
        return drive([COSLOAD, reference, "--broker-pid", str(pid), *shape.split()], keys)


def run(options: Options) -> None:
    brokers: dict[str, Broker] = {BELLWIRE: bellwire, "omniEvents": omnievents}
    if shutil.which("tao_cosevent"):
        brokers |= {"TAO": partial(tao, "-CECDispatching reactive"), "TAO mt": partial(tao, "-CECDispatching mt")}
    title = "Deliveries a second, at broker CPU in µs for each"
    cell = "{delivered_per_s:,.0f} at {broker_cpu_us_per_event:.1f}"
    ratios = {"Rate": ("delivered_per_s", True), "CPU": ("broker_cpu_us_per_event", False)}
    compare(options, title, brokers, load, THROUGHPUT, cell, ratios)
    ratios = {"Median": ("p50_us", False), "p99": ("p99_us", False)}
    compare(options, "Latency in µs: median / p99", brokers, load, LATENCY, "{p50_us:.0f} / {p99_us:.0f}", ratios)


def memory_of(program: Path) -> Figures:
    with bellwire(program) as (reference, pid):
        time.sleep(0.5)
        figures: Figures = {"Private when idle": private_kib(pid)}
        # At this rate the consumers sit idle, connected, between their first event and the last.
        crowd = ["--consumers", "1000", "--consumer-procs", "10", "--events", "3", "--rate", "1"]
        subprocess.run([COSLOAD, reference, *crowd], check=True, capture_output=True)
        time.sleep(SETTLING_SECONDS)
        figures["Resident with 1,000 consumers, at peak"] = memory_kib(pid, "VmHWM")
        figures["Resident after them"] = memory_kib(pid)
        return figures


def footprint(options: Options) -> None:
    """The size and memory of a build with no protocol but CORBA."""
    features = ["--package", "bellwire", "--no-default-features", "--features", "corba"]
    subprocess.run(["cargo", "build", "--profile", "small", "--offline", "--quiet", *features], check=True)
    program = TARGET / "small/bellwire"
    memory = medians(options, {BELLWIRE: partial(memory_of, program)})[BELLWIRE]
    print_heading("A CORBA-only build, in KiB", ["Program", *memory])
    print_row([f"{figure:,.0f}" for figure in (program.stat().st_size // 1024, *memory.values())])
    builds: dict[str, Broker] = {BELLWIRE: partial(bellwire, program), "The full build": bellwire}
    shapes = {name: shape for name, shape in THROUGHPUT.items() if name in ("1 to 1, struct", "1 to 10, struct")}
    rate = {"Rate": ("delivered_per_s", True)}
    compare(options, "Its deliveries a second", builds, load, shapes, "{delivered_per_s:,.0f}", rate)
