"""The learnt scale and shift of a layer norm, or the scale of an RMS norm."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.layer_folding import channel_step
from conversion.graph.passes.shared_weights import tied_weights
from conversion.graph.passes.work_saving.wiring import Builder, Wiring, is_dense, planned


class Affine(NamedTuple):
    """Each has one value, or one for each channel."""

    scale: np.ndarray
    shift: np.ndarray


@planned
def fold_norms_into_layers(wiring: Wiring) -> dict[Tensor, Builder]:
    """Where only dense layers follow. Not into tied weights, which would then be stored twice.

    before:  MatMul(Reshape(LayerNorm(x, scale, shift)), W)
    after:   MatMul(Reshape(LayerNorm(x, 1, 0)), scale * W) + shift @ W
    """
    affines = {tensor: affine for tensor in wiring.order if (affine := _affine_of(tensor))}
    followers = {norm: layers for norm in affines if (layers := _layers_after(norm, wiring))}
    tied = tied_weights(wiring.constants) if followers else set()
    builders: dict[Tensor, Builder] = {}
    for norm, layers in followers.items():
        if not any(layer.inputs[1] in tied or len(wiring.users[layer.inputs[1]]) > 1 for layer in layers):
            builders[norm] = _without_affine
            builders |= dict.fromkeys(layers, functools.partial(_with_affine, affines[norm]))
    return builders


def _affine_of(tensor: Tensor) -> Affine | None:
    if step := channel_step(tensor, ("Mul",)):
        return Affine(step.values, np.zeros(1)) if tensor.rank > 2 else None  # `fold_scale_before_layer` has the rest
    if tensor.op != "LayerNorm" or tensor.dtype not in (np.float32, np.float64):
        return None
    _, scale, shift = tensor.inputs
    if not all(x.is_constant and x.rank <= 1 and np.isfinite(x.value).all() for x in (scale, shift)):
        return None
    return Affine(scale.value.reshape(-1), shift.value.reshape(-1))


def _layers_after(x: Tensor, wiring: Wiring) -> list[Tensor]:
    """Empty, unless all of `x` goes into dense layers, with its channels as they are."""
    layers = []
    for user in wiring.users[x]:
        keeps_channels = user.op == "Reshape" and user.shape[-1:] == x.shape[-1:]
        keeps_channels |= user.op == "Transpose" and g.stored(user)[1][-1] == x.rank - 1
        found = _layers_after(user, wiring) if keeps_channels else [user] if is_dense(user) else []
        if not found:
            return []
        layers += found
    return layers


def _without_affine(norm: Tensor) -> Tensor:
    if step := channel_step(norm, ("Mul",)):
        return step.x
    return norm.with_inputs(norm.inputs[0], g.constant(1, norm.dtype), g.constant(0, norm.dtype))


def _with_affine(affine: Affine, layer: Tensor) -> Tensor:
    rows, weights = layer.inputs
    bias = np.broadcast_to(affine.shift, len(weights.value)).astype(layer.dtype) @ weights.value
    return layer.with_inputs(rows, g.constant(weights.value * affine.scale[:, None])) + bias
