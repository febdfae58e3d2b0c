"""A web page that runs the model in TensorFlow.js. Whatever came from a user or a graph reaches it as JSON."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import asdict
from importlib import resources

import jinja2
import numpy as np

from conversion.writers.clients.feeds import is_setting
from tf_runtime.arrays import dtype_name
from tf_runtime.contract import STRING, TensorSpec
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, Manifest
from tf_runtime.tfjs import key_of, narrow_type
from tf_runtime.vectors import Case
from torch2pb_host.tfjs.package import PACKAGE, SCRIPT, SCRIPT_SHA256, VERSION

LIBRARY_URL = f"https://cdn.jsdelivr.net/npm/{PACKAGE}@{VERSION}/{SCRIPT}"


def tfjs_client(manifest: Manifest, cases: Sequence[Case]) -> str:
    contract = manifest.contract
    template = jinja2.Template(resources.files(__package__).joinpath("tfjs.html.jinja").read_text("utf-8"))
    return template.render(
        library=LIBRARY_URL,
        integrity="sha256-" + base64.b64encode(bytes.fromhex(SCRIPT_SHA256)).decode(),
        model=FILE_OF_FORMAT["tfjs"],
        manifest=MANIFEST,
        image=_image_settings(manifest),
        feeds=[_sample(spec, cases) for spec in contract.required_inputs],
        fetches=list(map(key_of, contract.output_names)),
    )


def _image_settings(manifest: Manifest) -> dict[str, object] | None:
    """None unless the bundle labels images."""
    contract, preprocessing = manifest.contract, manifest.preprocessing
    if not (preprocessing and manifest.labels and len(contract.required_inputs) == 1):
        return None
    image, scores = contract.image, contract.scores
    return {
        "preprocessing": asdict(preprocessing),
        "input": key_of(image.name),
        "dtype": _type_of(image),
        "shape": [(image.shape or [None])[0] or 1, *preprocessing.fed_shape(image)],
        "scores": key_of(scores.name),
        "givesClass": scores.role == "class",
    }


def _sample(spec: TensorSpec, cases: Sequence[Case]) -> dict[str, object]:
    """Zeros in the shape of a stored case, or that case's own values if they are settings."""
    example = next((case.inputs[spec.name] for case in cases if spec.name in case.inputs), None)
    shape = [size or 1 for size in spec.shape or ()] if example is None else list(np.shape(example))
    sample = {"key": key_of(spec.name), "shape": shape, "dtype": _type_of(spec)}
    if spec.dtype == STRING:
        return {**sample, "filler": ""}
    if example is not None and is_setting(example):
        return {**sample, "values": example.ravel().tolist()}
    return {**sample, "filler": 0}


def _type_of(spec: TensorSpec) -> str:
    return dtype_name(narrow_type(spec.numpy_dtype))
