"""`torch2pb.convert`: choose the source, and hand it to the conversion."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_runtime.errors import InputError
from tf_runtime.images import ImageSource
from tf_runtime.paths import user_path
from tf_runtime.preprocessing import Preprocessing
from torch2pb.origins import remember_origin
from torch2pb.verifying import PathLike, listed, started
from torch2pb_host.user_code import call_function
from torch_models.run import is_run, load_classifier, read_run, read_samples

if TYPE_CHECKING:
    from conversion.fitting.to_client import Client
    from conversion.pipeline import Report
    from conversion.request import Options


def convert(
    module: Any,
    args: Any = None,
    out: PathLike | None = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    channels_last: Collection[str] | bool = False,
    dynamic_axes: Mapping[str, Iterable[int] | Mapping[int, object]] | None = None,
    like: PathLike | None = None,
    old_inputs: Sequence[str] | None = None,
    old_outputs: Sequence[str] | None = None,
    range: Sequence[float] | None = None,
    formats: Sequence[str] | None = None,
    runtimes: PathLike | Sequence[PathLike] | None = None,
    backend: str = "native",
    precision: str = "float32",
    verify: bool = True,
    keep_data: bool = False,
    labels: Sequence[str] | None = None,
    preprocessing: Preprocessing | None = None,
    images: Iterable[ImageSource] | None = None,
    translations: Mapping[Any, Callable[..., Any]] | None = None,
    trust_code: bool = False,
) -> Report:
    """Writes the bundle `out`, or raises. docs/converting.md describes each option.

    `module` is a torch.nn.Module with example `args`, an exported program, or the path of a run, an .onnx file,
    a .pt2 file or a file.py:function.
    """
    if out is None:
        raise InputError("give the folder to write: convert(module, args, out)")
    if isinstance(module, (str, os.PathLike)):
        module = str(user_path(module))
    out, like = user_path(out), like and user_path(like)
    run = Path(module) if isinstance(module, str) and is_run(Path(module)) else None
    if run:
        preprocessing = read_run(run).recipe.preprocessing
    if images is not None and preprocessing is None:
        raise InputError("real images need a preprocessing to turn them into the model's input")
    # The children import TensorFlow while this process imports PyTorch and exports.
    with started([None, *listed(runtimes)], eager=verify or like is not None) as children:
        from conversion.pipeline import write_bundle
        from conversion.request import Options

        options = Options(
            input_names, output_names, channels_last, formats or (), backend, precision, verify, keep_data
        )
        options, target = replace(options, labels=labels, preprocessing=preprocessing), None
        if preprocessing and images is not None:
            pixels = np.array([preprocessing.pixels(image) for image in images])
            if not len(pixels):
                raise InputError("images is empty")
            options = replace(options, held_out=pixels[np.arange(len(pixels)) % 8 != 7], calibration=pixels[7::8])
        if like is not None:
            from conversion.deployed.like import read_client

            target = read_client(Path(like), old_inputs, old_outputs, children[0])
        notes = []
        if run:
            takes_bytes = target is not None and target.contract.required_inputs[0].dtype == "uint8"
            range = range or ([0, 255] if takes_bytes else None)
            module, args, options, own_target = _from_run(run, options, range, trust_code)
            if like is not None and target and verify and options.held_out is not None:
                from conversion.deployed.like import compare_on_images

                labels_now = module.classify(options.held_out[:128])
                notes = [compare_on_images(Path(like), target, options, labels_now, range is None, children[0])]
            target = target or own_target
        elif range:
            raise InputError("--range is for a run; a model of your own takes the values that it is fed")
        source = functools.partial(_source, module, args, dynamic_axes, input_names, translations)
        report = write_bundle(source, Path(out), options, target, children)
        if run:
            remember_origin(report.bundle, run)
        return replace(report, notes=report.notes + notes)


def _from_run(
    folder: Path, options: Options, range: Sequence[float] | None, trust_code: bool
) -> tuple[Any, Any, Options, Client]:
    from conversion.fitting.to_client import Client

    run, samples = read_run(folder), read_samples(folder)
    if options.input_names or options.output_names or options.channels_last:
        raise InputError("a run's tensor names and layout come from its recipe, or from --like")
    preprocessing = replace(run.recipe.preprocessing, range=list(map(float, range or run.recipe.preprocessing.range)))
    height, width, channels = preprocessing.shape
    options = replace(
        options,
        formats=options.formats or run.recipe.formats,
        recipe=run.recipe.name,
        labels=run.labels,
        preprocessing=preprocessing,
        held_out=samples.get("held_out") if options.held_out is None else options.held_out,
        calibration=samples.get("training") if options.held_out is None else options.calibration,
    )
    example = np.random.default_rng(0).choice(
        np.linspace(preprocessing.range[0], preprocessing.range[1], 256), [2, channels, height, width]
    )
    target = Client(run.recipe.contract(len(run.labels)), [height, width, channels], preprocessing.channels_first)
    return load_classifier(folder, trust_code, range), example.astype(np.float32), options, target


def _source(module: Any, args: Any, dynamic_axes: Any, input_names: Any, translations: Any) -> Any:
    """A context manager that gives a `conversion.sources.source.Source`."""
    if isinstance(module, (str, os.PathLike)):
        path = Path(module)
        if path.suffix.lower() in (".onnx", ".pt2") and dynamic_axes is not None:
            raise InputError(f"{path} has the free axes that it was exported with; export it again to change them")
        if path.suffix.lower() == ".onnx":
            from conversion.sources.onnx_file import onnx_source

            return contextlib.nullcontext(onnx_source(path, [args] if isinstance(args, np.ndarray) else args))
        if path.suffix.lower() == ".pt2":
            from conversion.sources.pytorch.archive import load_program

            module = load_program(path)
        elif ".py:" in str(module):
            module, args = _from_function(str(module), args)
        else:
            found = "is not a run, an .onnx or .pt2 file, or a file.py:function" if path.exists() else "does not exist"
            raise InputError(f"{module} {found}")
    from torch.export import ExportedProgram

    from conversion.sources.pytorch.source import module_source, program_source

    if isinstance(module, ExportedProgram):
        return contextlib.nullcontext(program_source(module, translations))
    return module_source(module, args, dynamic_axes, input_names, translations)


def _from_function(reference: str, args: Any) -> tuple[Any, Any]:
    result = call_function(reference)
    module, example = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if args is None and example is None:
        raise InputError(f"{reference} must return (module, example_inputs), or else give --input-shape or --example")
    return module, example if args is None else args
