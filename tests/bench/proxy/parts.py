"""The benchmark's parts. docs/performance.md has the method and the current figures."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from rig import LOADS, Proxy, allow_many_files, drive, in_turns, nginx, on_cores, show, streamgauge
from soak import soak
from tls_probe import probe

from harness import Backend

SPEED = [
    ("plain", "busy", ["cpu_us_per_token"]),
    ("plain", "steady", ["cpu_us_per_token"]),
    ("tls", "steady", ["cpu_us_per_token"]),
    ("h2", "steady", ["cpu_us_per_token"]),
    ("plain", "quiet", ["token_delay_p50_us", "token_delay_p99_us"]),
    ("plain", "requests", ["cpu_us_per_request", "requests_per_s"]),
    ("tls", "requests", ["cpu_us_per_request"]),
    ("h2", "requests", ["cpu_us_per_request"]),
    ("plain", "big-prompt", ["first_token_p50_us"]),
    ("plain", "agents", ["cpu_us_per_request"]),
    ("plain", "crowd", ["memory_mib"]),
]
DIALECTS = ["gemini", "gemini-array", "ollama", "converse", "invoke"]
PRICED = "backends.m.url = 'http://127.0.0.1:{backend}'\nprices.m = {{ input = 1, output = 2 }}\n"
BUDGETS = "budgets = [{{ per = 'task', usd = 100 }}, {{ per = 'tenant', period = 'day', usd = 100_000 }}]\n"


def show_heading(first: str, second: str) -> None:
    show("", first, second, "ratio", "lowest", "highest", "errors")


def show_ratio(title: str, name: str, first: dict[str, list[float]], second: dict[str, list[float]]) -> None:
    """A ratio is taken within each round, because the machine's speed drifts."""
    ratios = [after / before for before, after in zip(first[name], second[name], strict=True)]
    errors = int(sum(first["errors"] + second["errors"]))
    show(
        f"{title}: {name}", median(first[name]), median(second[name]), median(ratios), min(ratios), max(ratios), errors
    )


def speed() -> None:
    show_heading("nginx", "streamgauge")
    for wire, load, names in SPEED:
        theirs, ours = in_turns([(partial(proxy, wire), LOADS[load]) for proxy in (nginx, streamgauge)])
        for name in names:
            show_ratio(f"{load}, {wire}", name, theirs, ours)


def dialects() -> None:
    show_heading("chat", "the dialect")
    load = "streams=300 tokens=200 gap_ms=20 seconds=2 dialect="
    chat, *others = in_turns([(streamgauge, load + name) for name in ["chat", *DIALECTS]], rounds=3)
    for name, figures in zip(DIALECTS, others, strict=True):
        show_ratio(name, "cpu_us_per_token", chat, figures)


def time_tokens(proxy: Proxy, wire: str, load: str) -> list[tuple[str, list[int]]]:
    """The yardstick cannot see through TLS, so there it makes the load, and a probe takes the times."""
    if wire == "plain":
        return drive(proxy, f"{load} timings=1")["timings"]
    with on_cores(0), ThreadPoolExecutor() as pool:
        pool.submit(drive, proxy, load)
        time.sleep(2)
        return probe(proxy.port, f"{proxy.dir}/cert.pem", wire == "h2", seconds=18)


def accuracy() -> None:
    """Each recorded time against the client's kernel stamps."""
    show("absolute error, ms", "samples", "p50", "p99", "max")
    cases = [("plain", 1, 3), ("plain", 301, 200), ("tls", 40, 3), ("h2", 40, 3)]
    for wire, streams, tokens in cases:
        with streamgauge(wire) as proxy:
            timings = time_tokens(proxy, wire, f"streams={streams} tokens={tokens} gap_ms=20 seconds=20")
            proxy.gauge.stop()
            exported = map(json.loads, proxy.gauge.run("export", "requests").splitlines())
            records = {record["task_id"]: record for record in exported}
        first_tokens = [abs(records[id_]["first_token_ms"] - waits[0] / 1e6) for id_, waits in timings]
        gaps = [
            abs(gap - (after - before) / 1e6)
            for id_, waits in timings
            for gap, (before, after) in zip(records[id_]["gaps_ms"], pairwise(waits), strict=True)
        ]
        for figure, errors in [("TTFT", sorted(first_tokens)), ("gaps", sorted(gaps))]:
            ranks = (errors[int((len(errors) - 1) * rank)] for rank in (0.5, 0.99, 1))
            show(f"{streams} streams, {wire}: {figure}", len(errors), *ranks)


