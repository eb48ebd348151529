"""A network namespace that has only loopback, for other people's programs, which might otherwise call home."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

INSIDE = "STREAMGAUGE_TEST_OFFLINE"
PATIENCE = 300


def run(command: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    """Runs a command in a new namespace. Both of its output streams are in `stdout`."""
    # With process ids of its own, whatever the command leaves running ends with it.
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    return subprocess.run(
        [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command],
        cwd=folder,
        env=os.environ | {INSIDE: "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )


def is_inside() -> bool:
    """Whether this process descends from `run`. The variable alone is not trusted to mean that there is no way out."""
    if INSIDE not in os.environ:
        return False
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    # Some versions of `ip` print an empty object for each link that is down.
    names = [link["ifname"] for link in links if link]
    assert names == ["lo"], f"{INSIDE} is set, but these links are up: {names}"
    return True
