"""Change all the files of an existing folder in one step, while the folder itself stays.

No system call does that, so the step is the change of one link, in a workshop inside the folder:

    1. The new files are written to       .torch2pb/new/
    2. The old ones get a second name in  .torch2pb/old/
    3. Each name, old or new, becomes a link through .torch2pb/current, which points to old.
    4. `current` is pointed to new. This is the step.
    5. The files that `current` points to take the place of their links, and the workshop is removed.

So any reader finds a whole folder at any time. Step 5 alone also repairs whatever a kill has left. On a file system
without links, files are missing from step 2 to step 5, and `require_whole` refuses the folder.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tf_runtime.errors import InputError
from tf_runtime.paths import WORKSHOP

LOCK = ".torch2pb.lock"


def walk(folder: Path, below: str = "") -> Iterator[tuple[str, bool]]:
    """Each name below `folder` but our own, parents first, and whether it is a folder. A link counts as a file."""
    try:
        entries = list(os.scandir(os.path.join(folder, below)))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        name, is_folder = below + entry.name, entry.is_dir(follow_symlinks=False)
        if name in (WORKSHOP, LOCK, "lost+found"):  # a mounted disk has the last, and only root may read it
            continue
        yield name, is_folder
        if is_folder:
            yield from walk(folder, name + "/")


def is_vacant_link(folder: Path, name: str) -> bool:
    """Whether `name` is a link of step 3 for a file that only the other side has."""
    path = os.path.join(folder, name)
    return os.path.islink(path) and os.readlink(path) == _link_text(name) and not os.path.exists(path)


class Refill:
    """Hold the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._workshop = folder, folder / WORKSHOP
        self.new, self._old, self._current = (self._workshop / name for name in ("new", "old", "current"))

    def switch(self, old_files: set[str]) -> None:
        """Steps 2 to 4. Files that are not among `old_files` stay."""
        has_links = self._try_links()
        self._old.mkdir()
        self._keep(old_files, has_links)
        if not has_links:
            self._current.touch()
            return
        for name, is_folder in walk(self.new):
            if is_folder:
                (self._folder / name).mkdir(exist_ok=True)
            elif name not in old_files:
                self._link(self._folder / name, _link_text(name))
        self._link(self._current, self.new.name)

    def settle(self) -> None:
        """Step 5: forwards if the switch was made, and otherwise back."""
        if not os.path.lexists(self._workshop):
            return
        if any(path.is_symlink() for path in (self._workshop, self.new, self._old)):
            raise InputError(f"{self._workshop} was not made by torch2pb; remove it")
        switched = self._current.is_file() or os.path.realpath(self._current) == str(self.new)
        kept, dropped = (self.new, self._old) if switched else (self._old, self.new)
        if self._old.exists():
            self._move_in(kept)
            self._clear_away(dropped, kept)
        if switched and self._old.exists():
            shutil.rmtree(self._old)  # before `current` goes, or a repair would bring the old files back
        shutil.rmtree(self._workshop)

    def _try_links(self) -> bool:
        try:
            os.symlink(self._old.name, self._current, target_is_directory=True)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            return False
        return True

    def _keep(self, old_files: set[str], has_links: bool) -> None:
        in_use = {name.split("/")[0] for name in old_files}
        for name, is_folder in walk(self._folder):
            path = self._folder / name
            if is_folder and name.split("/")[0] in in_use:
                (self._old / name).mkdir()
            elif name in old_files and has_links:
                self._give_second_name(path, self._old / name)
                self._link(path, _link_text(name))
            elif name in old_files:
                path.rename(self._old / name)

    def _give_second_name(self, path: Path, second: Path) -> None:
        try:
            os.link(path, second)
        except OSError:  # not every file system has hard links, and Linux allows none to another user's file
            os.replace(shutil.copy2(path, self._workshop / "copy"), second)

    def _link(self, path: Path, text: str) -> None:
        """Takes the place of what is at `path`, in one step."""
        spare = self._workshop / "link"
        os.symlink(text, spare, target_is_directory=path == self._current)
        os.replace(spare, path)

    def _move_in(self, side: Path) -> None:
        for name, is_folder in walk(side):
            path = self._folder / name
            if not is_folder:
                os.replace(side / name, path)
            elif path.is_symlink():  # the files below it would land outside the folder
                raise InputError(f"{path} is a link where torch2pb left a folder; remove it")
            else:
                path.mkdir(exist_ok=True)

    def _clear_away(self, dropped: Path, kept: Path) -> None:
        """Removes the links and folders that only the `dropped` side had."""
        for name, is_folder in reversed(list(walk(self._folder))):
            path = self._folder / name
            if is_folder and (dropped / name).is_dir() and not (kept / name).is_dir() and not os.listdir(path):
                path.rmdir()
            elif is_vacant_link(self._folder, name):
                path.unlink()


def _link_text(name: str) -> str:
    parts = name.split("/")
    return os.path.join(*[os.pardir] * (len(parts) - 1), WORKSHOP, "current", *parts)
