"""The C API with typed fields, beside the official NATS C client with raw bytes on nats-server."""

from bench import nats
from bench.harness import Figures, Options, compare

# Events, and the bytes of each one's string.
SHAPES = {"Four fields, 76 B": "3000000 16", "Four fields, 1 KiB": "700000 964"}


def measure(server: nats.Server, shape: str) -> Figures:
    client = "aw" if str(server[0]).endswith("bellwire") else "nats"
    return nats.measure(f"awload {client} {{port}} {{shape}}", server, shape)


def run(options: Options) -> None:
    compare(
        options,
        "From publish to callback in C",
        nats.servers(),
        measure,
        SHAPES,
        "{msgs_per_s:,.0f}",
        {"Rate": ("msgs_per_s", True)},
    )
