"""The wires that crossload has ends on, and a broker's settings for them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.harness import TARGET

CROSSLOAD = TARGET / "bench/crossload"
NATS_PORT = 4222
HTTP_PORT = 8222
EMITTED_PORTS = range(9201, 9211)


@dataclass(frozen=True)
class Wire:
    name: str
    key: str
    # What its names become subjects under. With none, it takes any subject.
    prefix: str
    # How many events may be on their way. UDP must not overrun, and a slow wire must not take long to drain.
    window: int

    @property
    def is_free(self) -> bool:
        return not self.prefix

    def subject(self, name: str) -> str:
        return (self.prefix or f"{self.key}.") + name

    def sender(self, subject: str, number: int) -> str:
        return f"send:{self.key}:{subject.removeprefix(self.prefix)}:{number}"

    def receiver(self, subject: str, number: int) -> str:
        """LWES receivers are numbered from 1."""
        name = EMITTED_PORTS[number - 1] if self.key == "lwes" else subject.removeprefix(self.prefix)
        return f"get:{self.key}:{name}:{number}"


WAYS_IN = [
    Wire("CosEvent", "corba", "cos.", 256),
    Wire("LWES", "lwes", "lwes.", 1024),
    Wire("xmlBlaster", "xmlblaster", "xb.", 8192),
    Wire("C API", "aw", "aw.", 8192),
    Wire("NATS", "nats", "", 8192),
    Wire("HTTP", "http", "", 1024),
    Wire("In process", "local", "", 8192),
]
WAYS_OUT = [*WAYS_IN, Wire("Gateway", "gateway", "", 4096)]


def settings(
    data: Path, routes: Sequence[tuple[str, str]], out: str, emitters: int, route_filter: str = "", *, is_durable: bool
) -> str:
    """Every listener is on its usual port. The subject `out` is sent to so many LWES receivers."""
    extra = f", filter = '{route_filter}'" if route_filter else ""
    routed = ", ".join(f"{{ from = '{source}', to = '{target}'{extra} }}" for source, target in routes)
    emit = ", ".join(f"{{ subject = '{out}', to = '127.0.0.1:{port}' }}" for port in EMITTED_PORTS[:emitters])
    return f"""
        routes = [{routed}]
        store.data_dir = '{data}'
        nats.listen = ':{NATS_PORT}'
        http.listen = ':{HTTP_PORT}'
        xmlblaster.listen = ':7607'
        lwes = {{ listen = ':9191', emit = [{emit}] }}
        corba.listen = ':2809'
        corba.gateway.durable = {json.dumps(is_durable)}
        corba.channels.in = {{}}
        corba.channels.out.proxies = 16384
    """