def with_idle_backends(count: int, is_hourly: bool = False) -> str:
    """Each has a route, and the one that is used comes last."""
    idle = [f"idle-{number}" for number in range(count)]
    names = [*idle, "m"]
    backends = "".join(f"backends.{name}.url = 'http://127.0.0.1:{{backend}}'\n" for name in names)
    if is_hourly:
        backends += "".join(f"backends.{name}.hourly_usd = 2\n" for name in idle)
    return backends + "".join(f"[[routes]]\nmodel = '{name}'\nbackends = ['{name}']\n" for name in names)


def growth() -> None:
    """A ratio of 1 for a figure per token, or of 10 for a total, is growth in step with the work."""
    show_heading("before", "after")
    cases = [
        ("streams", "streams={} tokens=1000 gap_ms=1000 ramp_ms=3000 seconds=3", 800, "cpu_us_per_token"),
        ("tokens a stream", "streams=30 tokens={} gap_ms=2 seconds=12", 400, "cpu_us_per_token"),
        ("prompt bytes", "streams=1 tokens=2 gap_ms=40 ramp_ms=1 prompt_bytes={}", 400_000, "cpu_us_per_request"),
    ]
    for what, load, size, cost in cases:
        once, tenfold = in_turns([(streamgauge, load.format(size * factor)) for factor in (1, 10)], rounds=1)
        for name in (cost, "memory_mib"):
            show_ratio(f"{size} {what}, and ten times that", name, once, tenfold)
    configs = [with_idle_backends(0), with_idle_backends(1000), with_idle_backends(1000, is_hourly=True)]
    runs = [(partial(streamgauge, config=config), "streams=20 tokens=2 gap_ms=20") for config in configs]
    alone, among_idle, among_hourly = in_turns(runs, rounds=3)
    show_ratio("no idle backend, and 1,000", "cpu_us_per_request", alone, among_idle)
    show_ratio("no idle backend, and 1,000 hourly ones", "cpu_us_per_request", alone, among_hourly)


def budgets() -> None:
    show_heading("no budget", "two budgets")
    configs = [PRICED, PRICED + BUDGETS]
    without, budgeted = in_turns([(partial(streamgauge, config=config), LOADS["requests"]) for config in configs])
    show_ratio("requests", "cpu_us_per_request", without, budgeted)


def cores() -> None:
    """With both cores, shared with the yardstick: each relay thread's share of their CPU time."""
    with streamgauge(cores=(0, 1)) as proxy:
        errors = int(drive(proxy, LOADS["busy"])["errors"])
        threads = Path(f"/proc/{proxy.pid}/task").iterdir()
        relays = [thread for thread in threads if (thread / "comm").read_text() == "relay\n"]
        times = [int((thread / "schedstat").read_text().split()[0]) for thread in relays]
    show(f"shares of {len(times)} threads, with {errors} errors", *(time / sum(times) for time in times))


def spans() -> None:
    show_heading("no spans", "every span")
    with on_cores(0), Backend({"status": 200, "writes": []}) as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        paced = "streams=40 tokens=2 gap_ms=20 seconds=5"
        for name, load, figure in [
            ("busy", LOADS["busy"], "cpu_us_per_token"),
            ("2,000 short streams a second", paced, "cpu_us_per_request"),
        ]:
            without, exported = in_turns([(streamgauge, load), (lambda: streamgauge(env=env), load)], rounds=3)
            assert collector.received, "no span was exported"
            collector.received.clear()
            show_ratio(name, figure, without, exported)


def main() -> None:
    parts = {part.__name__: part for part in (speed, dialects, accuracy, growth, budgets, cores, spans, soak)}
    chosen = sys.argv[1:] or [name for name in parts if name != "soak"]
    if unknown := [name for name in chosen if name not in parts]:
        sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(parts)}")
    allow_many_files()
    for name in chosen:
        print(f"\n== {name}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
