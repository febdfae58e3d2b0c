"""The pieces of a page."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 116  # of a block of code, without its indent


def page(title: str, blocks: Iterable[str]) -> str:
    notice = "<!-- Written by `make docs`, from the code. -->"
    return "\n\n".join([f"# {title}", notice, *(block.strip("\n") for block in blocks if block)]) + "\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    cells = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    lines = ["| " + " | ".join(row) + " |" for row in [headings, ["---"] * len(headings), *cells]]
    return "\n".join(lines) if cells else ""


def code(words: Sequence[str]) -> str:
    """An indented block, whose lines break only between `words`."""
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return textwrap.indent("\n".join(lines), "    ")


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
