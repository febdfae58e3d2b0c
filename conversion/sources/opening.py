"""From whatever the user named to a source. PyTorch is imported only for the sources that need it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conversion.request import Model
from conversion.sources.onnx_file import onnx_source
from conversion.sources.source import Source
from tf_runtime.errors import InputError
from torch2pb_host.user_code import call_function, file_of, neighbours_importable


@contextlib.contextmanager
def open_source(model: Model, input_names: Sequence[str] | None = None) -> Iterator[Source]:
    """The free axes may name inputs by the client's `input_names` too."""
    if not isinstance(model.what, str):
        with _from_object(model, input_names) as source:
            yield source
    elif ".py:" in model.what:
        # A model may import a neighbour as late as in its forward().
        with neighbours_importable(file_of(model.what)), _from_object(_built(model), input_names) as source:
            yield source
    else:
        yield _from_file(Path(model.what), model)


def _built(model: Model) -> Model:
    result = call_function(str(model.what))
    module, example = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if model.example is None and example is None:
        raise InputError(f"{model.what} must return (module, example_inputs), or else give --input-shape or --example")
    return replace(model, what=module, example=example if model.example is None else model.example)


def _from_object(model: Model, input_names: Sequence[str] | None) -> contextlib.AbstractContextManager[Source]:
    from torch.export import ExportedProgram

    from conversion.sources.pytorch.source import module_source, program_source

    if isinstance(model.what, ExportedProgram):
        return contextlib.nullcontext(program_source(model.what, model.translations))
    return module_source(model.what, model.example, model.free_axes, input_names, model.translations)


def _from_file(path: Path, model: Model) -> Source:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        found = "is not a run, an .onnx or .pt2 file, or a file.py:function" if path.exists() else "does not exist"
        raise InputError(f"{path} {found}")
    if model.free_axes is not None:
        raise InputError(f"{path} has the free axes that it was exported with; export it again to change them")
    if suffix == ".onnx":
        return onnx_source(path, _arrays(model.example))
    from conversion.sources.pytorch.archive import load_program
    from conversion.sources.pytorch.source import program_source

    return program_source(load_program(path), model.translations)


def _arrays(example: object) -> list[np.ndarray] | None:
    if example is None:
        return None
    return list(map(np.asarray, example if isinstance(example, (tuple, list)) else [example]))
