"""The manual's reference pages, written from the code. `python -m tools.reference` rewrites them."""

from __future__ import annotations

from pathlib import Path

from tools.reference.command_line import commands_page
from tools.reference.definitions import ROOT
from tools.reference.python_api import graph_page, python_page


def pages() -> dict[Path, str]:
    """Raises `Undescribed` for whatever is public and has no description."""
    texts = {"commands.md": commands_page(), "python.md": python_page(), "graph.md": graph_page()}
    return {ROOT / "docs" / name: text for name, text in texts.items()}
