"""Find the fitting that lets a model stand in for a given contract, or say why there is none."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from conversion.fitting.ports import Fitting, Input, Output, own_contract, own_ending, permuted, to_first, to_last
from conversion.sources.source import Source
from tf_runtime.contract import Contract, TensorSpec, fits
from tf_runtime.errors import InputError, abridged

ENDING_OF_ROLE = {"probabilities": "Softmax", "class": "ArgMax"}
Shape = list[int | None]


@dataclass(frozen=True)
class Client:
    """A contract to fit, and what its shapes alone do not say."""

    contract: Contract
    image: list[int | None] | None = None  # height, width and channels, which a flat input hides
    channels_first: bool = False
    classes: int | None = None  # which an argmax hides
    endings: dict[str, str] = field(default_factory=dict)  # by output, where its role does not imply it
    separate_outputs: bool = False  # they are not all one tensor's softmax, argmax or copy


class _Misfit(Exception):
    pass


def to_client(source: Source, target: Client) -> Fitting:
    own, wanted = own_contract(source), target.contract
    try:
        inputs, outputs = _fit_inputs(own, target), _fit_outputs(own, source, target)
    except _Misfit as misfit:
        table = side_by_side(wanted, own)
        raise InputError(f"the model cannot stand in for the old graph: {misfit}\n{table}") from None
    return Fitting(inputs, outputs, [spec for spec in wanted.inputs if spec.role == "ignored"])


def _fit_inputs(own: Contract, target: Client) -> list[Input]:
    wanted = target.contract.required_inputs
    if len(own.inputs) != len(wanted):
        needs = abridged(spec.name for spec in wanted)
        raise _Misfit(f"the old graph needs {needs}; if clients feed others, name them with --old-inputs")
    return [_fit_input(*pair, target) for pair in zip(own.inputs, _partners(own.inputs, wanted), strict=True)]


def _fit_outputs(own: Contract, source: Source, target: Client) -> list[Output]:
    wanted = target.contract
    if len(own.outputs) != len(wanted.outputs) and (len(own.outputs) > 1 or target.separate_outputs):
        raise _Misfit(f"clients may fetch {abridged(wanted.output_names)}; name those that they do with --old-outputs")
    partners = own.outputs * len(wanted.outputs) if len(own.outputs) == 1 else _partners(wanted.outputs, own.outputs)
    return [
        _fit_output(own.outputs[index], index, own_ending(source.model.graph.outputs[index]), spec, target)
        for spec, index in zip(wanted.outputs, map(own.outputs.index, partners), strict=True)
    ]


def _partners(specs: list[TensorSpec], others: list[TensorSpec]) -> list[TensorSpec]:
    """By name if the names agree, otherwise in order, unless two look alike and so could be swapped unnoticed."""
    by_name = {other.name: other for other in others}
    if all(spec.name in by_name for spec in specs):
        return [by_name[spec.name] for spec in specs]
    if any((a.dtype, a.shape) == (b.dtype, b.shape) for a, b in itertools.combinations(others, 2)):
        raise _Misfit(
            "several tensors look alike; give the old names in the model's order, with --input-names and --output-names"
        )
    return others


def _accepts(own: Shape, wanted: Shape) -> bool:
    """Whatever a client may feed to `wanted` fits `own`."""
    return len(own) == len(wanted) and all(a is None or a == b for a, b in zip(own, wanted, strict=True))


def _fit_input(own: TensorSpec, wanted: TensorSpec, target: Client) -> Input:
    shape, dtype = own.shape or [], np.dtype(own.dtype)
    if dtype.kind != "f" and np.dtype(wanted.dtype).kind == "f":
        raise _Misfit(f"{wanted.name} is fed {wanted.dtype}")
    fed = wanted.shape if wanted.shape is not None else [None, *(target.image or shape[1:])]
    fed = [None, *fed[1:]] if fed and shape[:1] == [None] else fed  # a free batch serves a fixed one too
    spec, rank = replace(wanted, shape=fed), len(shape)
    can_move = rank > 2 and _accepts(permuted(shape, to_last(rank)), fed)
    if _accepts(shape, fed) and (target.channels_first or rank < 4 or not can_move):
        return Input(spec, dtype)
    if can_move:
        return Input(spec, dtype, order=to_first(rank))
    sizes, fed_sizes = [n or 0 for n in shape[1:]], [n or 0 for n in fed[1:]]
    if sizes and _accepts(shape[:1], fed[:1]) and math.prod(sizes) == math.prod(fed_sizes) != 0:
        image = [*sizes[1:], sizes[0]]
        if rank == 4 and len(fed) < 4 and fits(image, target.image or ([*fed_sizes, 1] if len(fed) == 3 else None)):
            if target.channels_first:
                return Input(spec, dtype, [-1, *sizes])
            return Input(spec, dtype, [-1, *image], to_first(4))
        if rank == 2 and (len(fed) == 3 or 1 in fed_sizes):  # with one channel there is only one way to flatten
            return Input(spec, dtype, [-1, *sizes])
    raise _Misfit(f"its input has another size than {wanted.name}")


def _fit_output(own: TensorSpec, index: int, has: str | None, wanted: TensorSpec, target: Client) -> Output:
    ending = target.endings.get(wanted.name, ENDING_OF_ROLE.get(wanted.role or ""))
    shape, is_float = own.shape, np.dtype(own.dtype).kind == "f"
    if is_float and has != ending and has and ending != "ArgMax" and (has, ending) != ("LogSoftmax", "Softmax"):
        raise _Misfit(f"it ends in {has}, and {wanted.name} does not; return the logits instead")
    ending = ending if is_float and has != ending else None
    if shape and ending == "ArgMax":
        if not fits(shape[-1:], [target.classes]):
            raise _Misfit(f"it has {shape[-1]} classes, not {target.classes}")
        shape = shape[:-1]
    elif is_float != (np.dtype(wanted.dtype).kind == "f"):
        raise _Misfit(f"{wanted.name} is {wanted.dtype}")
    orders = [None, to_last(len(shape))] if shape and len(shape) > 2 and not ending else [None]
    for order in orders if target.channels_first or len(shape or ()) < 4 else orders[::-1]:
        if shape is None or wanted.shape is None or fits(permuted(shape, order), [None, *wanted.shape[1:]]):
            return Output(wanted, index, ending, order)
    raise _Misfit(f"its output has another shape, or number of classes, than {wanted.name}")


def side_by_side(old: Contract, new: Contract) -> str:
    left, right = (["  old graph", *str(old).split("\n")], ["  this model", *str(new).split("\n")])
    width = max(map(len, left))
    return "\n".join(f"{a:{width}}  |{b}" for a, b in itertools.zip_longest(left, right, fillvalue=""))
