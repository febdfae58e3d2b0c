"""`torch2pb.convert`: turn its keywords into a request, and hand that to the pipeline."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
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
    """Writes the bundle `out`, or raises. docs/converting.md describes each option.

    `module` is a torch.nn.Module with example `args`, an exported program, or the path of a run, an .onnx, .pt2
    or TorchScript file or a file.py:function. Or it is a dict of named signatures, as in docs/serving.md.
    """
    if out is None:
        raise InputError("give the folder to write: convert(module, args, out)")
    if isinstance(module, (str, os.PathLike)):
        module = str(user_path(module))
    run = Path(module) if isinstance(module, str) and is_run(Path(module)) else None

    # The children import TensorFlow while this process imports ONNX and PyTorch, and exports.
    with started([None, *listed(runtimes)], eager=verify or like is not None) as children:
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
    if own.samples:
        evidence = replace(evidence, images=RealImages(*own.samples))
    return replace(request, model=model, client=client, outputs=outputs, evidence=evidence)
