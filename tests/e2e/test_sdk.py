"""What the official SDKs do by themselves: their retries, and the exceptions that they raise."""

import time
from collections.abc import Callable

import anthropic
import openai
import pytest

from harness import Backend, Gauge, chat_stream, json_reply

MESSAGES = [{"role": "user", "content": "When is low tide?"}]


def openai_client(gauge: Gauge, **options: object) -> openai.OpenAI:
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{gauge.url}/v1", api_key="unused", http_client=http, **options)


def chat(client: openai.OpenAI, model: str = "m") -> str:
    stream = client.chat.completions.create(model=model, messages=MESSAGES, stream=True)
    return "".join(event.choices[0].delta.content or "" for event in stream)


def test_retries_are_one_call_whose_wait_includes_the_back_off(
    start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    busy = json_reply(503, {"error": {"message": "busy"}})
    backend = start_backend(lambda _: busy if len(backend.received) <= 2 else chat_stream([50, 60]))
    gauge = start_gauge("--backend", backend.url)
    client, started = openai_client(gauge), time.monotonic()
    assert chat(client) == " w0 w1"
    waited_ms = (time.monotonic() - started) * 1000

    last = gauge.record(gauge.records(3)[-1]["id"], lambda record: record["client_retry"] == 2)
    task = gauge.task(last["task_id"])
    assert (task["calls"], task["requests"], task["verdict"]) == (1, 3, "success")
    records = gauge.records(3)
    assert [(record["status"], record["client_retry"]) for record in records] == [(503, 0), (503, 1), (200, 2)]
    assert {(record["task_id"], record["call_id"]) for record in records} == {(last["task_id"], last["call_id"])}

    # The SDK backs off for 0.5 s and then 1 s, less up to a quarter.
    assert 1125 + last["first_token_ms"] <= last["caller_wait_ms"] <= waited_ms


def test_identical_healthy_requests_are_calls_of_their_own(
    start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    gauge = start_gauge("--backend", start_backend(chat_stream()).url)
    client = openai_client(gauge)
    for _ in range(20):
        chat(client)
    tasks = [gauge.task(record["task_id"]) for record in gauge.records(20)]
    assert [(task["calls"], task["requests"]) for task in tasks] == [(1, 1)] * 20
    records = gauge.records(20)
    assert len({record["call_id"] for record in records}) == 20
    assert {(record["outcome"], record["client_retry"]) for record in records} == {("ok", 0)}


def test_the_proxys_own_errors_raise_the_usual_exceptions(
    start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    url = start_backend(chat_stream()).url
    gauge = start_gauge(config=f'[backends.a]\nurl = "{url}"\n[[routes]]\nmodel = "m"\nbackends = ["a"]\n')
    with pytest.raises(openai.NotFoundError) as raised:
        chat(openai_client(gauge), "other")
    assert "other" in raised.value.body["message"]

    http = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=gauge.url, api_key="unused", http_client=http)
    with pytest.raises(anthropic.NotFoundError) as raised:
        client.messages.create(model="other", messages=MESSAGES, max_tokens=1)
    assert raised.value.body["error"]["type"] == "not_found_error"


def test_a_broken_backend_breaks_the_sdks_stream_too(
    start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    whole = chat_stream([0, 0])
    gauge = start_gauge("--backend", start_backend(whole | {"writes": whole["writes"][:-1], "end": "reset"}).url)
    stream = openai_client(gauge).chat.completions.create(model="m", messages=MESSAGES, stream=True)
    texts = []
    with pytest.raises(Exception, match="(?i)connection"):
        for event in stream:
            texts.append(event.choices[0].delta.content)
    assert texts == ["", " w0", " w1"]
    assert gauge.records(1)[0]["outcome"] == "truncated"
