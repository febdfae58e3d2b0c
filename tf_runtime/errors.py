"""The errors that users see, and how they reach a terminal."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import sys
import sysconfig
import traceback
from typing import Callable, Iterable, Iterator, TextIO

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OUR_PACKAGES = {"torch2pb", "torch_models", "conversion", "torch2pb_host", "tf_runtime"}
_SLIPS = (NameError, AttributeError, AssertionError)  # no input should make our own code raise these
BUG_STATUS = 3

DISK_IS_FULL = [os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)]
_DISK_FAULTS = [*DISK_IS_FULL, os.strerror(errno.EFBIG), os.strerror(errno.EROFS)]
_QUOTED_DISK_FAULT = re.compile(r"[]:;] ({})(?![./\w])".format("|".join(map(re.escape, _DISK_FAULTS))))
_NO_TEMPORARY_FOLDER = "No usable temporary directory"  # how `tempfile` begins, once it has tried every usual one


class Torch2pbError(Exception):
    """The base of every error that is not a bug. Its message is written for the user."""

    exit_status = 2


class InputError(Torch2pbError):
    """A file, option or model that cannot be used. Commands exit with status 2."""


class VerificationError(Torch2pbError):
    """A saved file does not compute what its reference does. Commands exit with status 1."""

    exit_status = 1


@contextlib.contextmanager
def as_input_error(subject: str) -> Iterator[None]:
    """Reports what a library's parser or a user's code raises as bad input. They raise every kind of exception."""
    try:
        yield
    except Torch2pbError:
        raise
    except Exception as error:
        if is_our_slip(error):
            raise
        raise InputError(f"{subject}: {first_line(error)}{users_line(error)}") from error


def is_our_slip(error: BaseException) -> bool:
    """Our own code may run inside a library's, as a callback."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, _SLIPS) and bool(modules) and modules[-1].partition(".")[0] in _OUR_PACKAGES


def users_line(error: BaseException) -> str:
    """The last line of the user's own that ran, ready to follow a message. Empty if there was none."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frames = [
        (frame, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OUR_PACKAGES
        and os.path.isfile(frame.f_code.co_filename)
        and not frame.f_code.co_filename.startswith(libraries)
    ]
    lines = traceback.StackSummary.extract(iter(frames[-1:]))
    return "".join(f"\n  at {line.filename}:{line.lineno}: {line.line}" for line in lines)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error itself, and those that it was raised from."""
    while error:
        yield error
        error = error.__cause__


def disk_fault(error: BaseException) -> str | None:
    """The system's words, if a disk was full or read-only. Libraries and child processes only quote them."""
    for cause in causes(error):
        if isinstance(cause, OSError) and cause.errno and os.strerror(cause.errno) in _DISK_FAULTS:
            return os.strerror(cause.errno)
        quoted = _QUOTED_DISK_FAULT.search(str(cause))
        if quoted:
            return quoted.group(1)
    return None


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def abridged(names: Iterable[object], most: int = 8) -> str:
    listed = [printable(str(name)) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def printable(text: str) -> str:
    """Escape what a terminal would obey, so that labels and file names stay text."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], text)


def say(text: str) -> None:
    try:
        _print(text, sys.stdout)
    except OSError as error:
        if disk_fault(error):
            raise InputError(f"cannot write the standard output ({error.strerror}); redirect it elsewhere") from None
        raise


def note(text: str) -> None:
    """A message that is not the result: it stays out of piped output."""
    try:
        _print(text, sys.stderr)
    except OSError as error:
        if not disk_fault(error):  # a log on a full disk is no reason to stop the work
            raise


def _print(text: str, stream: TextIO) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=stream, flush=True)


def verbose() -> bool:
    return bool(os.environ.get("TORCH2PB_VERBOSE"))


def exit_status_of(command: Callable[[], None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has Chinese
    try:
        command()
    except KeyboardInterrupt:
        note("Interrupted.")
        return 130
    except BrokenPipeError:
        return 141
    except (Torch2pbError, OSError) as error:
        if verbose():
            raise
        way_out = "; free some space, or set TMPDIR to another folder" if _NO_TEMPORARY_FOLDER in str(error) else ""
        note(f"error: {error}{way_out}")
        return getattr(error, "exit_status", 2)
    except MemoryError:
        note("error: there is not enough memory")
        return InputError.exit_status
    except Exception:
        note(traceback.format_exc() + "This is a bug in torch2pb, not in your input. Please report it.")
        return BUG_STATUS
    finally:
        _drop_unwritable(sys.stdout)
        _drop_unwritable(sys.stderr)
    return 0


def _drop_unwritable(stream: TextIO | None) -> None:
    """Otherwise Python fails on it again as it exits, and changes the status."""
    if stream is None:  # it was closed before Python started
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
