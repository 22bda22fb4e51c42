"""Durable subscribers beside JetStream, a large backlog, and the event gateway."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import nats
from bench.harness import BELLWIRE, PROGRAM, TARGET, Figures, Options, compare, drive, free_port, memory_kib, serving

# Publishers, each one's window, seconds, the most messages, and their size.
PUBLISH = {
    "1 waiting, 256 B": "1 1 2 9000000 256",
    "16 waiting, 256 B": "16 1 2 9000000 256",
    "1 pipelined, 256 B": "1 1000 2 9000000 256",
    "16 pipelined, 256 B": "16 250 2 9000000 256",
    "4 pipelined, 16 KiB": "4 32 2 100000 16384",
}
RECEIVE = {"A backlog, 256 B": "500000 256", "A backlog, 16 KiB": "20000 16384"}
# Events, and the fields of each.
GATEWAY = {"3 fields": "1000000 3", "30 fields": "150000 30"}
BACKLOG = {"10 million events of 256 B": "10000000"}


@dataclass(frozen=True)
class Server:
    program: str
    # JetStream's setting, or None for Bellwire.
    sync_interval: str | None = None


def servers() -> dict[str, Server]:
    """Releases before 2.10 cannot be told to sync."""
    found = {BELLWIRE: Server(str(PROGRAM))}
    for name, command in nats.servers().items():
        if name != BELLWIRE and tuple(map(int, name.split()[1].split(".")[:2])) >= (2, 10):
            found |= {f"{name}, synced": Server(command[0], "always"), f"{name}, unsynced": Server(command[0], '"2m"')}
    return found


def ask(port: int, subject: str, body: object) -> dict[str, object]:
    text = json.dumps(body)
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile() as lines:
        connection.sendall(f"SUB me 1\r\nPUB {subject} me {len(text)}\r\n{text}\r\n".encode())
        answer = next(line for line in lines if line.startswith("{"))
    if "error" in json.loads(answer):
        raise SystemExit(answer)
    return dict(json.loads(answer))


@contextmanager
def running(server: Server, directory: Path, corba: int = 0, flags: Sequence[str] = ()) -> Iterator[tuple[int, int]]:
    """Gives the port and the process id."""
    port = free_port()
    command = [server.program, "serve", "--nats", f"127.0.0.1:{port}", "--corba", f"127.0.0.1:{corba}"]
    command += ["--data-dir", str(directory), *flags]
    if server.sync_interval:
        settings = directory / "nats.conf"
        settings.write_text(f'jetstream {{ store_dir: "{directory}", sync_interval: {server.sync_interval} }}')
        command = [server.program, "-a", "127.0.0.1", "-p", str(port), "-c", str(settings)]
    with serving(command, port) as pid:
        yield port, pid


@contextmanager
def scratch() -> Iterator[Path]:
    """On the checkout's disk, since /tmp may be memory."""
    with TemporaryDirectory(dir=TARGET / "bench") as directory:
        yield Path(directory)
    os.sync()


def fill(server: Server, port: int, pid: int, shape: str) -> Figures:
    if server.sync_interval:
        ask(port, "$JS.API.STREAM.CREATE.load", {"name": "load", "subjects": ["load"], "storage": "file"})
    else:
        ask(port, "$BW.durable.open.load", {"subscriptions": ["load"]})
    return load(port, pid, f"publish {'reply' if server.sync_interval else 'pong'} {shape}")


def load(port: int, pid: int, words: str) -> Figures:
    return drive([TARGET / "bench/durableload", str(port), str(pid), *words.split()], ("per_s", "cpu_us"))


def publish(server: Server, shape: str) -> Figures:
    with scratch() as directory, running(server, directory) as (port, pid):
        return fill(server, port, pid, shape)


def receive(server: Server, shape: str) -> Figures:
    count, size = shape.split()
    with scratch() as directory, running(server, directory) as (port, pid):
        fill(server, port, pid, f"1 100 600 {count} {size}")
        if server.sync_interval:
            consumer = {
                "durable_name": "c",
                "deliver_subject": "out",
                "ack_policy": "explicit",
                "max_ack_pending": 1024,
            }
            ask(port, "$JS.API.CONSUMER.DURABLE.CREATE.load.c", {"stream_name": "load", "config": consumer})
        return load(port, pid, f"receive {'out' if server.sync_interval else '$BW.queue.load'} {count}")


def stop(pid: int, how: signal.Signals, directory: Path) -> None:
    os.kill(pid, how)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    # So that the next start reads from the disk, and not from the kernel's memory.
    for file in directory.iterdir():
        with file.open() as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def backlog(server: Server, count: str) -> Figures:
    figures: Figures = {"peak_mib": 0}
    with scratch() as directory:
        for step in "first", "stopped", "killed":
            start = time.monotonic()
            with running(server, directory) as (port, pid):
                figures[step] = time.monotonic() - start
                if step == "killed":
                    load(port, pid, f"receive $BW.queue.load {count}")
                else:
                    fill(server, port, pid, f"4 1000 600 {count if step == 'first' else 100000} 256")
                figures["peak_mib"] = max(figures["peak_mib"], memory_kib(pid, "VmHWM") / 1024)
                stop(pid, signal.SIGTERM if step == "first" else signal.SIGKILL, directory)
    return figures


def gateway(server: Server, shape: str) -> Figures:
    (count, fields), corba = map(int, shape.split()), free_port()
    body = json.dumps({f"field{index}": [index, "some text", 0.5][index % 3] for index in range(fields)})
    command = [TARGET / "bench/gatewayload", f"corbaloc::127.0.0.1:{corba}/EventGateway", str(count)]
    command += ["-ORBendPoint", "giop:tcp:127.0.0.1:0"]
    with (
        scratch() as directory,
        running(server, directory, corba) as (port, _),
        subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as callback,
        socket.create_connection(("127.0.0.1", port)) as publisher,
    ):
        assert callback.stdout and callback.stdout.readline()
        publisher.sendall(b'CONNECT {"verbose":false}\r\n' + f"PUB load {len(body)}\r\n{body}\r\n".encode() * count)
        return dict(json.loads(callback.stdout.readline()))


def run(options: Options) -> None:
    everyone, cell = servers(), "{per_s:,.0f} at {cpu_us:.2f}"
    alone = {BELLWIRE: everyone[BELLWIRE]}
    title = "a second, at server CPU in µs for each; the ratio is to the faster peer"
    compare(options, f"Acknowledged publishes {title}", everyone, publish, PUBLISH, cell, {"Rate": ("per_s", True)})
    unsynced = {name: server for name, server in everyone.items() if server.sync_interval != "always"}
    compare(options, f"Acknowledged deliveries {title}", unsynced, receive, RECEIVE, cell, {"Rate": ("per_s", True)})
    title = "Peak MiB while filling and emptying; seconds to start after a stop, and after a kill"
    compare(options, title, alone, backlog, BACKLOG, "{peak_mib:.0f}; {stopped:.2f}, {killed:.2f}", {})
    title = "JSON events a second from NATS, through the disk, to an omniORB gateway callback"
    compare(options, title, alone, gateway, GATEWAY, "{per_s:,.0f}", {})
