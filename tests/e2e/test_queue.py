"""The real llama.cpp's own metrics page, read by the proxy."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import chat_request

SLOTS = 2


def test_more_requests_than_slots_show_as_a_queue(engine, start_gauge):
    config = f'[backends.llama]\nurl = "{engine.url}"\nmetrics_url = "{engine.url}/metrics"\nmetrics_interval = "100ms"'
    gauge = start_gauge(config=config)
    request = chat_request("smol", max_tokens=16)
    with ThreadPoolExecutor(SLOTS + 3) as clients:
        answers = list(clients.map(lambda _: gauge.ask(request, patience=120), range(SLOTS + 3)))
    attempts = [gauge.record(answer)["attempts"][0] for answer in answers]
    assert all(attempt["engine_prefill_ms"] > 0 and attempt["engine_decode_ms"] > 0 for attempt in attempts)
    assert 'streamgauge_engine_requests_waiting{backend="llama"}' in gauge.get("/metrics")
    gauge.stop()

    (summary,) = json.loads(gauge.run("report", "--format", "json"))["engines"]
    assert (summary["engine"], summary["stale"]) == ("llama.cpp", False)
    assert summary["running"]["max"] == SLOTS
    assert 1 <= summary["waiting"]["max"] <= 3
    assert summary["tokens_per_step"] > 1
    assert (summary["kv_cache_usage"], summary["preemptions"], summary["queue_ms"]) == (None, None, None)
