"""Calls the proxy with Ollama's SDK, and prints what it saw as JSON: ollama_sdk.py URL"""

import json
import sys

import ollama

MODEL = "my-model"
QUESTION = "When is low tide?"

client = ollama.Client(host=sys.argv[1])
answers = [
    client.chat(MODEL, [{"role": "user", "content": QUESTION}]),
    list(client.generate(MODEL, QUESTION, stream=True))[-1],
    client.embed(MODEL, QUESTION),
    # With no prompt, this only loads the model.
    client.generate(MODEL),
]
seen = {
    "counts": [[answer.prompt_eval_count or 0, answer.eval_count or 0] for answer in answers],
    "family": client.show(MODEL).details.family,
    "running": [model.model for model in client.ps().models],
}
try:
    client.copy(MODEL, "a-copy")
except ollama.ResponseError as error:
    seen["refusal"] = [error.status_code, error.error]
seen["listed"] = [model.model for model in client.list().models]
print(json.dumps(seen))
