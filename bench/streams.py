"""Streams beside JetStream, and how the store's costs grow."""

import json
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.durable import Server, ask, load, running, scratch, servers, stop
from bench.harness import BELLWIRE, TARGET, Figures, Options, compare, drive, free_port, memory_kib

# Publishers, each one's window, seconds, the most messages, their size, and their subjects.
PUBLISH = {
    "1 waiting, 256 B": "1 1 2 9000000 256 1",
    "1 pipelined, 256 B": "1 1000 2 9000000 256 1",
    "4 pipelined, 256 B, 100,000 subjects": "4 1000 2 9000000 256 100000",
    "4 pipelined, 16 KiB": "4 32 2 100000 16384 1",
}
# Events, their size, and their subjects.
REPLAY = {
    "256 B": "500000 256 1",
    "256 B, 100,000 subjects": "500000 256 100000",
    "16 KiB": "20000 16384 1",
}
LARGE = {"10 million events of 100 B on 1 million subjects": "10000000 1000000"}
BODY_BYTES = 100
# About what a client sends to open a consumer and to acknowledge once.
REQUEST_BYTES = 100


@contextmanager
def with_stream(server: Server, directory: Path) -> Iterator[tuple[int, int]]:
    settings = directory / "bellwire.toml"
    settings.write_text('[streams.load]\nsubjects = ["load.*"]\n')
    with running(server, directory, flags=["--config", str(settings)]) as (port, pid):
        if server.sync_interval:
            ask(port, "$JS.API.STREAM.CREATE.load", {"name": "load", "subjects": ["load.*"], "storage": "file"})
        yield port, pid


def publish(server: Server, shape: str) -> Figures:
    with scratch() as directory, with_stream(server, directory) as (port, pid):
        return load(port, pid, f"publish reply {shape}")


def replay(server: Server, shape: str) -> Figures:
    count = shape.split()[0]
    with scratch() as directory, with_stream(server, directory) as (port, pid):
        load(port, pid, f"publish reply 1 100 600 {shape}")
        if not server.sync_interval:
            return load(port, pid, f"read $BW.replay.1.load.* {count}")
        # Without acknowledgements it outruns the driver, and is cut off as a slow consumer.
        consumer = {"durable_name": "c", "deliver_subject": "out", "ack_policy": "all", "max_ack_pending": 1024}
        ask(port, "$JS.API.CONSUMER.DURABLE.CREATE.load.c", {"stream_name": "load", "config": consumer})
        return load(port, pid, f"receive out {count}")


def transferred(pid: int, counter: str) -> int:
    """The bytes of `read` or `write` calls, which sockets do not go through."""
    return int(dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())[counter])


