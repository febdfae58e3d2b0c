"""Find Node and TensorFlow.js. The package is installed once, in the user's cache folder."""

from __future__ import annotations

import shutil
from pathlib import Path

from tf_runtime.errors import InputError, note
from tf_runtime.manifest import checksum
from torch2pb_host.interpreters import output_of
from torch2pb_host.storage import cache_folder, locked

VERSION = "4.22.0"
SCRIPT = "dist/tf.es2017.min.js"  # the whole library in one file, for Node and for browsers
SCRIPT_SHA256 = "a1f9e32fd9b373cf394905050cf0c8c66238b34925846c065db00d2a34d1c040"
PACKAGE = "@tensorflow/tfjs"


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise InputError(f"{name} is not on PATH")
    return path


def library() -> Path:
    """A copy in the user's project serves if it is the very release, so a stranger's folder cannot have code run."""
    here = Path.cwd()
    projects = (folder / "node_modules" for folder in (here, *here.parents))
    return (next(filter(_has_release, projects), None) or cached_modules()) / PACKAGE / SCRIPT


def cached_modules() -> Path:
    folder = cache_folder() / "environments" / f"tfjs-{VERSION}"
    modules = folder / "node_modules"
    with locked(folder, wait=True):
        if not _has_release(modules):
            npm = program("npm")
            note(f"Setting up TensorFlow.js in {folder}. This happens once.")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            options = "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"
            output_of(npm, "install", "--prefix", folder, *options, f"{PACKAGE}@{VERSION}")
            if not _has_release(modules):
                raise InputError(f"what npm installed is not the release {VERSION} of {PACKAGE}")
    return modules


def _has_release(modules: Path) -> bool:
    script = modules / PACKAGE / SCRIPT
    try:
        return script.is_file() and checksum(script) == SCRIPT_SHA256
    except OSError:
        return False
