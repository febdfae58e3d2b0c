"""What a reader has to know about the paths that it is given."""

from __future__ import annotations

import os
from pathlib import Path

from .errors import InputError

LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir"}
WORKSHOP = ".torch2pb"  # inside a folder whose files a command is replacing


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands ~, which no shell does in `--out=~/bundle` or in Python."""
    return Path(os.path.expanduser(path))


def is_litter(name: str) -> bool:
    """What operating systems and editors leave in folders."""
    return name.startswith(".") or name.lower() in LITTER


def require_whole(folder: Path) -> None:
    """Where the file system has no links, a folder lacks some files while they are being replaced."""
    workshop = folder / WORKSHOP
    if (workshop / "old").is_dir() and not (workshop / "current").is_symlink():
        raise InputError(f"{folder} is being written, or the command that wrote it was stopped; if so, repeat it")
