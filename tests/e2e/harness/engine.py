"""A real llama.cpp server with SmolLM2-135M-Instruct."""

from .tools import ROOT, Process, free_port, get


class Engine(Process):
    """It serves the model "smol" with two slots, unless `arguments` for llama-server say otherwise."""

    def __init__(self, *arguments: str) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__([ROOT / "tests/e2e/engine/serve", self.port, *arguments])
        self.wait_until(lambda: get(f"{self.url}/health"), 600, "llama.cpp to load its model")

    def metric(self, name: str) -> float:
        lines = (line.split() for line in get(f"{self.url}/metrics").splitlines())
        return next(float(words[1]) for words in lines if words[0] == f"llamacpp:{name}")
