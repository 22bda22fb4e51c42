"""What TLS, a watched status page and the cluster link cost."""

import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from bench import nats
from bench.harness import BELLWIRE, PROGRAM, TARGET, Figures, Options, compare, drive, free_port, serving

SHAPES = {
    "1 subscriber, 16 B": "1 12000000 16 1 0",
    "1 subscriber, 128 B": "1 5000000 128 1 0",
    "10 subscribers, 128 B": "10 800000 128 1 0",
    "10,000 subjects by wildcard, 128 B": "1 3000000 128 10000 1",
    "1 subscriber, 1 KiB": "1 800000 1024 1 0",
    "1 subscriber, 16 KiB": "1 60000 16384 1 0",
}
CELL = "{msgs_per_s:,.0f} at {broker_cpu_ns_per_msg:.0f}"
RATIOS = {"Rate": ("msgs_per_s", True), "CPU": ("broker_cpu_ns_per_msg", False)}
SERVE = [str(PROGRAM), "serve"]


def shapes(prefix: str) -> dict[str, str]:
    return {f"{prefix}: {name}": shape for name, shape in SHAPES.items()}


def secure_servers(directory: Path) -> dict[str, nats.Server]:
    key, certificate, settings = (directory / name for name in ("key.pem", "certificate.pem", "s.toml"))
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=bench"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    settings.write_text("tls = { certificate = 'certificate.pem', key = 'key.pem' }")
    ours, theirs = ["--config", str(settings)], ["--tls", "--tlscert", str(certificate), "--tlskey", str(key)]
    return {name: [*server, *(ours if name == BELLWIRE else theirs)] for name, server in nats.servers().items()}


@contextmanager
def watching(port: int) -> Iterator[None]:
    """Asks each second for what an open page asks for, and for the metrics."""
    done = threading.Event()

    def watch() -> None:
        while True:
            for path in ("status", "metrics"):
                urlopen(f"http://127.0.0.1:{port}/{path}").read()
            if done.wait(1):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def load(port: int, pid: int, shape: str, *options: str) -> Figures:
    return drive([TARGET / "bench/natsload", *options, f"127.0.0.1:{port}", *shape.split(), str(pid)], nats.KEYS)


def watched(is_watched: bool, shape: str) -> Figures:
    port, page = free_port(), free_port()
    command = [*SERVE, "--nats", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{page}"]
    with serving(command, page) as pid, watching(page) if is_watched else ExitStack():
        subscribers, messages, *rest = shape.split()
        return load(port, pid, " ".join([subscribers, str(3 * int(messages)), *rest]))


def linked(server: nats.Server, has_brokers: bool, shape: str) -> Figures:
    if not has_brokers:
        return nats.load(server, shape)
    with ExitStack() as stack:
        hub = free_port()
        stack.enter_context(serving([word.format(port=hub) for word in server], hub))
        near, far = free_port(), free_port()
        for port in (near, far):
            command = [*SERVE, "--nats", f"127.0.0.1:{port}", "--join", f"127.0.0.1:{hub}"]
            pid = stack.enter_context(serving(command, port))
        return load(far, pid, shape, "-o", str(near))


def run(options: Options) -> None:
    title = "Deliveries a second, at server CPU in ns for each"
    with tempfile.TemporaryDirectory() as directory:
        secure = partial(nats.measure, "natsload -s 127.0.0.1:{port} {shape} {pid}")
        compare(options, f"{title}, over TLS", secure_servers(Path(directory)), secure, shapes("TLS"), CELL, RATIOS)
    ways = {BELLWIRE: True, "Bellwire, not watched": False}
    compare(options, f"{title}, with a status page and metrics", ways, watched, shapes("Watched"), CELL, RATIOS)
    name, server = next(each for each in nats.servers().items() if each[0] != BELLWIRE)
    title = f"Deliveries a second through two brokers and {name}, and through that alone"
    ways, rate = {BELLWIRE: True, name: False}, {"Rate": RATIOS["Rate"]}
    compare(options, title, ways, partial(linked, server), shapes("Link"), "{msgs_per_s:,.0f}", rate)
