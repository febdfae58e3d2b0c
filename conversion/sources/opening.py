"""From whatever the user named to a source. PyTorch is imported only for the sources that need it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from conversion.request import Client, Model
from conversion.sources.onnx_file import onnx_source
from conversion.sources.source import Source
from tf_runtime.errors import InputError
from torch2pb_host.user_code import call_function, file_of, neighbours_importable


@contextlib.contextmanager
def built(model: Model) -> Iterator[Model]:
    """With what a file.py:function returns in its place."""
    if not (isinstance(model.what, str) and ".py:" in model.what):
        yield model
        return
    with neighbours_importable(file_of(model.what)):  # a model may import a neighbour as late as in its forward()
        yield _called(model)


@contextlib.contextmanager
def open_source(model: Model, client: Client) -> Iterator[Source]:
    """The model is not a file.py:function: `built` has called that."""
    with contextlib.ExitStack() as stack:
        if isinstance(model.what, str) and not _is_onnx(model.what):
            model = _loaded(Path(model.what), model)
        if isinstance(model.what, str):
            _require_no_weights(model)
            yield onnx_source(Path(model.what), model, client.input_names or ())
        else:
            yield stack.enter_context(_from_object(model, client))


def _is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _called(model: Model) -> Model:
    result = call_function(str(model.what))
    if isinstance(result, Mapping):  # of signatures
        return replace(model, what=result)
    module, example = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if model.example is None and example is None and not model.usual_example:
        raise InputError(f"{model.what} must return (module, example_inputs), or else give --input-shape or --example")
    return replace(model, what=module, example=example if model.example is None else model.example)


def _loaded(path: Path, model: Model) -> Model:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    from conversion.sources.pytorch.archive import load_program
    from conversion.sources.pytorch.scripted.file import is_torchscript, load_script

    if path.suffix.lower() == ".pt2":
        return replace(model, what=load_program(path))
    if not is_torchscript(path):
        advice = _advice_on(path)
        raise InputError(f"{path} is not a run, an .onnx, .pt2 or TorchScript file, or a file.py:function.{advice}")
    script = load_script(path, model.trust_code)
    if model.example is None:
        raise InputError(f"{path} holds no example inputs: give --input-shape or --example")
    return replace(model, what=script)


def _advice_on(path: Path) -> str:
    """For something that is no source, by what its name suggests that it is."""
    suffix = path.suffix.lower()
    if suffix == ".py":
        return f" Name the function that builds the model, as in {path}:build."
    if suffix in (".pb", ".meta", ".h5") or (path / "saved_model.pb").is_file():
        return " For a TensorFlow model, see torch2pb import, and --like."
    return " For a file of weights, give file.py:function --weights FILE." if path.is_file() else ""


def _from_object(model: Model, client: Client) -> contextlib.AbstractContextManager[Source]:
    from torch.export import ExportedProgram

    from conversion.sources.pytorch.source import module_source, program_source

    if model.onnx_inputs or model.onnx_outputs:
        raise InputError("only an .onnx file can be cut; make a module's forward() take and give those tensors")
    if not isinstance(model.what, ExportedProgram):
        if model.example is None and model.usual_example:
            model = replace(model, example=model.usual_example())
        return module_source(model, client.input_names or (), needs_batch=client.contract is not None)
    _require_no_weights(model)
    if model.free_axes is not None:
        raise InputError("a program has the free axes that it was exported with; export it again to change them")
    return contextlib.nullcontext(program_source(model.what, model))


def _require_no_weights(model: Model) -> None:
    if model.weights:
        raise InputError("weights can be loaded into a module only, such as one from a file.py:function")
