"""Read `dynamic_axes`: which axes are free, and within what ranges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from conversion.request import FreeAxes
from conversion.sources.size_conditions import Axis, Condition, Range
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, abridged

ANY_SIZE: Range = (0, None)


def batch_axes(examples: Sequence[np.ndarray]) -> dict[Axis, Range]:
    """The first axis, of those inputs that seem to have a batch."""
    batch = next((x.shape[:1] for x in examples if x.ndim), None)
    return {Axis(index, 0): ANY_SIZE for index, x in enumerate(examples) if x.shape[:1] == batch}


def read_free_axes(wanted: FreeAxes, examples: Sequence[np.ndarray], *namings: Sequence[str]) -> dict[Axis, Range]:
    """Each of `namings` is one way to name the inputs. Outputs may be named too, as for torch.onnx.export."""
    places = {node_name(name): index for names in namings for index, name in enumerate(names[: len(examples)])}
    if wanted and not any(node_name(name) in places for name in wanted):
        raise InputError(f"the free axes name none of the inputs, which are {abridged(namings[-1] or namings[0])}")
    ranges = {}
    for name, axes in wanted.items():
        if node_name(name) not in places:
            continue
        index = places[node_name(name)]
        shape = examples[index].shape
        for axis, given in (axes if isinstance(axes, Mapping) else dict.fromkeys(axes)).items():
            if not (isinstance(axis, (int, np.integer)) and -len(shape) <= axis < len(shape)):
                raise InputError(f"a free axis does not exist: {name} has no axis {axis!r}")
            lowest, highest = _range(given, f"axis {axis} of {name}")
            if not lowest <= shape[axis] <= (shape[axis] if highest is None else highest):
                raise InputError(f"axis {axis} of {name} has size {shape[axis]} in the example, outside its range")
            if lowest != highest:
                ranges[Axis(index, int(axis) % len(shape))] = lowest, highest
    return ranges


def range_conditions(ranges: Mapping[Axis, Range]) -> list[Condition]:
    lower = [f"{axis} >= {lowest}" for axis, (lowest, _) in ranges.items() if lowest > 0]
    upper = [f"{axis} <= {highest}" for axis, (_, highest) in ranges.items() if highest is not None]
    return [Condition(code) for code in lower + upper]


def _range(given: object, what: str) -> Range:
    if given is None or isinstance(given, str):
        return ANY_SIZE
    if isinstance(given, range) and given.step == 1:
        return given.start, given.stop - 1
    bounds = given if isinstance(given, (tuple, list)) else [getattr(given, end, "") for end in ("min", "max")]
    bounds = [None if str(bound) == "int_oo" else bound for bound in bounds]  # how a Dim has no limit
    if len(bounds) != 2 or not all(bound is None or isinstance(bound, (int, np.integer)) for bound in bounds):
        raise InputError(f"the range of {what} must be (lowest, highest), with None for no limit, not {given!r}")
    return int(bounds[0] or 0), None if bounds[1] is None else int(bounds[1])
