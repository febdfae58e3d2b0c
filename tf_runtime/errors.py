"""The errors that users see, and how they reach a terminal."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from typing import Callable, Iterable, Iterator

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Torch2pbError(Exception):
    exit_status = 2


class InputError(Torch2pbError):
    """A file, option or model that cannot be used."""


class VerificationError(Torch2pbError):
    """TensorFlow does not compute what PyTorch did."""

    exit_status = 1


@contextlib.contextmanager
def as_input_error(subject: str) -> Iterator[None]:
    """Report whatever a library or a user's code raises as bad input. Parsers raise every kind of exception."""
    try:
        yield
    except Torch2pbError:
        raise
    except Exception as error:
        raise InputError(f"{subject}: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def abridged(names: Iterable[object], most: int = 8) -> str:
    listed = [printable(str(name)) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def printable(text: str) -> str:
    """Escape what a terminal would obey, so that labels and file names stay text."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], text)


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), flush=True)


def note(text: str) -> None:
    """A message that is not the result: it stays out of piped output."""
    with contextlib.redirect_stdout(sys.stderr):
        say(text)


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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains too
        return 141
    except (Torch2pbError, OSError) as error:
        if verbose():
            raise
        note(f"error: {error}")
        return getattr(error, "exit_status", 2)
    return 0
