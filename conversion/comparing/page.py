"""A comparison as one page that needs no other file. Users' text reaches it only through Jinja's escaping."""

from __future__ import annotations

import base64
import functools
from importlib import resources
from pathlib import Path

import jinja2

from conversion.comparing import text
from conversion.comparing.results import Comparison
from conversion.comparing.scoring import BOTH_WRONG, GAINED, LOST, kind_of
from conversion.writers.report import embedded_font
from tf_runtime.errors import InputError, printable
from torch2pb_host import storage

_MARK = b'<meta name="generator" content="torch2pb compare">'
_HEADINGS = {LOST: "Only the old model is right", GAINED: "Only the new model is right", BOTH_WRONG: "Both are wrong"}
_MOST_LISTED = 2000  # of each kind, by name alone


def require_free_for_page(path: Path) -> None:
    """It may replace the page of an earlier comparison, and nothing else."""
    storage.require_writable(path)
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path} exists; choose another --out")


def write_page(comparison: Comparison, path: Path) -> None:
    require_free_for_page(path)
    storage.write_with_folders(path, _page(comparison).encode())


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(200)


def _page(comparison: Comparison) -> str:
    scores = comparison.scores
    groups = []
    for kind, heading in _HEADINGS.items():
        numbered = [(n, each) for n, each in enumerate(scores.disagreements if scores else ()) if kind_of(each) == kind]
        pictured = [(each, _base64(comparison.pictures[n])) for n, each in numbered if n in comparison.pictures]
        listed = [each for n, each in numbered if n not in comparison.pictures][:_MOST_LISTED]
        groups += [(heading, len(numbered), pictured, listed)] if numbered else []
    environment = jinja2.Environment(autoescape=True, finalize=_printable, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
    template = environment.from_string(resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8"))
    render = functools.partial(template.render, comparison=comparison, scores=scores, groups=groups, text=text)
    return render(font=embedded_font("".join(set(render()))))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _printable(value: object) -> object:
    """A file's name may hold control characters, or bytes that are no UTF-8. Markup, a kind of str, is left alone."""
    return printable(value) if type(value) is str else value
