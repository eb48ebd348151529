"""Puts one load through one proxy. The proxy gets one core, and the yardstick, which plays both ends, the other.

On the wire `tls` the proxy speaks TLS on both sides, and on `h2` its clients also use HTTP/2. An HAProxy on the
yardstick's core does the encrypting at both ends, so only the proxy's CPU time means anything there.
"""

import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness import Gauge, Process, free_port
from harness.nginx import is_listening

LOADS = {
    "quiet": "streams=20 tokens=50 gap_ms=20",
    "steady": "streams=80 tokens=200 gap_ms=20",
    "busy": "streams=300 tokens=200 gap_ms=20",
    "requests": "streams=32 tokens=0 ramp_ms=100 seconds=3",
    "big-prompt": "streams=1 tokens=2 gap_ms=5 prompt_bytes=400000 ramp_ms=1 seconds=2",
    "agents": "streams=4 tokens=2 gap_ms=20 prompt_bytes=400000 ramp_ms=20 agent=1",
    "crowd": "streams=8000 tokens=1000 gap_ms=1000 ramp_ms=3000 seconds=2",
}

NGINX = """daemon off; worker_processes 1; pid {dir}/pid; error_log {dir}/error.log;
events {{ worker_connections 19000; }}
http {{
  access_log {dir}/access.log; client_body_temp_path {dir}/body; keepalive_requests 1000000;
  client_max_body_size 32m; client_body_buffer_size 1m;
  upstream models {{ server 127.0.0.1:{backend}; keepalive 1000; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096 {tls}
    location / {{
      proxy_pass {scheme}://models; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""
NGINX_TLS = """ssl http2; ssl_certificate {dir}/cert.pem; ssl_certificate_key {dir}/key.pem;
    ssl_protocols TLSv1.3; proxy_ssl_protocols TLSv1.3;"""

STREAMGAUGE_TLS = """tls = {{ cert_file = "{dir}/cert.pem", key_file = "{dir}/key.pem" }}
backends.one = {{ url = "https://127.0.0.1:{backend}", ca_file = "{dir}/cert.pem" }}
"""

TLS_ENDS = """global
  nbthread 1
  maxconn 2000
defaults
  mode http
  option http-no-delay
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen front
  bind 127.0.0.1:{front}
  server proxy 127.0.0.1:{port} ssl verify none alpn {alpn}
listen back
  bind 127.0.0.1:{backend} ssl crt {dir}/both.pem
  server backend 127.0.0.1:{plain_backend}
"""

Figures = dict[str, float]


@dataclass
class Proxy:
    """`front` and `plain_backend` are the yardstick's ports. Without TLS they are `port` and `backend`."""

    dir: str
    port: int = field(default_factory=free_port)
    backend: int = field(default_factory=free_port)
    front: int = 0
    plain_backend: int = 0
    pid: int = 0
    gauge: Gauge | None = None


@contextmanager
def on_cores(*cores: int) -> Iterator[None]:
    """What is started inside stays on those cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def start(stack: ExitStack, core: int, command: list[str], port: int) -> Process:
    with on_cores(core):
        process = stack.enter_context(Process(command))
    process.wait_until(lambda: is_listening(port), 20, f"{command[0]} to listen")
    return process


def prepare(stack: ExitStack, wire: str) -> Proxy:
    """Starts all that stands around a proxy."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    proxy = Proxy(str(folder))
    proxy.front = proxy.port if wire == "plain" else free_port()
    proxy.plain_backend = proxy.backend if wire == "plain" else free_port()
    if wire != "plain":
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        make += " -subj /CN=yardstick -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
        (folder / "both.pem").write_text((folder / "cert.pem").read_text() + (folder / "key.pem").read_text())
        (folder / "ends.cfg").write_text(TLS_ENDS.format(alpn="h2" if wire == "h2" else "http/1.1", **vars(proxy)))
        start(stack, 0, ["haproxy", "-f", f"{folder}/ends.cfg"], proxy.front)
    return proxy


@contextmanager
def nginx(wire: str = "plain") -> Iterator[Proxy]:
    with ExitStack() as stack:
        proxy = prepare(stack, wire)
        tls = ";" if wire == "plain" else NGINX_TLS.format(dir=proxy.dir)
        config = NGINX.format(tls=tls, scheme="http" if wire == "plain" else "https", **vars(proxy))
        Path(proxy.dir, "nginx.conf").write_text(config)
        proxy.pid = start(stack, 1, ["nginx", "-c", f"{proxy.dir}/nginx.conf"], proxy.port).popen.pid
        yield proxy


@contextmanager
def streamgauge(
    wire: str = "plain", cores: tuple[int, ...] = (1,), env: dict[str, str] | None = None, config: str = ""
) -> Iterator[Proxy]:
    """Measuring, metrics, linking and the ledger are all on. `config` may name the backend's port as `{backend}`."""
    with ExitStack() as stack:
        proxy = prepare(stack, wire)
        config = (config if wire == "plain" else STREAMGAUGE_TLS).format(**vars(proxy))
        flags = [] if config else ["--backend", f"http://127.0.0.1:{proxy.backend}"]
        with on_cores(*cores):
            proxy.gauge = stack.enter_context(Gauge(*flags, config=config, env=env, port=proxy.port))
        proxy.pid = proxy.gauge.process.popen.pid
        yield proxy


def dropped(gauge: Gauge) -> float:
    lines = gauge.get("/metrics").splitlines()
    return sum(float(line.split()[1]) for line in lines if line.startswith("streamgauge_dropped_total"))


def drive(proxy: Proxy, load: str) -> Figures:
    """A dropped record counts as an error."""
    ends = f"backend_port={proxy.plain_backend} proxy_port={proxy.front} pid={proxy.pid} {load}"
    with on_cores(0):
        figures = json.loads(subprocess.check_output([os.environ["YARDSTICK_BIN"], *ends.split()], timeout=300))
    figures["errors"] += dropped(proxy.gauge) if proxy.gauge else 0
    return figures


def in_turns(
    runs: list[tuple[Callable[[], AbstractContextManager[Proxy]], str]], rounds: int = 5
) -> list[dict[str, list[float]]]:
    """For each proxy and load, every figure of every round."""
    results: list[dict[str, list[float]]] = [{} for _ in runs]
    for _ in range(rounds):
        for result, (begin, load) in zip(results, runs, strict=True):
            with begin() as proxy:
                for name, figure in drive(proxy, load).items():
                    result.setdefault(name, []).append(figure)
    return results


def allow_many_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def show(*cells: object) -> None:
    figures = "".join(f"{cell:>14.3f}" if isinstance(cell, float) else f"{cell:>14}" for cell in cells[1:])
    print(figures, cells[0], sep="  ", flush=True)
