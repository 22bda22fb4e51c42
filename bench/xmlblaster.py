"""SOCKET beside the original, which runs if XMLBLASTER holds its command: `java -cp … org.xmlBlaster.Main`."""

import os
import shlex
import time

from bench.harness import BELLWIRE, PROGRAM, TARGET, Figures, Options, compare, drive, free_port, memory_kib, serving

# The size, the mode, the topics and the XPath subscriptions.
SHAPES = {
    "Oneway, 128 B": "128 oneway 1 0",
    "Oneway, 16 KiB": "16384 oneway 1 0",
    "Acknowledged, 128 B": "128 acked 1 0",
    "Acknowledged, one publish at a time, 128 B": "128 waiting 1 0",
    "Oneway, among 10,000 topics and 1,000 XPaths": "128 oneway 10000 1000",
}
WARM_UP_SECONDS = 6


def measure(command: list[str], shape: str) -> Figures:
    port, is_ours = free_port(), command[0].endswith("bellwire")
    options = ["-plugin/socket/port", str(port), "-plugin/socket/hostname", "127.0.0.1", "-useKeyboard", "false"]
    with serving(command + options, port) as pid:
        driver = [str(TARGET / "bench/xmlblasterload"), str(port), str(pid)]
        if not is_ours:
            # It listens before it takes logins.
            time.sleep(2)
            drive([*driver, str(WARM_UP_SECONDS), *shape.split()[:2], "1", "0"], [])
        figures = drive([*driver, "2", *shape.split()], ["rate", "cpu_us", "reordered"])
        if is_ours and figures["reordered"]:
            raise SystemExit("messages were reordered")
        return figures | {"mib": memory_kib(pid, "VmHWM") / 1024}


def run(options: Options) -> None:
    brokers = {BELLWIRE: [str(PROGRAM), "xmlBlaster"]}
    if original := os.environ.get("XMLBLASTER"):
        brokers["xmlBlaster"] = shlex.split(original)
    cell = "{rate:,.0f}/s, {cpu_us:.2f} µs, {mib:.0f} MiB, {reordered:.0f}% reordered"
    ratios = {"Rate": ("rate", True), "CPU": ("cpu_us", False), "Memory": ("mib", False)}
    compare(options, "xmlBlaster", brokers, measure, SHAPES, cell, ratios)
