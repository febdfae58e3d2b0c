"""Run the Python files that a user names."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from typing import Any

from tf_runtime.errors import InputError, as_input_error


def import_file(file: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"torch2pb_user_{Path(file).stem}", file)
    if not (Path(file).is_file() and spec and spec.loader):
        raise InputError(f"there is no Python file {file}")
    sys.path.insert(0, str(Path(file).absolute().parent))  # as for a script, its neighbours can be imported
    with as_input_error(f"{file} failed"):
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


def call_function(reference: str, *arguments: Any) -> Any:
    file, _, name = reference.rpartition(":")
    with as_input_error(f"{reference} failed"):
        return getattr(import_file(file or name), name)(*arguments)
