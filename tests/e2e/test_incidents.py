"""From a fault to its cause: in Chromium while a backend hangs, and with a llama.cpp that has too few slots."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from harness import Engine, chat_request, json_reply


def test_the_open_pages_follow_a_request_from_its_wait_to_its_cause(start_backend, start_gauge, browser, cleanup):
    error = {"error": {"type": "internal_error", "message": "CUDA out of memory <b>now</b>"}}
    backend = start_backend(json_reply(500, error) | {"head_at_ms": 4000})
    config = f"record_error_messages = true\nbackends.gpu.url = '{backend.url}'\nroutes = [{{ max_attempts = 1 }}]"
    gauge = start_gauge(config=config)
    context = cleanup.enter_context(browser.new_context(viewport={"width": 390, "height": 800}))
    overview = context.new_page()
    task = context.new_page()
    overview.goto(gauge.admin_url)

    cleanup.enter_context(ThreadPoolExecutor()).submit(gauge.ask, chat_request(), headers={"x-task-id": "hung"})
    gauge.get_when("/api/v1/in-flight", lambda found: found["requests"])
    task.goto(f"{gauge.admin_url}/task?id=hung")
    expect(task.get_by_role("cell", name="waiting")).to_be_visible()

    problems = overview.locator(".problems")
    expect(problems).to_contain_text("gpu is failing: the engine ran out of memory")
    expect(task.get_by_role("heading", name="Waterfall")).to_be_visible()
    problems.get_by_role("link", name="out_of_memory").click()
    overview.locator("tbody a").first.click()
    expect(overview.locator("q")).to_have_text(error["error"]["message"])
    assert overview.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_wait_for_llama_cpps_only_slot_is_not_put_down_to_the_network(start_gauge, cleanup):
    engine = cleanup.enter_context(Engine("--parallel", "1", "--ignore-eos", "--temp", "0"))
    config = f"[backends.smol]\nurl = '{engine.url}'\nmetrics_url = '{engine.url}/metrics'\nmetrics_interval = '100ms'"
    gauge = start_gauge(config=config)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: gauge.ask(chat_request("smol", f"Count from {number}.", max_tokens=12)), range(4)))

    def is_complete(card):
        return card["total"]["requests"] == 4 and any((found["waiting"] or {}).get("max") for found in card["engines"])

    wait = gauge.get_when("/api/v1/scorecard?by=backend", is_complete)["total"]["before_first_token"]
    assert wait["engine_queue_ms"] is None
    assert wait["unexplained_ms"] > wait["engine_prefill_ms"] > 0
    assert wait["proxy_ms"] + wait["engine_prefill_ms"] + wait["unexplained_ms"] == pytest.approx(wait["mean_ms"])
    page = gauge.get("/backends")
    parts = re.findall(r"<title>([^<:]+): [\d.,]+ m?s</title>", page)
    assert parts == ["Proxy's queue and upload", "Reading the prompt", "Unexplained"]
    assert "in its own queue. It does not report how long they waited" in page

    too_long = gauge.record(gauge.ask(chat_request("smol", "tide " * 5000)))
    assert (too_long["error_cause"], too_long["error_code"]) == ("context_length", "exceed_context_size_error")
