"""Compare an imported module with the old graph, at the cuts and inside.

The cuts lie before any softmax, which would hide errors. Inner tensors are compared too, since a deep network that was
never trained may all but ignore its input, and then its outputs agree whatever its first layers do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.model import Deployed
from conversion.deployed.rules.translating import Tap, Translation
from tf_runtime.comparison import compare, deviation, tolerance
from tf_runtime.errors import VerificationError, first_line
from torch2pb_host.description import Description, Port, Weights

Arrays = list[np.ndarray]
Feeds = Mapping[str, np.ndarray]
RunModule = Callable[[Description, Weights, Arrays], Arrays]

_MOST_INNER_TENSORS, _MOST_INNER_VALUES = 48, 2**24
_USUAL_SIDE = 32  # stands for a free size, in reckoning memory
_NOISE_TRIALS, _NOISE_MARGIN = 3, 4
_MOST_NOISE = 0.005  # past this, a fault could hide behind the rounding


def largest_difference(old: Deployed, translation: Translation, run_module: RunModule) -> float:
    """Raises unless the two agree."""
    check = _Check(old, translation, run_module)
    check.at([old.feeds(batch=1)], [*_spread_out(old, translation.inner), *translation.outputs])
    return max(check.at(batches, translation.outputs) for batches in _cases(old, translation))


def _cases(old: Deployed, translation: Translation) -> Iterator[Sequence[Feeds]]:
    """Each case is what the old graph is fed, in one run or several, for one run of the module."""
    if any(old.graph.node(name).op in kinds.FUSED_CONVOLUTIONS for name in old.parts.network):
        yield [old.feeds(1, batch=1, larger=True)]  # TensorFlow itself gets these wrong from the second image on
    else:
        yield from ([feeds] for feeds in old.examples.contrasting())
    if any(tap.batch_axis is not None for tap in translation.inputs):
        yield [old.feeds(seed) for seed in (2, 3, 4)]


def _spread_out(old: Deployed, taps: Sequence[Tap]) -> list[Tap]:
    """Some from all depths, as many as memory allows."""
    if not taps:
        return []
    shapes = [old.types[tap.tensor].shape or () for tap in taps]
    values = sum(math.prod(size or _USUAL_SIDE for size in shape[1:]) for shape in shapes)
    return list(taps[:: math.ceil(max(len(taps) / _MOST_INNER_TENSORS, values / _MOST_INNER_VALUES))])


class _Check:
    def __init__(self, old: Deployed, translation: Translation, run_module: RunModule) -> None:
        self._old, self._translation, self._run_module = old, translation, run_module

    def at(self, batches: Sequence[Feeds], taps: Sequence[Tap]) -> float:
        cuts = self._translation.inputs
        fed = [dict(zip(_tensors(cuts), self._old.run(batches[0], _tensors(cuts)), strict=True))]
        for feeds in batches[1:]:  # an input without a batch, such as a style, stays the same
            others = zip(cuts, self._old.run(feeds, _tensors(cuts)), strict=True)
            fed.append(fed[0] | {cut.tensor: array for cut, array in others if cut.batch_axis is not None})
        inputs = [_joined([each[cut.tensor] for each in fed], cut) for cut in cuts]
        expected = self._in_tensorflow(fed, taps)
        actual = self._in_pytorch(inputs, taps)
        differences = {
            place: compare(actual[place], expected[place])
            for place, tap in enumerate(taps)
            if tap in self._translation.outputs or not _is_close_inside(actual[place], expected[place])
        }
        if apart := [place for place, difference in differences.items() if difference.problem]:
            noise = self._noise(fed, [taps[place] for place in apart], [expected[place] for place in apart])
            for place, allowed in zip(apart, noise, strict=True):
                differences[place] = compare(actual[place], expected[place], noise=allowed)
                if problem := differences[place].problem:
                    raise VerificationError(f"in PyTorch, {taps[place].tensor} {problem}. No run was written.")
        return max((difference.largest for difference in differences.values()), default=0.0)

    def _in_tensorflow(self, fed: Sequence[Feeds], taps: Sequence[Tap]) -> Arrays:
        results = zip(*(self._old.run(feeds, _tensors(taps)) for feeds in fed), strict=True)
        return [_joined(arrays, tap, has_batch=True) for arrays, tap in zip(results, taps, strict=True)]

    def _in_pytorch(self, inputs: Arrays, taps: Sequence[Tap]) -> Arrays:
        description = self._translation.description
        if taps is not self._translation.outputs:
            ports = [Port(f"tap_{place}") for place in range(len(taps))]
            description = replace(description, outputs=ports, results=[tap.variable for tap in taps])
        try:
            return self._run_module(description, self._translation.weights, inputs)
        except (RuntimeError, ValueError, IndexError) as error:
            raise VerificationError(
                f"the network fails in PyTorch: {first_line(error)}. No run was written."
            ) from error

    def _noise(self, fed: Sequence[Feeds], taps: Sequence[Tap], expected: Arrays) -> list[float]:
        """How far the old graph's own values move when its inputs change in the last digit."""
        random, noise = np.random.default_rng(0), [0.0] * len(taps)

        def nudged(x: np.ndarray) -> np.ndarray:
            return x + np.spacing(x) * random.integers(-1, 2, x.shape).astype(x.dtype) if x.dtype.kind == "f" else x

        for _ in range(_NOISE_TRIALS):
            moved = self._in_tensorflow([{name: nudged(x) for name, x in feeds.items()} for feeds in fed], taps)
            shifts = [deviation(*pair).max(initial=0) for pair in zip(moved, expected, strict=True)]
            noise = [
                max(before, min(_NOISE_MARGIN * shift, _MOST_NOISE))
                for before, shift in zip(noise, shifts, strict=True)
            ]
        return noise


def _is_close_inside(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Most channels of an inner tensor may be all but dead, so its mean sets the scale, and not its median."""
    if actual.shape != expected.shape or not np.isfinite(expected).all():
        return False
    magnitudes = np.abs(expected, dtype=np.promote_types(expected.dtype, np.float32))
    scale = float(magnitudes.mean(dtype=np.float64))
    return bool((np.abs(actual - expected) <= tolerance(expected) * magnitudes + tolerance(expected) * scale).all())


def _tensors(taps: Sequence[Tap]) -> list[str]:
    return [tap.tensor for tap in taps]


def _joined(arrays: Sequence[np.ndarray], tap: Tap, has_batch: bool = False) -> np.ndarray:
    """As one batch, in the layout in which the module holds the tensor."""
    axis = tap.batch_axis or 0
    is_joined = len(arrays) > 1 and (tap.batch_axis is not None or (has_batch and arrays[0].ndim))
    array = np.concatenate(arrays, axis) if is_joined else arrays[0]
    left_out = [axis for axis in range(array.ndim) if axis not in tap.order]
    return np.asarray(array.transpose([*left_out, *tap.order])[(0,) * len(left_out) + (...,)])
