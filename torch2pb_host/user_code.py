"""Run the Python files that a user names."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tf_runtime.errors import InputError, as_input_error


@contextlib.contextmanager
def neighbours_importable(file: str) -> Iterator[None]:
    """As for a script, but only for a while."""
    folder = str(Path(file).absolute().parent)
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the file may have tidied the path itself
            sys.path.remove(folder)


def import_file(file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"torch2pb_user_{Path(file).stem}", file)
    if not (Path(file).is_file() and spec and spec.loader):
        raise InputError(f"there is no Python file {file}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with neighbours_importable(file), as_input_error(f"{file} failed"):
        spec.loader.exec_module(module)
    return module


def file_of(reference: str) -> str:
    return reference.rpartition(":")[0] or reference


def call_function(reference: str, *arguments: object) -> object:
    """`reference` is file.py:function."""
    file, name = file_of(reference), reference.rpartition(":")[2]
    function = getattr(import_file(file), name, None)
    if not callable(function):
        raise InputError(f"{file} has no function {name}")
    with neighbours_importable(file), as_input_error(f"{reference} failed"):
        return function(*arguments)
