"""Fit a run's classifier, which takes [N,C,H,W] images and gives logits, to its recipe's contract."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from conversion.fitting.ports import Fitting, Input, Output, to_first
from conversion.request import Client, Model
from tf_runtime.contract import TensorSpec, fits
from tf_runtime.errors import InputError
from tf_runtime.preprocessing import Preprocessing

_ENDING_OF_ROLE = {"logits": None, "probabilities": "Softmax", "class": "ArgMax"}


def fit_to_recipe(model: Model, client: Client) -> Fitting:
    contract = client.contract
    assert contract and model.preprocessing
    outputs = [Output(spec, 0, _ENDING_OF_ROLE[spec.role or "logits"]) for spec in contract.outputs]
    ignored = [spec for spec in contract.inputs if spec.role == "ignored"]
    fitting = Fitting([_image_input(contract.image, model.preprocessing)], outputs, ignored)
    return fitting.fed_pixels(model.preprocessing, client.pixel_range)


def _image_input(spec: TensorSpec, preprocessing: Preprocessing) -> Input:
    height, width, channels = preprocessing.shape
    image = [channels, height, width] if preprocessing.channels_first else [height, width, channels]
    order = None if preprocessing.channels_first else to_first(4)
    sizes = (spec.shape or [])[1:]
    if fits(sizes, image):
        return Input(replace(spec, shape=[None, *image]), np.dtype(np.float32), order=order)
    is_flat = sizes == [math.prod(image)] or (channels == 1 and sizes == [height, width])
    if not is_flat:
        raise InputError(f"the recipe's input {spec} cannot hold its images, which are {image}")
    return Input(replace(spec, shape=[None, *sizes]), np.dtype(np.float32), [-1, *image], order)
