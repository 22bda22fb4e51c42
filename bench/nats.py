"""The NATS listener, and the interfaces that an embedder calls."""

import json
import os
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.harness import (
    BELLWIRE,
    PROGRAM,
    TARGET,
    Figures,
    Options,
    compare,
    drive,
    free_port,
    medians,
    print_heading,
    print_row,
    serving,
)

# Subscribers, messages, payload bytes, subjects, and 1 if they are subscribed to by a wildcard.
LOAD = {
    "1 subscriber, 16 B": "1 12000000 16 1 0",
    "1 subscriber, 128 B": "1 8000000 128 1 0",
    "1 subscriber, 256 B": "1 5000000 256 1 0",
    "10 subscribers, 128 B": "10 1000000 128 1 0",
    "100 subscribers, 16 B": "100 250000 16 1 0",
    "100 subscribers, 256 B": "100 80000 256 1 0",
    "10,000 subjects by wildcard, 128 B": "1 2000000 128 10000 1",
    "100,000 subjects one by one, 128 B": "1 1500000 128 100000 0",
    "100 subscribers to 1,000 subjects, 64 B": "100 80000 64 1000 0",
    "1 subscriber, 1 KiB": "1 2000000 1024 1 0",
    "1 subscriber, 16 KiB": "1 150000 16384 1 0",
}
MIXED = {
    "100 publishers": "fan-in 100 3000000",
    "A queue group of 10": "group 10 3000000",
    "Subscription churn": "churn 4 600000",
    "10,000 connections": "crowd 10000 300000",
}
KEYS = ("msgs_per_s", "broker_cpu_ns_per_msg", "broker_peak_rss_mib", "rtt_p50_us", "rtt_p99_us")

# A command, in which {port} is filled in.
Server = Sequence[str]


def servers() -> dict[str, Server]:
    """Every nats-server on the PATH is a peer, so that releases can be compared."""
    found: dict[str, Server] = {BELLWIRE: [str(PROGRAM), "serve", "--nats", "127.0.0.1:{port}"]}
    for program in (Path(directory, "nats-server") for directory in [*os.get_exec_path(), "/usr/sbin"]):
        if program.is_file():
            version = subprocess.run([program, "-v"], check=True, capture_output=True, text=True).stdout
            found.setdefault(version.strip().replace(": v", " "), [str(program), "-a", "127.0.0.1", "-p", "{port}"])
    return found


def measure(driver: str, server: Server, shape: str) -> Figures:
    port = free_port()
    with serving([word.format(port=port) for word in server], port) as pid:
        program, *arguments = driver.format(port=port, pid=pid, shape=shape).split()
        return drive([TARGET / "bench" / program, *arguments], KEYS)


load = partial(measure, "natsload 127.0.0.1:{port} {shape} {pid}")
mix = partial(measure, "natsmix {port} {pid} {shape}")
ping = partial(measure, "natsload -p 127.0.0.1:{port} {shape} {pid}")


def run(options: Options) -> None:
    title = "Deliveries a second, at server CPU in ns for each, in peak MiB"
    cell = "{msgs_per_s:,.0f} at {broker_cpu_ns_per_msg:.0f} in {broker_peak_rss_mib:.0f}"
    ratios = {"Rate": (KEYS[0], True), "CPU": (KEYS[1], False), "Memory": (KEYS[2], False)}
    compare(options, title, servers(), load, LOAD, cell, ratios)
    compare(options, f"{title}; 128 B", servers(), mix, MIXED, cell, ratios)
    title, cell = "Round trip over two crossings in µs: median / p99", "{rtt_p50_us:.0f} / {rtt_p99_us:.0f}"
    ratios = {"Median": (KEYS[3], False), "p99": (KEYS[4], False)}
    compare(options, title, servers(), ping, {"Ping, 16 B": "10000 16"}, cell, ratios)


def in_process() -> Figures:
    command = ["cargo", "bench", "--offline", "--quiet", "--bench", "in_process"]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def embedded(options: Options) -> None:
    """Beside what the faster nats-server delivers over loopback."""
    peers = {name: partial(load, server, "1 6000000 16 1 0") for name, server in servers().items() if name != BELLWIRE}
    figures = medians(options, {BELLWIRE: in_process, **peers})
    best = max(figures[name]["msgs_per_s"] for name in peers if name in figures)
    print_heading(
        f"Events of 16 B a second in process, and the ratio to nats-server's {best:,.0f}", ["Way", "Rate", "Ratio"]
    )
    for way, rate in figures[BELLWIRE].items():
        print_row([way, f"{rate:,.0f}", f"{rate / best:.2f}x"])
