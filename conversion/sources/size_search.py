"""Find sizes that break a condition. Only arithmetic is done, so no size is too large to consider."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from conversion.sources.size_conditions import Axis, Condition, Sizes

_SMALL = range(1, 131)
_LARGE = sorted({32 * round(4 * 1.25**power) + odd for power in range(100) for odd in (0, 1)})
_BOUND = re.compile(r"size_\d+_\d+ (==|!=|<=?|>=?) \d{1,18}")


def counterexamples(
    broken: Condition, kept: Sequence[Condition], preferred: Sequence[Condition], start: Sizes, most: int
) -> list[Sizes]:
    """Sizes of 1 or more that break one condition and keep others. Those nearest to `start` come first.

    As few of the `preferred` conditions as possible are broken on the way. The search moves one axis, or several equal
    ones, at a time, so finding nothing proves nothing.
    """
    # Those on the same axes are the likeliest to fail. A language model's cache brings hundreds of others.
    kept = sorted(kept, key=lambda condition: -len(set(condition.axes) & set(broken.axes)))
    moves = sorted(_moves(broken, [*kept, *preferred], start), key=lambda move: _distance(move, start))
    candidates = ({**start, **move} for move in moves)
    found = (sizes for sizes in candidates if not broken.holds(sizes) and all(each.holds(sizes) for each in kept))
    nearest: list[Sizes] = list(itertools.islice(found, 64))
    nearest.sort(key=lambda sizes: sum(not condition.holds(sizes) for condition in preferred))
    return nearest[:most]


def needs_a_size_of_one(broken: Condition, kept: Sequence[Condition], start: Sizes) -> bool:
    """Whether the condition seems to fail where one of its axes has size 1, and nowhere else."""
    at_least_two = [Condition(f"{axis} >= 2") for axis in broken.axes]
    fails_at_larger = counterexamples(broken, [*kept, *at_least_two], [], start, 1)
    return not fails_at_larger and bool(counterexamples(broken, kept, [], start, 1))


def follows_from(condition: Condition, known: Sequence[Condition]) -> bool:
    """Unlike the search, this is a proof. It knows only of comparisons of one axis with a number."""
    if condition in known:
        return True
    if not _BOUND.fullmatch(condition.code):
        return False
    bounds = [each for each in known if each.axes == condition.axes and _BOUND.fullmatch(each.code)]
    numbers = [number for each in [condition, *bounds] for number in each.numbers]
    # None of them turns between two neighbours among these.
    points = [{condition.axes[0]: max(number + step, 0)} for number in numbers for step in (-1, 0, 1)]
    return all(condition.holds(sizes) for sizes in points if all(bound.holds(sizes) for bound in bounds))


def _moves(broken: Condition, others: Sequence[Condition], start: Sizes) -> Iterator[Sizes]:
    """Each gives new sizes to a few axes."""
    groups = {frozenset(broken.axes)}
    for axis in broken.axes:
        groups.add(frozenset([axis]))
        groups.add(tied_to(axis, others, start))
    turning_points = {number + step for number in broken.numbers for step in (-1, 0, 1)}
    for axes in sorted(map(sorted, groups)):
        own = {start[axis] for axis in broken.axes}
        near = {size * factor + step for size in own for factor in (1, 2) for step in (-32, -1, 0, 1, 32)}
        for size in sorted({*_SMALL, *_LARGE, *turning_points, *near}):
            if size >= 1:
                yield dict.fromkeys(axes, size)


def tied_to(axis: Axis, conditions: Sequence[Condition], start: Sizes) -> frozenset[Axis]:
    """The axes that have the size of `axis`, and that conditions relate to it, as the batch axes of two inputs."""
    tied, pending = {axis}, [axis]
    while pending:
        member = pending.pop()
        related = {other for condition in conditions if member in condition.axes for other in condition.axes}
        new = {other for other in related - tied if start[other] == start[axis]}
        tied |= new
        pending += new
    return frozenset(tied)


def _distance(move: Sizes, start: Sizes) -> float:
    return sum(abs(math.log(size / max(start[axis], 1))) for axis, size in move.items())
