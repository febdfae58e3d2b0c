"""`torch2pb.convert`: turn its keywords into a request, and hand that to the pipeline."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tf_runtime.errors import InputError
from tf_runtime.images import ImageSource
from tf_runtime.paths import user_path
from tf_runtime.preprocessing import Preprocessing
from torch2pb.verifying import PathLike, listed, started
from torch_models.deployment import Deployment, deployment_of, kept_graph
from torch_models.evaluation.origins import remember_origin
from torch_models.run import is_run

if TYPE_CHECKING:
    from conversion.examples import Example
    from conversion.request import FreeAxes, Like, Request, Translations
    from conversion.summary import Report


def convert(
    module: object,
    args: object = None,
    out: PathLike | None = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    channels_last: Collection[str] | bool = False,
    dynamic_axes: FreeAxes | None = None,
    like: PathLike | None = None,
    old_inputs: Sequence[str] | None = None,
    old_outputs: Sequence[str] | None = None,
    old_example: PathLike | None = None,
    join_at: Sequence[str] = (),
    range: Sequence[float] | None = None,
    formats: Sequence[str] | None = None,
    signature: str | None = None,
    input_keys: Sequence[str] | None = None,
    output_keys: Sequence[str] | None = None,
    encoded_images: bool = False,
    model_version: int | None = None,
    target: str | None = None,
    runtimes: PathLike | Sequence[PathLike] | None = None,
    backend: str = "native",
    precision: str = "float32",
    examples: Iterable[Example] | None = None,
    max_error: float | None = None,
    verify: bool = True,
    keep_data: bool = False,
    labels: Sequence[str] | None = None,
    preprocessing: Preprocessing | None = None,
    images: Iterable[ImageSource] | None = None,
    translations: Translations | None = None,
    weights: PathLike | None = None,
    random: bool = False,
    onnx_inputs: Sequence[str] | None = None,
    onnx_outputs: Sequence[str] | None = None,
    trust_code: bool = False,
) -> Report:
    """Converts a model, verifies the saved files against it, and writes the bundle `out`.

    A module is run in eval mode, and is left as it was. If anything fails, nothing is written.

    Args:
        module: A `torch.nn.Module` or a method of one; an `ExportedProgram`; a dict of `Signature`s by name; or the
            path of a run, an .onnx, .pt2 or TorchScript file, or a `file.py:function`.
        args: The example: a tensor, a tuple of arguments, or a dict of keyword arguments. A module needs one.
        out: The bundle's folder, which is required. It may be missing, empty, or an earlier bundle.
        input_names: Tensor names for the inputs, in order. By default, the names of `forward`'s arguments.
        output_names: Tensor names for the outputs, in order. By default, the keys of what `forward` returns.
        channels_last: The tensors that clients have as [N,H,W,C], or True for all images. Others keep their layout.
        dynamic_axes: All the free axes, by input and in PyTorch's layout: `{"x": [0, 3]}`, or with ranges,
            `{"x": {0: None, 1: (8, 2048)}}`. By default the batch is free; `{}` fixes every axis.
        like: An old TensorFlow model to stand in for. The bundle gets its contract, and its front and back.
        old_inputs: The tensors that the old model's clients feed, where its graph leaves that open.
        old_outputs: The tensors that they fetch.
        old_example: An .npz file of what they feed, by tensor name or signature key, if that cannot be made up.
        join_at: The old graph's tensors that the model takes and gives, where several would fit.
        range: For a run: what clients feed for black and for white, if not what its recipe says.
        formats: What to write besides the frozen graph: "saved-model", "checkpoint", "tflite" or "tfjs". By default,
            those of the run's recipe, or of the old model.
        signature: The name of the SavedModel's signature; by default "serving_default". This option and the next
            four each ask for a SavedModel.
        input_keys: What the signature calls the inputs, in order.
        output_keys: What the signature calls the outputs, in order.
        encoded_images: The SavedModel of an image classifier takes JPEG and PNG files, and gives labels too.
        model_version: The N of the folder `serving/N`. By default, one more than that of the model it replaces.
        target: The consumer that must run the graph: "1.13", "1.15", "current" or "opencv". The default is "1.15",
            which an older runtime or an old graph lowers.
        runtimes: Python interpreters with a TensorFlow to verify in, besides this one.
        backend: What lowers ONNX to TensorFlow: "native" or "onnx-tf".
        precision: "float32"; "bfloat16" for the frozen graph; or for a TensorFlow Lite model, "float16",
            "int8-weights", "int8" or "integer".
        examples: Real inputs to calibrate and judge reduced precision on: an input, a tuple or a dict for each call.
        max_error: The relative error that reduced precision may have, as a fraction. By default, the precision's.
        verify: Whether to run the saved files and compare them with the model. If not, the bundle says so.
        keep_data: Store the example and real images in the bundle, so that later replays use them too.
        labels: An image classifier's classes, in the order of its scores.
        preprocessing: How its clients prepare an image. With `labels`, this lets `predict` and `evaluate` use it.
        images: Real images to verify on, and to judge reduced precision on. They need a `preprocessing`.
        translations: ONNX translations of your own PyTorch operators, as `torch.onnx.export` takes them in
            `custom_translation_table`.
        weights: A state dict's file, a safetensors file or a checkpoint to load into the module. `FILE:key` chooses
            among several sets of weights.
        random: Allow a model that draws random numbers in eval mode.
        onnx_inputs: Cut an .onnx file, so that these tensors are fed.
        onnx_outputs: Cut an .onnx file, so that these tensors are fetched.
        trust_code: Run a TorchScript file, or the Python file that a run names as its network.

    Raises:
        InputError: The model or an option cannot be used.
        VerificationError: A saved file does not compute what the model does.
    """
    if out is None:
        raise InputError("give the folder to write: convert(module, args, out)")
    if isinstance(module, (str, os.PathLike)):
        module = str(user_path(module))
    run = Path(module) if isinstance(module, str) and is_run(Path(module)) else None

    # The children import TensorFlow while this process imports ONNX and PyTorch, and exports.
    with _collecting_seldom(), started([None, *listed(runtimes)], eager=verify or like is not None) as children:
        from conversion.examples import Examples
        from conversion.graph.targets import DEFAULT_TARGET
        from conversion.pipeline import write_bundle
        from conversion.request import Client, Evidence, Like, Model, Outputs, RealImages, Request, Serving

        model = Model(
            module,
            example=args,
            free_axes=dynamic_axes,
            translations=translations,
            labels=labels,
            preprocessing=preprocessing,
            weights=str(user_path(weights)) if weights else None,
            random=random,
            trust_code=trust_code,
            onnx_inputs=onnx_inputs,
            onnx_outputs=onnx_outputs,
        )
        old_graph = Like(
            _path(like),
            old_inputs,
            old_outputs,
            example=_path(old_example),
            join_at=join_at,
            kept=kept_graph(module),
            sets_target=target is None,
        )
        serving = Serving(signature, input_keys, output_keys, encoded_images, model_version)
        request = Request(
            model,
            Client(input_names, output_names, channels_last, range, like=old_graph if like else None),
            Outputs(formats or (), target or DEFAULT_TARGET, precision, backend, serving=serving),
            Evidence(verify, keep_data, None, None if examples is None else Examples.read(examples), max_error),
        )
        if run:
            request = _for_run(deployment_of(run, trust_code), request, old_graph)
        if images is not None:
            real = RealImages.read(images, request.model.preprocessing)
            request = replace(request, evidence=replace(request.evidence, images=real))
        report = write_bundle(request, user_path(out), children)
    if run:
        remember_origin(report.bundle, run)
    return report


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Importing and exporting make millions of objects, and hardly any garbage. So the search for it can wait."""
    own = gc.get_threshold()
    gc.set_threshold(100_000, 10, 100)
    try:
        yield
    finally:
        gc.set_threshold(*own)


def _path(name: PathLike | None) -> Path | None:
    return user_path(name) if name else None


def _for_run(own: Deployment, request: Request, old_graph: Like) -> Request:
    """Copies what the run knows into the request."""
    from conversion.request import RealImages

    model, client, outputs, evidence = request.model, request.client, request.outputs, request.evidence
    model = replace(model, what=own.module, example=own.example, labels=own.labels)
    if own.recipe:
        model = replace(model, preprocessing=own.recipe.preprocessing, recipe=own.recipe.name)
        outputs = replace(outputs, usual_formats=own.recipe.formats)
    client = replace(client, contract=own.contract)
    if client.like or not own.contract:
        client = replace(client, like=replace(old_graph, after_front=own.after_front, new_classes=own.has_new_classes))
    evidence = replace(evidence, accuracy=own.accuracy)
    if own.samples:
        evidence = replace(evidence, images=RealImages(*own.samples))
    return replace(request, model=model, client=client, outputs=outputs, evidence=evidence)
