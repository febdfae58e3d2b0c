"""Fit a model to the names and layout that the user gives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from conversion.fitting.ports import Fitting, Input, Output, own_contract, own_ending, permuted, to_first, to_last
from conversion.request import Client, Model
from conversion.sources.source import Source
from tf_runtime.contract import Contract, TensorSpec, tensor_name
from tf_runtime.errors import InputError, abridged


def fit_by_options(source: Source, model: Model, client: Client) -> Fitting:
    own = named_contract(source, client)
    moved = channels_last_names(own, client.channels_last)
    inputs = [_input(spec, spec.name in moved) for spec in own.inputs]
    outputs = [_output(spec, index, spec.name in moved) for index, spec in enumerate(own.outputs)]
    if model.labels:  # a classifier: its first output holds the scores
        role = "probabilities" if own_ending(source.model.graph.outputs[0]) == "Softmax" else "logits"
        outputs[0] = replace(outputs[0], spec=replace(outputs[0].spec, role=role))
    fitting = Fitting(inputs, outputs)
    return fitting.fed_pixels(model.preprocessing, client.pixel_range) if model.preprocessing else fitting


def named_contract(source: Source, client: Client) -> Contract:
    """The model's own tensors, under the names that the user gives them."""
    own = own_contract(source)
    inputs = _renamed(own.inputs, client.input_names, "input")
    return Contract(inputs, _renamed(own.outputs, client.output_names, "output"))


def channels_last_names(own: Contract, channels_last: Collection[str] | bool) -> set[str]:
    specs = {spec.name: spec for spec in own.inputs + own.outputs}
    if isinstance(channels_last, bool):
        return {name for name, spec in specs.items() if channels_last and len(spec.shape or ()) >= 4}
    names = set(map(tensor_name, listed(channels_last)))
    if unknown := sorted(names - specs.keys()):
        raise InputError(f"channels_last names {abridged(unknown)}, but the tensors are {abridged(specs)}")
    for name in sorted(names):
        if len(specs[name].shape or ()) < 3:
            raise InputError(f"channels_last names {specs[name]}, which has no axes after its channels")
    return names


def _input(spec: TensorSpec, is_channels_last: bool) -> Input:
    if not is_channels_last:
        return Input(spec, np.dtype(spec.dtype))
    return Input(_channels_last(spec), np.dtype(spec.dtype), order=to_first(len(spec.shape or ())))


def _output(spec: TensorSpec, index: int, is_channels_last: bool) -> Output:
    if not is_channels_last:
        return Output(spec, index)
    return Output(_channels_last(spec), index, order=to_last(len(spec.shape or ())))


def _channels_last(spec: TensorSpec) -> TensorSpec:
    shape = spec.shape or []
    return replace(spec, shape=permuted(shape, to_last(len(shape))))


def listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _renamed(specs: list[TensorSpec], names: Sequence[str] | None, kind: str) -> list[TensorSpec]:
    if not names:
        return specs
    names = listed(names)
    if len(names) != len(specs):
        raise InputError(f"{len(names)} {kind} names were given, but the {kind}s are {abridged(specs)}")
    return [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)]
