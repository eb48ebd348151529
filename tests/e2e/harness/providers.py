"""A script for `Backend` that answers each provider's own API by its path, streamed or whole."""

import json
import re

from . import aws, streams
from .backend import Received, chat_stream, json_reply
from .streams import INPUT_TOKENS, OUTPUT_TOKENS

WORDS = [f" w{index}" for index in range(OUTPUT_TOKENS)]
ANSWER = "".join(WORDS)
THINKING_TOKENS = 2


def gemini(parts: list[dict], is_last: bool) -> dict:
    candidate = {"content": {"role": "model", "parts": parts}}
    usage = {"promptTokenCount": INPUT_TOKENS, "totalTokenCount": INPUT_TOKENS}
    if is_last:
        candidate["finishReason"] = "STOP"
        usage["candidatesTokenCount"] = OUTPUT_TOKENS - THINKING_TOKENS
        usage["thoughtsTokenCount"] = THINKING_TOKENS
        usage["totalTokenCount"] += OUTPUT_TOKENS
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}


def gemini_stream() -> dict:
    events = [gemini([{"text": "Hm", "thought": True}], False), gemini([{"text": ANSWER}], True)]
    writes = [{"at_ms": 0, "text": f"data: {json.dumps(event)}\r\n\r\n"} for event in events]
    return {"status": 200, "headers": {"content-type": "text/event-stream"}, "writes": writes}


def converse(is_stream: bool) -> dict:
    usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": INPUT_TOKENS + OUTPUT_TOKENS}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    stop = {"stopReason": "end_turn"}
    if not is_stream:
        message = {"role": "assistant", "content": [{"text": ANSWER}]}
        return json_reply(200, {"output": {"message": message}} | stop | metadata)
    start = aws.event("messageStart", {"role": "assistant"})
    deltas = [aws.event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in WORDS]
    return aws.stream([start, *deltas, aws.event("messageStop", stop), aws.event("metadata", metadata)])


def whole_message() -> dict:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
    return json_reply(200, message | {"content": [{"type": "text", "text": ANSWER}], "usage": usage})


def invoke_stream() -> dict:
    writes = streams.messages_text(ANSWER)["writes"]
    return aws.stream([aws.chunk(json.loads(write["text"].partition("data: ")[2])) for write in writes])


def answer(request: Received) -> dict:
    operation = re.split("[/:]", request.path.partition("?")[0])[-1]
    return {
        "completions": chat_stream([0] * OUTPUT_TOKENS, INPUT_TOKENS),
        "responses": streams.responses_text(ANSWER),
        "generateContent": json_reply(200, gemini([{"text": ANSWER}], True)),
        "streamGenerateContent": gemini_stream(),
        "rawPredict": whole_message(),
        "streamRawPredict": streams.messages_text(ANSWER),
        "invoke": whole_message(),
        "invoke-with-response-stream": invoke_stream(),
        "converse": converse(is_stream=False),
        "converse-stream": converse(is_stream=True),
    }[operation]
