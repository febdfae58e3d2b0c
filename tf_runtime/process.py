"""One life of the child: start it, exchange messages with it, and say why it died."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any, Mapping, Tuple

import numpy as np

from .errors import InputError, verbose
from .memory import OUT_OF_MEMORY, WAY_OUT, kills_for_memory
from .messages import Message, receive, send

Answer = Tuple[Any, "list[np.ndarray]"]  # a JSON value, and arrays

# Loads this package by its path: putting its parent on sys.path would show an old Python our own site-packages.
# Replies get a private copy of stdout, so that nothing a library prints can mix with them.
_BOOTSTRAP = """
import os, sys
sys.path = [entry for entry in sys.path if entry]
replies = os.dup(1); os.dup2(2, 1)
if sys.version_info < (3, 7): sys.exit("it needs Python 3.7 or later")
import importlib.util
spec = importlib.util.spec_from_file_location("tf_runtime", sys.argv[1])
sys.modules["tf_runtime"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["tf_runtime"])
from tf_runtime.worker import serve
serve(replies)
"""
_KILLED = (-9, 128 + 9)  # SIGKILL, as Python reports it, and as a wrapper script does
_FAILED_ALLOCATIONS = ("std::bad_alloc", "MemoryError", "out of memory")  # in the last words of C++, Python and LLVM


class ChildBug(AssertionError):
    """Our own code failed in the child. Being an AssertionError, it is never taken for bad input on its way up."""


class Process:
    """For one thread at a time, except `kill`. It ends when it is closed or dropped, or when this process ends."""

    def __init__(self, python: str, environment: Mapping[str, str], timeout: float) -> None:
        self._python, self._timeout = python, timeout
        self._kills_before = kills_for_memory()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (close() closes it)
        try:
            self._popen = subprocess.Popen(
                [python, "-c", _BOOTSTRAP, str(Path(__file__).with_name("__init__.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if verbose() else self._log,
                start_new_session=True,
                env=environment,
            )
        except OSError as error:
            self._log.close()
            raise InputError(f"cannot start the Python interpreter {python}: {error.strerror}") from None
        assert self._popen.stdin and self._popen.stdout
        self._requests, self._replies = self._popen.stdin, self._popen.stdout
        self.pid = self._popen.pid
        self.close = weakref.finalize(self, _close, self._popen, self._log, os.getpid())
        self._why_killed: str | None = None
        self._reply_is_due = False
        self._version: str | None = None

    @property
    def usable(self) -> bool:
        """Not after a call that was cut short: the next caller would get its reply."""
        return self.close.alive and not (self._reply_is_due or self._why_killed)

    def version(self) -> str:
        """Waits for the child's greeting, which it sends once it has imported TensorFlow."""
        if self._version is None:
            greeting, _ = self._exchange([])
            if "error" in greeting:
                self.close()
                raise InputError(f"{greeting['error']} (in {self._python})")
            self._version = greeting["value"]
        return self._version

    def ask(self, request: Message) -> Answer:
        self.version()
        reply, arrays = self._exchange(request)
        if "error" in reply:
            raise InputError(reply["error"])
        return reply["value"], arrays

    def tell(self, notice: Message) -> None:
        """Sends a message that has no reply. If the child is gone, the next `ask` says so."""
        with contextlib.suppress(OSError, ValueError):
            send(self._requests, notice)

    def kill(self, why: str) -> None:
        self._why_killed = why
        _kill(self._popen)

    def _exchange(self, request: Message) -> tuple[dict[str, Any], list[np.ndarray]]:
        too_slow = f"gave no answer in {self._timeout:g} seconds; TORCH2PB_TIMEOUT sets that limit"
        watchdog = threading.Timer(self._timeout, self.kill, [too_slow])
        watchdog.daemon = True
        self._reply_is_due = True
        try:
            watchdog.start()
            send(self._requests, request)
            reply, arrays = receive(self._replies)
            self._reply_is_due = False
        except TimeoutError:  # an OSError, but from the caller's own alarm: pipes have no timeout
            raise
        except (EOFError, OSError, ValueError, TypeError):
            watchdog.cancel()
            raise InputError(f"TensorFlow in {self._python} {self._cause_of_death()}") from None
        finally:
            watchdog.cancel()
            if self._reply_is_due:
                self.close()
            elif watchdog.is_alive():
                watchdog.join()
        if "bug" in reply:
            raise ChildBug(f"in the child that runs TensorFlow, {self._python}:\n{reply['bug']}")
        return reply, arrays

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(1)
        status = self._popen.returncode
        if self._why_killed:
            return self._why_killed
        if status is None:
            return "answered with something else: is that a Python interpreter?"
        if status in _KILLED:
            return self._cause_of_killing()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        if any(sign in line for line in last_words for sign in _FAILED_ALLOCATIONS):
            return OUT_OF_MEMORY
        return ": ".join([f"stopped with status {status}", *last_words])

    def _cause_of_killing(self) -> str:
        kills = kills_for_memory()
        if kills is None:
            return f"was killed, probably because it {OUT_OF_MEMORY}"
        if kills != self._kills_before:
            return f"was killed because it {OUT_OF_MEMORY}"
        return f"was killed by another program. If that was for taking too much memory: {WAY_OUT}"


def _kill(popen: subprocess.Popen[bytes]) -> None:
    """The interpreter may be a wrapper script, so its whole group goes, where the system has those."""
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg") and popen.returncode is None:
            os.killpg(popen.pid, signal.SIGKILL)
    popen.kill()


def _close(popen: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:
        _kill(popen)
        popen.wait()
    else:  # a fork: the child is its parent's, and lives on
        popen.returncode = 0
    for stream in (popen.stdin, popen.stdout, log):
        with contextlib.suppress(OSError):
            getattr(stream, "raw", log).close()  # below the buffer, which may hold part of a request
