"""What the whole program costs with every listener up and nothing to do."""

import subprocess
import time
from pathlib import Path

from bench.harness import BELLWIRE, TARGET, Figures, Options, medians, memory_kib, print_heading, print_row

PROGRAM = TARGET / "release/bellwire"


def times_run(pid: int) -> int:
    """How often any of its threads has been given a core."""
    return sum(int((task / "schedstat").read_text().split()[2]) for task in Path(f"/proc/{pid}/task").iterdir())


def measure() -> Figures:
    start = time.monotonic()
    with subprocess.Popen([PROGRAM, "serve"], stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr or [] if "ready" in line)
            figures = {"Program, MiB": PROGRAM.stat().st_size / 2**20, "Start, ms": (time.monotonic() - start) * 1000}
            time.sleep(1)
            before = times_run(process.pid)
            time.sleep(3)
            memory = {"Resident, MiB": "VmRSS", "Of that, private": "RssAnon", "While starting": "VmHWM"}
            figures |= {name: memory_kib(process.pid, field) / 1024 for name, field in memory.items()}
            return figures | {"Wake-ups in 3 s": times_run(process.pid) - before}
        finally:
            process.kill()


def run(options: Options) -> None:
    figures = medians(options, {BELLWIRE: measure})[BELLWIRE]
    print_heading("Idle, with every listener up", list(figures))
    print_row([f"{figure:.1f}" for figure in figures.values()])
