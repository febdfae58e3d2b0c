"""When a disk is full or read-only: say which path could not be written, and the way out."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tf_runtime.errors import DISK_IS_FULL, InputError, VerificationError, causes, disk_fault

_PROBE_BYTES = 1 << 16


class CannotWrite(InputError, OSError):
    """An OSError too, for the callers that can do without the file."""

    path: Path | None = None


class Destination(NamedTuple):
    path: Path
    name: str  # as the user knows it
    way_out: str

    def error(self, cause: str) -> CannotWrite:
        advice = f"free some space and repeat the command, or {self.way_out}" if cause in DISK_IS_FULL else self.way_out
        error = CannotWrite(f"cannot write {self.name}: {cause}; {advice}")
        error.path = self.path
        return error


@contextlib.contextmanager
def writing(destination: Destination, staging: Path | None = None) -> Iterator[None]:
    """A disk's fault in the block is that of `destination`, unless it names a file neither there nor in `staging`.

    Most name no file, so the innermost block decides. It should end before its files are cleared away.
    """
    try:
        yield
    except Exception as error:
        file, folder = _file_of(error), staging or destination.path
        is_own = file is not None and (is_within(file, folder) or _is_on_the_way(file, destination.path))
        cause = disk_fault(error) or (_refusal(error) if is_own else None)
        if isinstance(error, CannotWrite) and not (is_own and cause):
            raise
        if cause and file and not is_own:
            raise _foreign(file).error(cause) from error
        if cause := cause or _found_full(destination.path, error):
            raise destination.error(cause) from error
        raise


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is removed as far as the system allows: Windows keeps a file that is mapped."""
    with naming_disk_faults():
        made = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with made as folder, writing(_temporary(Path(folder))):
        yield Path(folder)


@contextlib.contextmanager
def naming_disk_faults() -> Iterator[None]:
    """Around a whole command, for the files that libraries write of their own accord."""
    try:
        yield
    except CannotWrite:
        raise
    except Exception as error:
        cause, file = disk_fault(error), _file_of(error)
        if cause and file:
            raise _foreign(file).error(cause) from error
        raise


def is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _is_on_the_way(file: Path, target: Path) -> bool:
    """Whether `file` is in `target`, or is a folder that has to be made for it."""
    return is_within(file, target) or is_within(target, file)


def _temporary(path: Path) -> Destination:
    return Destination(path, f"the temporary folder {tempfile.gettempdir()}", "set TMPDIR to another folder")


def _foreign(file: Path) -> Destination:
    if tempfile.tempdir and is_within(file, Path(tempfile.tempdir)):  # unset, until some code has asked for it
        return _temporary(file)
    return Destination(file, str(file), "put its folder on another disk")


def _file_of(error: Exception) -> Path | None:
    """Of a copy, a link or a move, it is the second file that is written."""
    if isinstance(error, CannotWrite):
        return error.path
    names = [each.filename2 or each.filename for each in causes(error) if isinstance(each, OSError)]
    return next((Path(name) for name in names if isinstance(name, str | os.PathLike)), None)


def _refusal(error: Exception) -> str | None:
    return error.strerror if isinstance(error, PermissionError) else None


def _found_full(path: Path, error: Exception) -> str | None:
    """PyTorch, NumPy and npm do not say why a write failed, so the disk itself is asked."""
    if isinstance(error, VerificationError):
        return None
    folder = next(each for each in (path.absolute(), *path.absolute().parents) if os.path.isdir(each))
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_PROBE_BYTES))
    except OSError as failure:
        return failure.strerror if failure.strerror in DISK_IS_FULL else None
    return None
