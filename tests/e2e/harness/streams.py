"""Answers of the Responses and Messages APIs that are complete enough for real clients, as scripts for `Backend`."""

import json

INPUT_TOKENS = 31
OUTPUT_TOKENS = 7


def event_stream(events: list[dict]) -> dict:
    writes = [{"at_ms": 0, "text": f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"} for event in events]
    return {"status": 200, "headers": {"content-type": "text/event-stream"}, "writes": writes}


def response_event(kind: str, status: str, **fields: object) -> dict:
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": status, "output": []}
    return {"type": f"response.{kind}", "response": response | fields}


def responses_stream(begun: dict, delta: dict, item: dict) -> dict:
    """One output item, as it begins, grows and ends."""
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    return event_stream(
        [
            response_event("created", "in_progress"),
            {"type": "response.output_item.added", "output_index": 0, "item": begun},
            {"item_id": item["id"], "output_index": 0} | delta,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            response_event("completed", "completed", output=[item], usage=usage),
        ]
    )


def responses_text(text: str) -> dict:
    begun = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    delta = {"type": "response.output_text.delta", "content_index": 0, "delta": text}
    return responses_stream(begun, delta, begun | {"content": [{"type": "output_text", "text": text}]})


def responses_custom_tool_call(name: str, text: str) -> dict:
    """A call of a tool that takes free text instead of JSON arguments."""
    begun = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": name, "input": ""}
    delta = {"type": "response.custom_tool_call_input.delta", "delta": text}
    return responses_stream(begun, delta, begun | {"input": text})


def responses_failure() -> dict:
    """A 200 whose stream ends in `response.failed`."""
    error = {"code": "server_error", "message": "The engine fell over."}
    return event_stream([response_event("created", "in_progress"), response_event("failed", "failed", error=error)])


def messages_stream(block: dict, delta: dict, stop_reason: str) -> dict:
    """One content block with one delta."""
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "stop_reason": None}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    return event_stream(
        [
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}},
            {"type": "message_stop"},
        ]
    )


def messages_text(text: str) -> dict:
    return messages_stream({"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn")


def messages_tool_call(name: str, arguments: dict) -> dict:
    block = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
    return messages_stream(block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use")


def cut_after_the_delta(stream: dict) -> dict:
    """One of the answers above, whose connection breaks before its only item or block has ended."""
    return stream | {"writes": stream["writes"][:3], "end": "reset"}
