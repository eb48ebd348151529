"""Sends each sample through the proxy to a backend that reports no usage, and compares the estimates with real counts.

The samples were written by a model for this script, and played no part in fitting the estimator.
"""

import codecs
import json
from pathlib import Path

import mistral_common
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from harness import Backend, Engine, Gauge, ask, chat_request

BURST = 8
COLUMNS = [
    "Sample",
    "llama.cpp tokens",
    "Prompt",
    "Output, token by token",
    f"Output, {BURST} at a time",
    "Output at once, against Mistral's count",
]


def post(engine: Engine, path: str, **body: object) -> dict:
    return json.loads(ask(engine.port, body, path).body)


def pieces(engine: Engine, text: str) -> list[bytes]:
    """The text's tokens. One that is part of a character comes as a list of bytes."""
    tokens = post(engine, "/tokenize", content=text, with_pieces=True)["tokens"]
    return [token["piece"].encode() if isinstance(token["piece"], str) else bytes(token["piece"]) for token in tokens]


def stream(tokens: list[bytes], per_event: int) -> dict:
    """Like an engine, it holds a character back until it is whole."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    texts = (decoder.decode(b"".join(tokens[at : at + per_event])) for at in range(0, len(tokens), per_event))
    events = (json.dumps({"choices": [{"index": 0, "delta": {"content": text}}]}) for text in texts if text)
    writes = [{"at_ms": 0, "text": "".join(f"data: {event}\n\n" for event in events)}]
    return {"status": 200, "headers": {"content-type": "text/event-stream"}, "writes": writes}


def error(estimate: int, real: int) -> str:
    return f"{round(100 * (estimate / real - 1)):+}%"


def row(path: Path, engine: Engine, backend: Backend, gauge: Gauge, mistral: Tekkenizer) -> list[str]:
    text = path.read_text(encoding="utf-8")
    messages = [{"role": "system", "content": "Answer briefly."}, {"role": "user", "content": text}]
    prompt_tokens = len(pieces(engine, post(engine, "/apply-template", messages=messages)["prompt"]))
    tokens = pieces(engine, text)

    def record(per_event: int) -> dict:
        backend.script = lambda _: stream(tokens, per_event)
        found = gauge.record(gauge.ask(chat_request(messages=messages)))
        assert found["usage_source"] == "estimated"
        return found

    singly, bursts, whole = record(1), record(BURST), record(len(tokens))
    return [
        path.stem,
        str(len(tokens)),
        error(singly["input_tokens"], prompt_tokens),
        error(singly["output_tokens"], len(tokens)),
        error(bursts["output_tokens"], len(tokens)),
        error(whole["output_tokens"], len(mistral.encode(text, bos=False, eos=False))),
    ]


def main() -> None:
    mistral = Tekkenizer.from_file(Path(mistral_common.__file__).with_name("data") / "tekken_240911.json")
    with Engine() as engine, Backend({}) as backend, Gauge("--backend", backend.url) as gauge:
        samples = sorted(Path(__file__).with_name("samples").glob("*.txt"))
        rows = [row(path, engine, backend, gauge, mistral) for path in samples]
    for cells in [COLUMNS, ["---"] + ["---:"] * (len(COLUMNS) - 1), *rows]:
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
