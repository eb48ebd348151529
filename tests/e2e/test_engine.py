"""The official SDKs, through the proxy, to a real llama.cpp."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import anthropic
import openai
import pytest

from harness import Engine, Gauge, wait_for

# A busy machine gets more tries, not more slack. The first try also pays for what an SDK sets up lazily.
SLACK_MS, TRIES = 20, 6
PROMPT_NUMBERS = itertools.count()

# The completions API is deprecated, and still in use.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@dataclass
class Api:
    """How to call one API, and where its events have their text and their (input, output) counts."""

    call: Callable[..., Any]
    text: Callable[[Any], str | None]
    counts: Callable[[list], tuple[int, int]]
    sdk: Any = openai


def user(prompt: str) -> list[dict]:
    return [{"role": "user", "content": prompt}]


def last_usage(events: list) -> tuple[int, int]:
    return events[-1].usage.prompt_tokens, events[-1].usage.completion_tokens


def message_usage(events: list) -> tuple[int, int]:
    opening = events[0].message.usage
    return opening.input_tokens + opening.cache_read_input_tokens, events[-2].usage.output_tokens


APIS = {
    "chat": Api(
        lambda client, prompt, limit, **more: client.chat.completions.create(
            messages=user(prompt), max_tokens=limit, stream_options={"include_usage": True}, **more
        ),
        lambda event: event.choices and event.choices[0].delta.content,
        last_usage,
    ),
    "completions": Api(
        lambda client, prompt, limit, **more: client.completions.create(prompt=prompt, max_tokens=limit, **more),
        lambda event: event.choices and event.choices[0].text,
        last_usage,
    ),
    "responses": Api(
        lambda client, prompt, limit, **more: client.responses.create(input=prompt, max_output_tokens=limit, **more),
        lambda event: event.type == "response.output_text.delta" and event.delta,
        lambda events: (events[-1].response.usage.input_tokens, events[-1].response.usage.output_tokens),
    ),
    "messages": Api(
        lambda client, prompt, limit, **more: client.messages.create(messages=user(prompt), max_tokens=limit, **more),
        lambda event: event.type == "content_block_delta" and event.delta.text,
        message_usage,
        anthropic,
    ),
}


class Caller:
    """An SDK client whose stopwatch starts when the SDK has built a request and is about to send it."""

    def __init__(self, gauge: Gauge, api: Api) -> None:
        self.api = api
        http = api.sdk.DefaultHttpxClient(trust_env=False, event_hooks={"request": [self.start_stopwatch]})
        url = gauge.url if api.sdk is anthropic else f"{gauge.url}/v1"
        self.client = api.sdk.Client(base_url=url, api_key="unused", max_retries=0, http_client=http)

    def start_stopwatch(self, _: object) -> None:
        self.started = time.monotonic()

    def stream(self, limit: int) -> Any:
        """The engine has no cache for this prompt."""
        prompt = f"{next(PROMPT_NUMBERS)}. Count from one to a thousand: one, two, three,"
        return self.api.call(self.client, prompt, limit, model="smol", stream=True)

    def timed(self, stream: Any) -> Iterator[tuple[float, Any]]:
        return (((time.monotonic() - self.started) * 1000, event) for event in stream)


def request_id(stream: Any) -> str:
    return stream.response.headers["x-streamgauge-request-id"]


def wait_until_idle(engine: Engine) -> None:
    wait_for(lambda: engine.metric("requests_processing") == 0, 10, "the engine to be idle")


@pytest.fixture(scope="module")
def gauge(engine: Engine) -> Iterator[Gauge]:
    with Gauge("--backend", engine.url) as running:
        yield running


@pytest.mark.parametrize("name", APIS)
def test_counts_equal_the_engines_and_ttft_the_clients(gauge: Gauge, engine: Engine, name: str) -> None:
    api, errors = APIS[name], []
    caller = Caller(gauge, api)
    while len(errors) < TRIES and not any(error <= SLACK_MS for error in errors):
        generated = engine.metric("tokens_predicted_total")
        stream = caller.stream(8)
        timed = list(caller.timed(stream))
        token_times = [ms for ms, event in timed if api.text(event)]
        record = gauge.record(request_id(stream))

        # llama.cpp says "completed" for a response that its limit cut.
        assert (record["api"], record["outcome"]) == (name, "ok" if name == "responses" else "length")
        assert (record["usage_source"], record["served_model"], record["partial"]) == ("reported", "smol", False)
        assert (record["input_tokens"], record["output_tokens"]) == api.counts([event for _, event in timed])
        assert record["output_tokens"] == engine.metric("tokens_predicted_total") - generated == 8
        assert record["token_events"] == len(token_times)
        errors.append(abs(token_times[0] - record["first_token_ms"]))
    assert min(errors) <= SLACK_MS, errors


@pytest.mark.parametrize("name", APIS)
def test_a_cancel_stops_the_engine_and_is_charged_on_an_estimate(gauge: Gauge, engine: Engine, name: str) -> None:
    api, seen = APIS[name], 0
    with Caller(gauge, api).stream(1900) as stream:
        for event in stream:
            if (seen := seen + bool(api.text(event))) == 3:
                break
    record = gauge.record(request_id(stream))
    assert (record["outcome"], record["usage_source"]) == ("cancelled", "estimated")
    assert 3 <= record["token_events"] <= record["output_tokens"] < 100
    assert record["input_tokens"] > 10
    wait_until_idle(engine)


@pytest.mark.parametrize("choices", [1, 2])
def test_usage_is_known_although_the_client_never_sees_it(gauge: Gauge, engine: Engine, choices: int) -> None:
    generated = engine.metric("tokens_predicted_total")
    stream = Caller(gauge, APIS["chat"]).client.chat.completions.create(
        model="smol", messages=user("Tell a long story."), max_tokens=5, n=choices, stream=True
    )
    assert all(event.choices and event.usage is None for event in list(stream))
    record = gauge.record(request_id(stream))
    assert record["usage_source"] == "reported"
    assert record["output_tokens"] == engine.metric("tokens_predicted_total") - generated == 5 * choices


@pytest.mark.parametrize("name", APIS)
def test_an_answer_that_is_not_streamed_has_counts_and_no_ttft(gauge: Gauge, name: str) -> None:
    api = APIS[name]
    client = Caller(gauge, api).client.with_raw_response
    answer = api.call(client, "Tell a long story.", 3, model="smol")
    record = gauge.record(answer.headers["x-streamgauge-request-id"])
    assert (record["streamed"], record["first_token_ms"], record["partial"]) == (False, None, False)
    assert (record["output_tokens"], record["usage_source"]) == (3, "reported")


def test_a_cache_miss_agrees_with_the_engine(gauge: Gauge, engine: Engine) -> None:
    client = openai.OpenAI(base_url=f"{gauge.url}/v1", api_key="dummy", default_headers={"x-task-id": "cache"})
    rules = " ".join(f"Rule {number}: be brief." for number in range(40))
    history, answers, computed = user("When is low tide?"), [], []
    for clock in ["09:00", "09:00", "09:01"]:
        before = engine.metric("prompt_tokens_total")
        messages = [{"role": "system", "content": f"It is {clock}. {rules}"}, *history]
        # One slot has one cache.
        answer = client.chat.completions.with_raw_response.create(
            model="smol", messages=messages, max_tokens=4, extra_body={"id_slot": 0}
        )
        answers.append(answer)
        computed.append(engine.metric("prompt_tokens_total") - before)
        history += [{"role": "assistant", "content": answer.parse().choices[0].message.content}, *user("And then?")]

    ids = [answer.headers["x-streamgauge-request-id"] for answer in answers]
    changed = gauge.record(ids[2], lambda record: record["cache_miss_cause"])
    first, appended = map(gauge.record, ids[:2])
    assert [record["cache_miss_cause"] for record in (first, appended, changed)] == [None, None, "system_changed"]
    assert appended["cached_input_tokens"] >= first["input_tokens"] - 1
    # The engine computed the tokens that are new, and those that it missed.
    assert changed["cache_missed_tokens"] == computed[2] - (changed["input_tokens"] - appended["input_tokens"])
