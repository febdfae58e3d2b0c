"""Find the files below a folder. Training and prediction share this walker, and its limits."""

from __future__ import annotations

import os
from typing import Iterator, NamedTuple

from .errors import InputError
from .paths import is_litter

MAX_BYTES = 256 << 20  # in one image file, record or table
MAX_DEPTH = 100


class Entry(NamedTuple):
    name: tuple[str, ...]  # below the folder
    path: str
    is_folder: bool = False
    problem: str | None = None  # why it cannot be read


def walk(folder: str) -> Iterator[Entry]:
    """In order of name, through links, and past what operating systems leave behind."""
    return _walk(folder, (), (os.path.realpath(folder),))


def _walk(folder: str, above: tuple[str, ...], ancestors: tuple[str, ...]) -> Iterator[Entry]:
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if is_litter(child.name):
            continue
        name = (*above, child.name)
        if child.is_symlink() and not os.path.exists(child.path):
            yield Entry(name, child.path, problem="is a broken link")
        elif child.is_file():
            yield Entry(name, child.path)
        elif not child.is_dir():
            yield Entry(name, child.path, problem="is not an ordinary file")
        elif len(name) > MAX_DEPTH:
            raise InputError(f"{child.path} is nested past the limit of {MAX_DEPTH} folders")
        else:
            real = os.path.realpath(child.path)
            if any(_contains(real, ancestor) for ancestor in ancestors):
                yield Entry(name, child.path, problem="is a link to a folder that contains it")
            else:
                yield Entry(name, child.path, is_folder=True)
                yield from _walk(child.path, name, (*ancestors, real))


def _contains(outer: str, inner: str) -> bool:
    return os.path.join(inner, "").startswith(os.path.join(outer, ""))


def require_readable_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"cannot read {name}: its {size:,} bytes are past the limit of {MAX_BYTES >> 20} MB")
