"""Python environments for the tools that cannot share ours, kept in the user's cache folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_runtime.errors import InputError, note
from torch2pb_host.storage import cache_folder, locked


def environment(name: str, version: str, requirements: Sequence[str]) -> Path:
    """The interpreter of an environment with Python `version` and `requirements`. It is built on first use."""
    digest = hashlib.sha256(repr([version, *requirements]).encode()).hexdigest()[:8]
    folder = cache_folder() / "environments" / f"{name}-{digest}"
    python = folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    with locked(folder, wait=True):
        if not ((folder / "ready").exists() and python.exists()):
            note(f"Setting up {name} in {folder}. This happens once, and takes a minute or two.")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            output_of(_find_python(version, folder / "base"), "-m", "venv", folder / "venv")
            output_of(python, "-m", "pip", "install", "--upgrade", "pip")
            output_of(python, "-m", "pip", "install", *requirements)
            (folder / "ready").touch()
    return python


def _find_python(version: str, spare: Path) -> str:
    for candidate in _candidates(version, spare):
        with contextlib.suppress(OSError, InputError):  # a pyenv shim is on PATH even when its version is not active
            if output_of(candidate, "--version").startswith(f"Python {version}."):
                return candidate
    raise InputError(f"Python {version} is needed, and was found neither on PATH nor through pyenv or micromamba")


def _candidates(version: str, spare: Path) -> Iterator[str]:
    yield from (sys.executable, f"python{version}")
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, sorted(pyenv.glob(f"versions/{version}.*/bin/python")))
    if shutil.which("micromamba"):
        output_of("micromamba", "create", "--yes", "--prefix", spare, "--channel", "conda-forge", f"python={version}")
        yield str(spare / ("python.exe" if os.name == "nt" else "bin/python"))


def output_of(*command: str | Path) -> str:
    words = list(map(str, command))
    finished = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        raise InputError(f"{' '.join(words)} failed: {(finished.stderr.strip() or '?').splitlines()[-1]}")
    return finished.stdout
