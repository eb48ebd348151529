"""The benchmark's parts. docs/performance.md has the method and the current figures."""

import json
import sys
from itertools import pairwise
from pathlib import Path

from rig import LOADS, allow_many_files, drive, in_turns, nginx, on_cores, show, streamgauge
from soak import soak

from harness import Backend

SPEED = {
    "busy": ["cpu_us_per_token"],
    "quiet": ["token_delay_p50_us", "token_delay_p99_us"],
    "requests": ["cpu_us_per_request", "requests_per_s"],
    "big-prompt": ["first_token_p50_us"],
    "crowd": ["memory_mib"],
}


def speed() -> None:
    show("", "nginx", "streamgauge", "ratio", "errors")
    for load, names in SPEED.items():
        theirs, ours = in_turns([(nginx, LOADS[load]), (streamgauge, LOADS[load])])
        for name in names:
            show(f"{load}: {name}", theirs[name], ours[name], ours[name] / theirs[name], int(ours["errors"]))


def accuracy() -> None:
    """Each recorded time against the client's kernel stamps."""
    show("absolute error, ms", "samples", "p50", "p99", "max")
    loads = {
        "idle": "streams=1 tokens=3 gap_ms=20 seconds=30",
        "301 streams": "streams=301 tokens=200 gap_ms=20 seconds=30",
    }
    for name, load in loads.items():
        with streamgauge() as proxy:
            timings = drive(proxy, f"{load} timings=1")["timings"]
            proxy.gauge.stop()
            exported = map(json.loads, proxy.gauge.run("export", "requests").splitlines())
            records = {record["id"]: record for record in exported}
        first_tokens = [abs(records[id_]["first_token_ms"] - waits[0] / 1e6) for id_, waits in timings]
        gaps = [
            abs(gap - (after - before) / 1e6)
            for id_, waits in timings
            for gap, (before, after) in zip(records[id_]["gaps_ms"], pairwise(waits), strict=True)
        ]
        for figure, errors in [("TTFT", sorted(first_tokens)), ("gaps", sorted(gaps))]:
            ranks = (errors[int((len(errors) - 1) * rank)] for rank in (0.5, 0.99, 1))
            show(f"{name}: {figure}", len(errors), *ranks)


def growth() -> None:
    """A ratio of 1 for a figure per token, or of 10 for a total, is growth in step with the work."""
    show("", "once", "ten times", "ratio", "errors")
    cases = [
        ("streams", "streams={} tokens=1000 gap_ms=1000 ramp_ms=3000 seconds=3", 800, "cpu_us_per_token"),
        ("tokens a stream", "streams=30 tokens={} gap_ms=2 seconds=12", 400, "cpu_us_per_token"),
        (
            "prompt bytes",
            "streams=1 tokens=2 gap_ms=40 ramp_ms=1 seconds=3 prompt_bytes={}",
            400_000,
            "cpu_us_per_request",
        ),
    ]
    for what, load, size, time in cases:
        once, tenfold = in_turns([(streamgauge, load.format(size * factor)) for factor in (1, 10)], rounds=1)
        for name in (time, "memory_mib"):
            errors = int(once["errors"] + tenfold["errors"])
            show(f"{size} {what}: {name}", once[name], tenfold[name], tenfold[name] / once[name], errors)


def cores() -> None:
    """With both cores, shared with the yardstick: each relay thread's share of their CPU time."""
    with streamgauge(cores=(0, 1)) as proxy:
        errors = int(drive(proxy, LOADS["busy"])["errors"])
        threads = Path(f"/proc/{proxy.pid}/task").iterdir()
        relays = [thread for thread in threads if (thread / "comm").read_text() == "relay\n"]
        times = [int((thread / "schedstat").read_text().split()[0]) for thread in relays]
    show(f"shares of {len(times)} threads, with {errors} errors", *(time / sum(times) for time in times))


def spans() -> None:
    show("", "no spans", "every span", "ratio", "errors, drops")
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
            show(
                f"{name}: {figure}",
                without[figure],
                exported[figure],
                exported[figure] / without[figure],
                int(exported["errors"]),
            )


def main() -> None:
    parts = {part.__name__: part for part in (speed, accuracy, growth, cores, spans, soak)}
    chosen = sys.argv[1:] or [name for name in parts if name != "soak"]
    if unknown := [name for name in chosen if name not in parts]:
        sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(parts)}")
    allow_many_files()
    for name in chosen:
        print(f"\n== {name}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
