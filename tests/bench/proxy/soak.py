"""Half an hour of mixed faults, with the proxy's memory read every two minutes."""

import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import dropped, show

from harness import Backend, Gauge, Received, chat_request, chat_stream, json_reply
from harness.streams import messages_tool_call

MINUTES, CLIENTS, MAX_REQUESTS_EACH = 30, 8, 50_000

CONFIG = """
record_error_messages = true
budgets = [
  {{ per = "task", usd = 0.001 }},
  {{ per = "label.n", period = "hour", usd = 1 }},
  {{ per = "tenant", period = "day", usd = 1000 }},
]
tenants.even = {{ key_env = "EVEN_KEY", max_in_flight = 3 }}
tenants.odd = {{ key_env = "ODD_KEY", labels = {{ team = "search" }} }}
[backends.flaky]
url = "{url}"
hourly_usd = 4
max_in_flight = 5
[backends.fallback]
url = "{url}"
[[routes]]
fallbacks = [{{ backend = "fallback", model = "small" }}]
first_token_timeout = "400ms"
stall_timeout = "300ms"
[prices.small]
input = 1
output = 2
[tasks]
idle_timeout = "20s"
"""


def misbehave(request: Received) -> dict:
    stream = chat_stream([5 * step for step in range(1, 12)])
    begun = stream["writes"][:4]
    faults = [
        json_reply(500, {"error": {"message": "broken"}}),
        json_reply(429, {"error": {"message": "slow down"}}, {"retry-after-ms": "20"}),
        stream | {"head_at_ms": 2000},
        stream | {"writes": begun, "end": "reset"},
        stream | {"writes": begun, "end_at_ms": 2000},
        stream | {"writes": [*begun, {"at_ms": 20, "text": 'data: {"error": {"message": "died"}}\n\n'}]},
        stream | {"writes": [*begun, {"at_ms": 20, "text": "data: " + "[" * 200_000}]},
        stream | {"writes": [*begun, {"at_ms": 20, "hex": "fffe0a0a"}]},
    ]
    if random.random() < 0.25:
        return random.choice(faults)
    if request.path == "/v1/messages":
        return messages_tool_call("look", {"at": random.random()}) | {"head_at_ms": 20}
    return stream


def run_agent(gauge: Gauge, headers: dict[str, str], name: str) -> int:
    """Hands back tools' results with no task id, so that its steps are linked. Returns the number of requests."""
    messages = [{"role": "user", "content": name}]
    for count in range(1, 6):
        answer = gauge.ask({"model": "m", "stream": True, "messages": messages}, "/v1/messages", headers=headers)
        if b"tool_use" not in answer.body:
            return count
        messages.append(
            {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}}]}
        )
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": name}]}
        )
    return count


def keep_asking(gauge: Gauge, seed: int, deadline: float) -> int:
    dice = random.Random(seed)
    key = {"authorization": f"Bearer key-of-tenant-{seed % 2}"}
    count = 0
    while count < MAX_REQUESTS_EACH and time.monotonic() < deadline:
        if dice.random() < 0.1:
            count += run_agent(gauge, key, f"{seed}-{count}")
        count += 1
        task = f"{seed}-{count // 3}"
        headers = {"x-task-id": task, "x-task-labels": f"n={count}"} if dice.random() < 0.6 else {}
        headers["x-stainless-retry-count"] = dice.choice("0001")
        model = "m" if dice.random() < 0.9 else f"junk-{seed}-{count}"
        body = chat_request(model, "tide " * (60_000 if dice.random() < 0.02 else 50))
        leaves = dice.random() < 0.1
        answer = gauge.ask(
            body, headers=headers | key, leave_when=lambda answer, leaves=leaves: leaves and b"w2" in answer.body
        )
        # A client that asked again at once would fill the run with refusals.
        if answer.status == 429:
            time.sleep(0.1)
        if dice.random() < 0.05:
            gauge.verdict(task, dice.choice(["success", "failure"]), headers=key)
    return count


def memory_mib(process: Path) -> float:
    return int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def soak() -> None:
    """Memory is read before the dashboard's pages and after them, since the allocator keeps theirs for a while."""
    with Backend(misbehave) as backend, Backend({"status": 503, "writes": []}) as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "EVEN_KEY": "key-of-tenant-0",
            "ODD_KEY": "key-of-tenant-1",
        }
        with Gauge(config=CONFIG.format(url=backend.url), env=env) as gauge, ThreadPoolExecutor(CLIENTS) as pool:
            began, process = time.monotonic(), Path(f"/proc/{gauge.process.popen.pid}")
            clients = [pool.submit(keep_asking, gauge, seed, began + 60 * MINUTES) for seed in range(CLIENTS)]
            show("", "minute", "memory, MiB", "after pages", "open files")
            for minute in range(2, MINUTES + 1, 2):
                time.sleep(max(0, began + 60 * minute - time.monotonic()))
                backend.received.clear()
                collector.received.clear()
                before_pages = memory_mib(process)
                for path in "/metrics", "/", "/cost", "/api/v1/in-flight":
                    assert gauge.get(path), path
                show("", minute, before_pages, memory_mib(process), len(list((process / "fd").iterdir())))
                gauge.process.popen.send_signal(signal.SIGHUP)
            sent = sum(client.result() for client in clients)
            print(f"{dropped(gauge):.0f} drops, with a collector that refuses every span")
            gauge.stop()
            group = json.loads(gauge.run("report", "--format", "json"))["groups"][0]
            print(f"{sent} requests sent, {group['requests']} in the ledger: {group['outcomes']}")
