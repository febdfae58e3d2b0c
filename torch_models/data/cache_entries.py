"""Where an entry lies in the user's cache folder, and entries that are a list."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from torch2pb_host.storage import cache_folder, locked, write_atomically

Listing = list[tuple[str, int | None]]  # each name, and its size unless it is a folder


def entry_path(kind: str, request: object) -> Path:
    return cache_folder() / kind / hashlib.sha256(ascii(request).encode()).hexdigest()[:24]


def cached_list(source: Path, stamp: str, items: Iterable[tuple[str, int | None]]) -> Listing:
    """`items` are read only if the `stamp` of their `source` has changed."""
    path = entry_path("listings", str(source.resolve()))
    with contextlib.suppress(OSError, ValueError, KeyError):
        return [(name, size) for name, size in json.loads(path.read_bytes())[stamp]]
    found = list(items)
    with contextlib.suppress(OSError), locked(path, wait=True):  # counting images should not need a cache
        write_atomically(path, json.dumps({stamp: found}).encode())
    return found
