"""Write files and folders so that they appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tf_runtime.errors import InputError
from tf_runtime.paths import LITTER, user_path
from torch2pb_host.disks import CannotWrite, Destination, is_within, writing
from torch2pb_host.refilling import LOCK, Refill, is_vacant_link, walk


def cache_folder() -> Path:
    import platformdirs  # like filelock below, needed for writing only, so not on a server

    return user_path(os.environ.get("TORCH2PB_CACHE") or platformdirs.user_cache_dir("torch2pb"))


def _destination(target: Path) -> Destination:
    """All that is written here is either in the cache, or what the user asked for."""
    path, cache = _real(target), cache_folder()
    if is_within(path, cache):
        return Destination(path, f"the cache {cache}", "set TORCH2PB_CACHE to another folder")
    return Destination(path, str(target), "choose another --out")


def _writing(target: Path) -> contextlib.AbstractContextManager[None]:
    return writing(_destination(target), _beside(_real(target), "partial"))


def _files(folder: Path) -> Iterator[str]:
    for name, is_folder in walk(folder):
        last = name.rpartition("/")[2]
        is_note = last.lower() in {*LITTER, ".ds_store"} or last.startswith("._")
        if not (is_folder or is_note or is_vacant_link(folder, name)):
            yield name


def contents(folder: Path) -> set[str]:
    """The files below `folder`, less the notes that file managers leave, and our own unfinished work."""
    return set(_files(user_path(folder)))


def require_writable(out: Path) -> None:
    """Fails now, if `out` could not be written after the work."""
    real = _real(out)
    nearest = next(path for path in (real, *real.parents) if os.path.lexists(path))
    folder = real.parent if os.path.isfile(real) else nearest
    if not os.path.isdir(folder):
        raise _destination(out).error(f"{folder} is not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise _destination(out).error(f"{folder} is read-only")


def require_free(out: Path) -> None:
    require_writable(out)
    real = _real(out)
    if real.exists() and (not real.is_dir() or any(_files(real))):
        raise InputError(f"{out} exists and is not empty; choose another --out")


@contextlib.contextmanager
def locked(target: Path, wait: bool = False) -> Iterator[None]:
    """One command at a time may write `target`. It first repairs what a killed one has left there."""
    require_writable(target)
    with contextlib.ExitStack() as locks:
        locks.enter_context(_writing(target))
        target = _real(target)
        # A command that began before the folder existed holds only the lock beside it.
        # One that may not write the parent, or that sees another parent through a mount, holds only the one inside.
        try:
            locks.enter_context(_lock(_beside(target, "lock"), target, wait))
        except CannotWrite:
            if not os.path.isdir(target):
                raise
        if target.is_dir():
            locks.enter_context(_lock(target / LOCK, target, wait))
            Refill(target).settle()
        shutil.rmtree(_beside(target, "partial"), ignore_errors=True)
        yield


@contextlib.contextmanager
def _lock(path: Path, target: Path, wait: bool) -> Iterator[None]:
    """The system drops the lock when its holder dies."""
    import filelock

    lock = filelock.FileLock(path, timeout=-1 if wait else 0)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another torch2pb command is writing {target}") from None
    except OSError as error:
        raise _destination(target).error(str(error.strerror)) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # filelock notices a lock file that vanished while it waited
            os.unlink(path)
        lock.release()


def write_atomically(path: Path, data: bytes) -> None:
    """A file that is there keeps its mode, and a link to one stays a link."""
    real = _real(path)
    partial = _beside(real, "partial")
    try:
        with _writing(path):
            with partial.open("wb") as file:
                with contextlib.suppress(OSError):  # it is new, or the file system has no modes
                    shutil.copymode(real, partial)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, real)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_with_folders(path: Path, data: bytes) -> None:
    """`write_atomically`, for a file whose folder may not exist yet."""
    require_writable(path)
    with _writing(path):
        _real(path).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)


@contextlib.contextmanager
def staged_folder(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yields an empty folder, whose files replace those of `target` if the block succeeds. Hold `locked(target)`."""
    real = _real(target)
    with (_refilled if real.exists() else _created)(real) as staging, _writing(target):
        yield staging
        for name in contents(staging) if durable else ():
            _flush(staging / name)


@contextlib.contextmanager
def _created(target: Path) -> Iterator[Path]:
    staging = _beside(target, "partial")
    staging.mkdir()
    try:
        yield staging
        staging.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def _refilled(target: Path) -> Iterator[Path]:
    """Staged inside the folder: that is on the same disk, can be written, and is as private."""
    old_files, refill = contents(target), Refill(target)
    for name in old_files:
        require_writable((target / name).parent)
    try:
        refill.new.mkdir(parents=True)
        yield refill.new
        refill.switch(old_files)
    finally:
        refill.settle()


@contextlib.contextmanager
def new_folder(target: Path, durable: bool = True) -> Iterator[Path]:
    """`staged_folder`, for a target that must not hold anything yet."""
    with locked(target):
        require_free(target)
        with staged_folder(target, durable) as folder:
            yield folder


def _real(path: Path) -> Path:
    return Path(os.path.realpath(user_path(path)))


def _beside(path: Path, suffix: str) -> Path:
    return path.parent / f".{path.name}.{suffix}"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
