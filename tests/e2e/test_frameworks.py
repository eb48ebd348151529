"""The real openai-agents and pydantic-ai, which send no task id, in runs that use a tool several times."""

import json
from collections.abc import Callable

import pytest

from harness import Backend, Gauge, Home, Received, json_reply, streams

pytestmark = pytest.mark.offline

STEPS = 3
ANSWER = "Low tide is at noon."
TOO_LONG = json_reply(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}})
# Each answer costs a dollar.
PRICES = "[prices.m]\ninput = 0.0\noutput = 1e5\n"
OUTPUT_TOKENS = 10

# Each program makes two runs: the first finishes, and the backend refuses the last step of the second.
OPENAI_AGENTS = """
import openai
from agents import Agent, Runner, function_tool, set_tracing_disabled

set_tracing_disabled(True)

@function_tool
def tide(port: str) -> str:
    return "Noon"

agent = Agent(name="tides", instructions="Be brief.", model="m", tools=[tide])
print(Runner.run_sync(agent, "When is low tide?", auto_previous_response_id=STORED).final_output)
try:
    Runner.run_sync(agent, "When is high tide?", auto_previous_response_id=STORED)
except openai.BadRequestError:
    print("died")
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelHTTPError

agent = Agent("openai-chat:m", instructions="Be brief.")

@agent.tool_plain
def tide(port: str) -> str:
    return "Noon"

print(agent.run_sync("When is low tide?").output)
try:
    agent.run_sync("When is high tide?")
except ModelHTTPError:
    print("died")
"""


def answer(request: Received, number: int) -> dict:
    """The answer to the backend's request of that number. Calls are numbered within their run, as some engines do."""
    run, step = divmod(number, STEPS + 1)
    if (run, step) == (1, STEPS):
        return TOO_LONG
    call_id, function = f"call_{step}", {"name": "tide", "arguments": '{"port": "Brest"}'}
    if request.path.endswith("/responses"):
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
        if step < STEPS:
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": call_id, **function}
        usage = {"input_tokens": 30, "output_tokens": OUTPUT_TOKENS, "total_tokens": 30 + OUTPUT_TOKENS}
        event = streams.response_event("completed", "completed", id=f"resp_{number}", output=[item], usage=usage)
        return json_reply(200, event["response"])
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
    if step < STEPS:
        calls = [{"id": call_id, "type": "function", "function": function}]
        choice |= {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    usage = {"prompt_tokens": 30, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 30 + OUTPUT_TOKENS}
    body = {"id": "c-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}
    return json_reply(200, body)


@pytest.mark.parametrize(
    ("program", "client", "is_stored"),
    [
        pytest.param(OPENAI_AGENTS, "openai-agents", False, id="openai_agents"),
        pytest.param(OPENAI_AGENTS, "openai-agents", True, id="openai_agents-previous_response_id"),
        pytest.param(PYDANTIC_AI, "pydantic-ai", False, id="pydantic_ai"),
    ],
)
def test_a_run_is_one_task_and_all_its_cost_is_wasted_if_it_dies(
    program: str,
    client: str,
    is_stored: bool,
    home: Home,
    start_backend: Callable[..., Backend],
    start_gauge: Callable[..., Gauge],
) -> None:
    backend = start_backend(lambda request: answer(request, len(backend.received) - 1))
    gauge = start_gauge(config=f'{PRICES}[tasks]\nidle_timeout = "2s"\n[backends.a]\nurl = "{backend.url}"\n')
    (home.project / "run.py").write_text(f"STORED = {is_stored}\n{program}")
    output = home.run(f"OPENAI_AGENTS_DISABLE_TRACING=1 OPENAI_BASE_URL={gauge.url}/v1 python run.py")
    assert ANSWER in output and "died" in output
    assert ("previous_response_id" in json.loads(backend.received[1].body)) == is_stored

    def are_final(page: dict) -> bool:
        return sum(task["requests"] for task in page["tasks"] if task["settled"]) == len(backend.received)

    tasks = gauge.get_when("/api/v1/tasks", are_final)["tasks"][::-1]
    figures = [
        (task["task_source"], task["calls"], task["verdict"], float(task["cost_usd"]), float(task["wasted_cost_usd"]))
        for task in tasks
    ]
    assert figures == [("conversation", 4, "success", 4, 0), ("conversation", 4, "failure", 3, 3)]
    assert {record["client"] for record in gauge.records(8)} == {client}
