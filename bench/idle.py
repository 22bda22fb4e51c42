"""What the whole program costs with every listener up: when it has nothing to do, and after traffic."""

import subprocess
import time
from pathlib import Path

from bench.corba import COSLOAD
from bench.harness import (
    BELLWIRE,
    PROGRAM,
    SETTLING_SECONDS,
    TARGET,
    Figures,
    Options,
    drive,
    medians,
    memory_kib,
    print_heading,
    print_row,
    private_kib,
)


def times_run(pid: int) -> int:
    """How often any of its threads has been given a core."""
    return sum(int((task / "schedstat").read_text().split()[2]) for task in Path(f"/proc/{pid}/task").iterdir())


def send_traffic(pid: int) -> None:
    """A million NATS messages to ten subscribers, and then 10,000 CosEvent pushes to ten consumers."""
    drive([TARGET / "bench/natsload", "127.0.0.1:4222", "10", "1000000", "128", "1", "0", str(pid)], [])
    drive([COSLOAD, "corbaloc::127.0.0.1:2809/EventService", "--consumers", "10", "--events", "10000"], [])


def measure() -> Figures:
    start = time.monotonic()
    with subprocess.Popen([PROGRAM, "serve"], stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr or [] if "ready" in line)
            figures = {"Program, MiB": PROGRAM.stat().st_size / 2**20, "Start, ms": (time.monotonic() - start) * 1000}
            time.sleep(1)
            before = times_run(process.pid)
            time.sleep(3)
            figures["Wake-ups in 3 s"] = times_run(process.pid) - before
            figures["Private when idle, MiB"] = private_kib(process.pid) / 1024
            send_traffic(process.pid)
            time.sleep(SETTLING_SECONDS)
            figures["Resident after traffic, MiB"] = memory_kib(process.pid) / 1024
            figures["Of that, private"] = private_kib(process.pid) / 1024
            return figures
        finally:
            process.kill()


def run(options: Options) -> None:
    figures = medians(options, {BELLWIRE: measure})[BELLWIRE]
    print_heading("With every listener up", list(figures))
    print_row([f"{figure:.1f}" for figure in figures.values()])
