"""What every suite needs: starting a broker, taking turns, and printing a table."""

import json
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

TARGET = Path(__file__).resolve().parent.parent / "target"
PROGRAM = TARGET / "release/bellwire"
BELLWIRE = "Bellwire"
# The program gives back freed memory three seconds after a backlog.
SETTLING_SECONDS = 4

Figures = dict[str, float]
Broker = TypeVar("Broker")
# What is started wherever a suite names PROGRAM.
_program = ContextVar("program", default=PROGRAM)


@dataclass(frozen=True)
class Options:
    rounds: int
    shapes: re.Pattern[str]
    brokers: re.Pattern[str]
    minutes: float
    baseline: Path | None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[str | Path], port: int) -> Iterator[int]:
    """Runs a broker until the block ends, and gives its process id once it listens on `port`."""
    command = [_program.get() if word in (PROGRAM, str(PROGRAM)) else word for word in command]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 10
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not start")
                time.sleep(0.02)
            yield process.pid
        finally:
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def memory_kib(pid: int, field: str = "VmRSS") -> int:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0])


def private_kib(pid: int) -> int:
    """What the process has written to. The rest of what is resident is pages of files, which the kernel can share."""
    return memory_kib(pid, "RssAnon")


def medians(options: Options, runs: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
    """Median figures. Brokers take turns, so that drift affects them alike, and a peer that fails is left out."""
    rounds: dict[str, list[Figures]] = {name: [] for name in runs}
    for _ in range(options.rounds):
        for name in list(rounds):
            try:
                rounds[name].append(runs[name]())
            except SystemExit as failure:
                if name == BELLWIRE:
                    raise
                print(f"{name}: {failure}", file=sys.stderr)
                del rounds[name]
    return {
        name: {key: statistics.median(one[key] for one in each) for key in each[0]} for name, each in rounds.items()
    }


def ratio(figures: Mapping[str, Figures], key: str, *, higher_is_better: bool) -> str:
    """How many times better Bellwire is than whichever peer is best at this one figure."""
    peers = [each[key] for name, each in figures.items() if name != BELLWIRE]
    ours = figures[BELLWIRE][key]
    if not peers or not ours:
        return "-"
    return f"{ours / max(peers) if higher_is_better else min(peers) / ours:.2f}x"


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|" + "---|" * len(columns))


def _with_program(program: Path, run: Callable[[str], Figures], shape: str) -> Figures:
    context = copy_context()
    context.run(_program.set, program)
    return context.run(run, shape)


def compare(
    options: Options,
    title: str,
    brokers: Mapping[str, Broker],
    measure: Callable[[Broker, str], Figures],
    shapes: Mapping[str, str],
    cell: str,
    ratios: Mapping[str, tuple[str, bool]],
) -> None:
    """Prints a row for each shape: each broker's `cell`, then `ratios` of figures that are better high or low."""
    chosen: dict[str, Callable[[str], Figures]] = {
        name: partial(measure, broker)
        for name, broker in brokers.items()
        if name == BELLWIRE or options.brokers.search(name)
    }
    if options.baseline:
        chosen = {BELLWIRE: chosen[BELLWIRE], "Baseline": partial(_with_program, options.baseline, chosen[BELLWIRE])}
    wanted = {name: shape for name, shape in shapes.items() if options.shapes.search(name)}
    if wanted:
        print_heading(title, ["Shape", *chosen, *ratios])
    for name, shape in wanted.items():
        figures = medians(options, {each: partial(run, shape) for each, run in chosen.items()})
        gains = [ratio(figures, key, higher_is_better=higher) for key, higher in ratios.values()]
        print_row([name, *(cell.format(**figures[each]) if each in figures else "fails" for each in chosen), *gains])


def drive(command: Sequence[str | Path], keys: Sequence[str]) -> Figures:
    """Runs a load driver, which fails if anything was lost, reordered or damaged."""
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    result = json.loads(done.stdout)
    return {key: result[key] for key in keys if key in result}
