"""The code blocks of a page of the docs, so that tests run the very lines that readers copy."""

import re

from .tools import ROOT

# The pages name these ports. A test in a namespace of its own can always have them.
PROXY_PORT = 7400
BACKEND_PORT = 8000


def sections(name: str = "clients.md") -> dict[str, list[str]]:
    """The blocks under each second-level heading, in order."""
    parts = re.split(r"^## (.+)\n", (ROOT / "docs" / name).read_text(), flags=re.MULTILINE)
    headings = ["", *parts[1::2]]
    blocks = [re.findall(r"^```\w*\n(.*?)^```$", text, re.MULTILINE | re.DOTALL) for text in parts[::2]]
    return {heading: found for heading, found in zip(headings, blocks, strict=True) if found}
