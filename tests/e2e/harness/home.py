"""A throwaway home in which real clients run with dummy keys, their telemetry off, and none of the user's variables."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from . import offline
from .tools import Process

PATIENCE = 90
KEY = "sk-dummy"
KEY_VARIABLES = [
    "ANTHROPIC_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_API_KEY",
    "CODEX_API_KEY",
    "GEMINI_API_KEY",
    "LITELLM_MASTER_KEY",
    "OPENAI_API_KEY",
    "VERTEX_ACCESS_TOKEN",
]
KEYS = dict.fromkeys(KEY_VARIABLES, KEY)
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "OLLAMA_NO_CLOUD": "1",
    # Cloud SDKs that come along with a client must not look for a metadata service.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}
QUIET_CODEX = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
"""


class Home:
    """Commands run in `project`, an empty Git repository, since Codex refuses to work outside one."""

    def __init__(self) -> None:
        cache = Path(os.environ["STREAMGAUGE_TEST_CACHE"])
        node = shutil.which("node")
        assert node, "Node.js is not on PATH"
        self.scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        folder = Path(self.scratch.name)

        (folder / "tmp").mkdir()
        (folder / ".codex").mkdir()
        (folder / ".codex/config.toml").write_text(QUIET_CODEX)
        # Node.js looks for an imported package in the folders above the script.
        (folder / "node_modules").symlink_to(cache / "npm/node_modules")
        self.project = folder / "project"
        subprocess.run(["git", "init", "--quiet", self.project], check=True)

        (folder / "bin").mkdir()
        (folder / "bin/streamgauge").symlink_to(os.environ["STREAMGAUGE_BIN"])

        programs = [folder / "bin", Path(sys.executable).parent, cache / "litellm/bin", cache / "npm/node_modules/.bin"]
        path = os.pathsep.join(map(str, [*programs, Path(node).parent, os.defpath]))
        self.env = {"HOME": str(folder), "TMPDIR": str(folder / "tmp"), "PATH": path, "LANG": "C.UTF-8"} | KEYS | QUIET

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.scratch.cleanup()

    def start(self, script: str) -> Process:
        """Starts shell lines in the background."""
        assert offline.is_inside(), "a test that runs a real client needs the mark `offline`"
        return Process(["bash", "-ec", script], cwd=self.project, env=self.env)

    def run(self, script: str) -> str:
        """The output of shell lines, which must succeed."""
        with self.start(script) as process:
            try:
                code = process.popen.wait(PATIENCE)
            finally:
                print(process.log())
            assert code == 0, f"the client ended with the code {code}"
            return process.log()
