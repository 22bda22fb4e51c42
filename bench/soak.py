"""A broker under load on every wire, while clients are killed, frozen and reconnected."""

import mmap
import random
import signal
import statistics
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from bench import durable
from bench.harness import PROGRAM, Options, print_heading, print_row, private_kib, serving
from bench.wires import CROSSLOAD, NATS_PORT, WAYS_IN, WAYS_OUT, Wire, settings

IDS = 1024
RATE = "150"
PERIODS = 6
SENDERS, RECEIVERS = ([wire for wire in ways if wire.key != "local"] for ways in (WAYS_IN, WAYS_OUT))
# Short enough that frozen clients fill their queues and are cut.
IMPATIENCE = """
    nats.stall_timeout = '3s'
    nats.queue.bytes = '1 MiB'
    corba.channels.out.stall_timeout = '3s'
    corba.gateway.call_timeout = '3s'
"""
Client = subprocess.Popen[bytes]


def out_subject(wire: Wire) -> str:
    return "all.out" if wire.is_free or wire.key == "lwes" else wire.subject("out")


class Crowd:
    """The clients. Each checks that every sender's events come in order and with no gap."""

    def __init__(self, stack: ExitStack, counts: Path) -> None:
        counts.write_bytes(bytes(8 * IDS * IDS))
        with counts.open("r+b") as file:
            self.counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.counted = ["-f", str(counts)]
        # LWES receivers are 1 and 2.
        self.ids = iter(range(3, IDS))
        self.running: list[Client] = []
        self.unlucky: list[Client] = []
        self.faults: Counter[str] = Counter()
        stack.callback(self.kill_all)

        self.receivers = {wire.name: 1 if wire.key == "lwes" else next(self.ids) for wire in RECEIVERS}
        ends = [wire.receiver(out_subject(wire), self.receivers[wire.name]) for wire in RECEIVERS]
        self.healthy = [self.start_healthy(end) for end in ends]
        self.receivers["Durable"] = next(self.ids)
        self.durable = self.start_durable()
        self.senders = {wire: next(self.ids) for wire in SENDERS}
        ends = [wire.sender(wire.subject("in"), number) for wire, number in self.senders.items()]
        self.healthy += [self.start_healthy("-r", RATE, end) for end in ends]

    def start(self, *arguments: str, errors: int | None = None) -> Client:
        self.running.append(subprocess.Popen([CROSSLOAD, *arguments], stdout=subprocess.PIPE, stderr=errors))
        return self.running[-1]

    def start_healthy(self, *arguments: str) -> Client:
        client = self.start(*self.counted, *arguments)
        if not (client.stdout and client.stdout.readline()):
            raise SystemExit(f"{arguments} did not start")
        return client

    def start_durable(self) -> Client:
        return self.start(*self.counted, "-a", f"get:nats:$BW.queue.soak:{self.receivers['Durable']}")

    def kill(self, client: Client) -> None:
        client.kill()
        client.communicate()
        self.running.remove(client)

    def kill_all(self) -> None:
        while self.running:
            self.kill(self.running[-1])

    def upset(self) -> None:
        choice = random.random()
        if choice < 0.05:
            self.faults["durable reconnections"] += 1
            self.kill(self.durable)
            self.durable = self.start_durable()
        elif len(self.unlucky) < 5:
            wire = random.choice(RECEIVERS)
            ends = [wire.receiver(out_subject(wire), 2)]
            if choice < 0.4 and wire in SENDERS and (number := next(self.ids, None)):
                ends = ["-r", RATE, *(["-l"] if choice < 0.15 else []), wire.sender(wire.subject("in"), number)]
            self.unlucky.append(self.start("-j", *ends, errors=subprocess.DEVNULL))
        elif choice < 0.45:
            self.faults["kills"] += 1
            self.kill(self.unlucky.pop(random.randrange(len(self.unlucky))))
        else:
            self.faults["freezes" if choice < 0.8 else "thaws"] += 1
            random.choice(self.unlucky).send_signal(signal.SIGSTOP if choice < 0.8 else signal.SIGCONT)
        if failed := [client.args for client in [*self.healthy, self.durable] if client.poll() is not None]:
            raise SystemExit(f"a healthy client failed: {failed}")

    def finish(self) -> int:
        """Waits until every receiver has all that the healthy senders sent, and the same of the others'."""
        for client in self.unlucky:
            self.kill(client)
        for client in self.healthy:
            client.terminate()
        for _ in range(60):
            time.sleep(1)
            rows = [self.counts[number * IDS :][:IDS].tolist() for number in self.receivers.values()]
            has_all = all(rows[0][number] == self.counts[number * IDS + number] for number in self.senders.values())
            if has_all and all(row == rows[0] for row in rows):
                return sum(rows[0])
        raise SystemExit(f"events were lost: {dict(zip(self.receivers, map(sum, rows), strict=True))}")


def run(options: Options) -> None:
    routes = [(one.subject("in"), target) for one in SENDERS for target in sorted(set(map(out_subject, RECEIVERS)))]
    with durable.scratch() as directory, ExitStack() as stack:
        file = directory / "bellwire.toml"
        file.write_text(settings(directory / "data", routes, "all.out", 2, is_durable=True) + IMPATIENCE)
        pid = stack.enter_context(serving([PROGRAM, "serve", "--config", file], NATS_PORT))
        durable.ask(NATS_PORT, "$BW.durable.open.soak", {"subscriptions": ["all.out"]})
        crowd = Crowd(stack, directory / "counts")
        print_heading("The broker's own memory in MiB, and its open files", ["To minute", "Median", "Most", "Files"])
        medians = []
        for period in range(1, PERIODS + 1):
            end, memory = time.monotonic() + options.minutes * 60 / PERIODS, []
            while time.monotonic() < end:
                crowd.upset()
                memory.append(private_kib(pid) / 1024)
                time.sleep(0.5)
            medians.append(statistics.median(memory))
            figures = (options.minutes * period / PERIODS, medians[-1], max(memory))
            print_row([*(f"{figure:.1f}" for figure in figures), str(len(list(Path(f"/proc/{pid}/fd").iterdir())))])
        faults = ", ".join(f"{count} {name}" for name, count in sorted(crowd.faults.items()))
        print(f"\nEach of {len(crowd.receivers)} receivers got all {crowd.finish():,} events, through {faults}.")
        print("Dropped for the others:", durable.ask(NATS_PORT, "$BW.status", {})["dropped_by_reason"])
        if medians[-1] > 1.25 * max(medians[: PERIODS // 2]):
            raise SystemExit("memory grew")