def cpu_seconds(pid: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def large(server: Server, shape: str) -> Figures:
    count, subjects = map(int, shape.split())
    figures: Figures = {}
    with scratch() as directory:
        with with_stream(server, directory) as (port, pid):
            load(port, pid, f"publish pong 4 1000 600 {count} {BODY_BYTES} {subjects}")
            figures["filling_mib"] = memory_kib(pid, "VmHWM") / 1024
            figures["written"] = transferred(pid, "wchar") / (count * BODY_BYTES)
            stop(pid, signal.SIGKILL, directory)
        for step in "killed", "stopped":
            start = time.monotonic()
            with with_stream(server, directory) as (port, pid):
                figures[step] = time.monotonic() - start
                figures["start_mib"] = max(figures.get("start_mib", 0), memory_kib(pid, "VmHWM") / 1024)
                # These hundred subjects have one event in 10,000.
                before = transferred(pid, "rchar")
                for number in range(0, subjects, subjects // 100):
                    load(port, pid, f"read $BW.replay.1.load.{number:07} {count // subjects}")
                stored = sum(file.stat().st_size for file in directory.iterdir())
                figures["read_percent"] = (transferred(pid, "rchar") - before) * 100 / stored
                load(port, pid, f"publish pong 1 1 1 1 {BODY_BYTES} 1")
                stop(pid, signal.SIGTERM, directory)
    return figures


def open_consumers(port: int, patterns: list[str]) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile() as lines:
        connection.sendall(b'CONNECT {"verbose":false}\r\n')
        for number, pattern in enumerate(patterns):
            body = json.dumps({"subscriptions": [pattern]})
            connection.sendall(f"PUB $BW.durable.open.c{number} {len(body)}\r\n{body}\r\n".encode())
        connection.sendall(b"PING\r\n")
        next(line for line in lines if line.startswith("PONG"))


def receive_all(port: int, consumers: int, each: int) -> None:
    """The consumers take turns on one connection, and acknowledge all their events at once."""
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as lines:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(b'CONNECT {"verbose":false}\r\n')
        messages = (line for line in lines if line.startswith(b"MSG"))
        for number in range(consumers):
            connection.sendall(f"SUB $BW.queue.c{number} {number}\r\n".encode())
            last = [next(messages) for _ in range(each)][-1]
            connection.sendall(b"PUB %s 4\r\n+ALL\r\nUNSUB %d\r\n" % (last.split()[3], number))


def one_subject(port: int, pid: int, consumers: int) -> int:
    """The consumers' own definitions and acknowledgements count as published, since they outweigh the events."""
    open_consumers(port, ["load"] * consumers)
    load(port, pid, f"publish pong 1 1 600 400 {BODY_BYTES}")
    receive_all(port, consumers, 400)
    return 400 * BODY_BYTES + consumers * REQUEST_BYTES


def own_subjects(port: int, pid: int, consumers: int, each: int) -> int:
    open_consumers(port, [f"load.{number:07}" for number in range(consumers)])
    load(port, pid, f"publish pong 1 1000 600 {consumers * each} {BODY_BYTES} {consumers}")
    receive_all(port, consumers, each)
    return consumers * each * BODY_BYTES


def stream_of(port: int, pid: int, count: int, subjects: int) -> int:
    load(port, pid, f"publish pong 1 1000 600 {count} {BODY_BYTES} {subjects}")
    load(port, pid, f"read $BW.replay.1.load.* {count}")
    return count * BODY_BYTES


# What is done with so many things, which returns the bytes published; how many; and whether it needs a stream.
GROWTH: dict[str, tuple[Callable[[int, int, int], int], int, bool]] = {
    "1,000 consumers of one subject": (one_subject, 1000, False),
    "1,000 consumers that divide 500,000 events by subject": (
        lambda port, pid, count: own_subjects(port, pid, count, 500_000 // count),
        1000,
        False,
    ),
    "1,000 consumers and subjects, with 100 events for each": (partial(own_subjects, each=100), 1000, False),
    "100,000 subjects of 3 events": (lambda port, pid, count: stream_of(port, pid, 3 * count, count), 100_000, True),
    "500,000 events": (lambda port, pid, count: stream_of(port, pid, count, 1), 500_000, True),
}


def grow(server: Server, name: str) -> Figures:
    work, count, has_stream = GROWTH[name]
    costs = []
    for times in 1, 10:
        with scratch() as directory, (with_stream if has_stream else running)(server, directory) as (port, pid):
            published = work(port, pid, count * times)
            costs.append((cpu_seconds(pid), transferred(pid, "wchar") / published))
    return {"cpu_s": costs[0][0], "growth": costs[1][0] / costs[0][0], "written": costs[1][1]}


def topics(server: Server, count: str) -> Figures:
    """Makes persistent xmlBlaster topics, and then has a durable subscriber keep up with other traffic."""
    costs = []
    for times in 1, 10:
        xmlblaster = free_port()
        flags = ["--xmlblaster", f"127.0.0.1:{xmlblaster}"]
        with scratch() as directory, running(server, directory, flags=flags) as (port, pid):
            made = ["0.01", "16", "waiting", str(int(count) * times), "0", "persistent"]
            drive([TARGET / "bench/xmlblasterload", str(xmlblaster), str(pid), *made], [])
            cpu, before = cpu_seconds(pid), transferred(pid, "wchar")
            open_consumers(port, ["load"])
            for _ in range(40):
                load(port, pid, "publish pong 1 1000 600 1000 1000")
                load(port, pid, "receive $BW.queue.c0 1000")
                time.sleep(0.1)
            costs.append((cpu, (transferred(pid, "wchar") - before) / 40e6))
    return {"cpu_s": costs[0][0], "growth": costs[1][0] / costs[0][0], "written": costs[1][1]}


def run(options: Options) -> None:
    everyone, cell, rate = servers(), "{per_s:,.0f} at {cpu_us:.2f}", {"Rate": ("per_s", True)}
    alone = {BELLWIRE: everyone[BELLWIRE]}
    title = "a second, at server CPU in µs for each; the ratio is to the faster peer"
    compare(options, f"Publishes with their numbers returned {title}", everyone, publish, PUBLISH, cell, rate)
    unsynced = {name: server for name, server in everyone.items() if server.sync_interval != "always"}
    compare(options, f"Replayed events {title}", unsynced, replay, REPLAY, cell, rate)
    cell = "{cpu_s:.2f} s; {growth:.1f}x; {written:.2f}x"
    title = "CPU; that for ten times as many; bytes then written for each byte of the bodies"
    compare(options, title, alone, grow, {name: name for name in GROWTH}, cell, {})
    compare(options, title, alone, topics, {"10,000 persistent xmlBlaster topics": "10000"}, cell, {})
    title = "Seconds to start after a stop and a kill, and MiB; peak MiB while filling; written; read for 1 in 10,000"
    cell = "{stopped:.2f}, {killed:.2f}, {start_mib:.0f}; {filling_mib:.0f}; {written:.2f}x; {read_percent:.1f}%"
    compare(options, title, alone, large, LARGE, cell, {})
