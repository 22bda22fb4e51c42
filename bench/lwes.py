"""The LWES codec, C library and programs. The original is a peer if it is on the PATH, as PREFIX/bin."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.harness import BELLWIRE, PROGRAM, TARGET, Figures, Options, compare, drive, free_port

LWESLOAD = TARGET / "bench/lwesload"
SIZES = {"79 B": "small", "600 B": "large"}
# The size, how many events, and how many a second.
TRAFFIC = {
    f"{name} at {rate:,}/s": f"{size} {rate * 2} {rate}" for name, size in SIZES.items() for rate in (5000, 40_000)
}


@dataclass(frozen=True)
class Install:
    """Where an implementation's programs and liblwes.so.1 are."""

    prefix: Path
    through_rust: bool = False

    def tool(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def lwesload(self) -> list[str | Path]:
        return ["env", f"LD_LIBRARY_PATH={self.prefix / 'lib'}", LWESLOAD]


OURS = Install(TARGET / "bench/lwes")


def calls(install: Install, size: str) -> Figures:
    # Something must have the port, or each datagram would be answered with an error.
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        rust = ["cargo", "bench", "--offline", "--quiet", "--bench", "lwes_codec", "--"]
        driver = rust if install.through_rust else [*install.lwesload(), "time"]
        return drive([*driver, size, str(sink.getsockname()[1])], ("encode", "decode", "emit"))


def cpu_ns_each(command: Sequence[str | Path], traffic: str) -> tuple[float, str]:
    """The CPU that a listening program takes for each event, and what it printed."""
    size, count, rate = traffic.split()
    port = str(free_port())
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([*command, "-m", "127.0.0.1", "-p", port], stdout=output, stderr=subprocess.DEVNULL)
        time.sleep(0.2)
        subprocess.run([*OURS.lwesload(), "send", size, port, count, rate], check=True)
        time.sleep(1.2)
        process.terminate()
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        return (usage.ru_utime + usage.ru_stime) * 1e9 / int(count), output.read()


def listener(install: Install, traffic: str) -> Figures:
    cpu, printed = cpu_ns_each([install.tool("lwes-event-counting-listener"), "-q", "-c"], traffic)
    heard = sum(int(line.split()[-1]) for line in printed.splitlines())
    return {"cpu": cpu, "lost": int(traffic.split()[1]) - heard}


def journaller(install: Install, traffic: str) -> Figures:
    with tempfile.TemporaryDirectory() as directory:
        flags = ["--nodaemonize", "-t", "serial", f"{directory}/all.gz"]
        cpu, _ = cpu_ns_each([install.tool("lwes-journaller"), *flags], traffic)
        [journal] = Path(directory).iterdir()
        stats = subprocess.run([install.tool("lwes-journal-stats"), journal], check=True, capture_output=True).stdout
        recorded = int(stats.splitlines()[-1].split()[1])
        return {"cpu": cpu, "bytes": journal.stat().st_size / recorded, "lost": int(traffic.split()[1]) - recorded}


def statistics(install: Install, journal: str) -> Figures:
    start = time.perf_counter()
    subprocess.run([install.tool("lwes-journal-stats"), journal], check=True, capture_output=True)
    return {"ms": (time.perf_counter() - start) * 1000}


def run(options: Options) -> None:
    subprocess.run([PROGRAM, "aliases", OURS.prefix / "bin"], check=True)
    original = shutil.which("lwes-journaller")
    peers = {"LWES 1.1.2": Install(Path(original).parent.parent)} if original else {}
    both = {BELLWIRE: OURS, **peers}

    cell, title = "{encode:,.0f} / {decode:,.0f} / {emit:,.0f}", "ns to build and encode / decode / build and emit"
    ratios = {name.title(): (name, False) for name in ("encode", "decode", "emit")}
    compare(options, f"C API: {title}", both, calls, SIZES, cell, ratios)
    compare(options, f"Rust: {title}", {**both, BELLWIRE: Install(OURS.prefix, True)}, calls, SIZES, cell, ratios)
    ratios = {"CPU": ("cpu", False)}
    title = "Counting listener: CPU in ns for each event"
    compare(options, title, both, listener, TRAFFIC, "{cpu:,.0f}, lost {lost:,.0f}", ratios)
    title, ratios = "Journaller: CPU in ns and bytes for each event", {**ratios, "Size": ("bytes", False)}
    compare(options, title, both, journaller, TRAFFIC, "{cpu:,.0f} and {bytes:.1f}, lost {lost:,.0f}", ratios)

    with tempfile.TemporaryDirectory() as directory:
        journals = {}
        for name, size in SIZES.items():
            flags = ["--nodaemonize", f"{directory}/{size}.gz"]
            cpu_ns_each([OURS.tool("lwes-journaller"), *flags], f"{size} 500000 250000")
            journals[name] = str(next(Path(directory).glob(f"{size}.*")))
        title = "Statistics of a journal of 500,000 events, in ms"
        compare(options, title, both, statistics, journals, "{ms:.0f}", {"Speed": ("ms", False)})
