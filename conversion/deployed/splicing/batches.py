"""Free the batch of an old graph that fixed it, where its front and back treat each sample alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion.deployed.model import Deployed
from conversion.deployed.splicing.feeds import Feeds
from conversion.deployed.splicing.resizing import with_free_batch
from conversion.deployed.splicing.splice import SplicedReference
from conversion.fitting.ports import Fitting
from conversion.sources.source import Reference
from tf_runtime.comparison import compare
from tf_runtime.errors import InputError

_ROUNDING = 1e-3  # PyTorch picks other kernels for another batch


def freed(
    old: Deployed, fixed: SplicedReference, fitting: Fitting, model: Reference, feeds: Sequence[Feeds]
) -> tuple[SplicedReference, Feeds] | None:
    """Gives feeds of another batch too. None if two batches at once do not give what they give in turn."""
    alike = [each for each in feeds if _shapes(each) == _shapes(feeds[0])][:2]
    batches = {len(array) for array in feeds[0].arrays.values() if array.ndim > 1}
    if old.examples.has_free_batch or len(alike) < 2 or len(batches) != 1:
        return None
    first = alike[0].arrays
    second = {name: array if array.ndim > 1 else first[name] for name, array in alike[1].arrays.items()}
    both = {name: np.concatenate([array, second[name]]) if array.ndim > 1 else array for name, array in first.items()}
    try:
        free = SplicedReference(old, with_free_batch(fixed.shell, batches.pop()), fitting, model)
        at_once = free.tried(both, any(each.is_private for each in alike))
        together = free.through_back(both, at_once.results)
    except InputError:
        return None
    apart = fixed.through_back(first, alike[0].results), fixed.answers(second)
    for name, actual in together.items():
        parts = [answers[name] for answers in apart]
        if not actual.ndim or parts[0].shape != parts[1].shape:
            return None
        if compare(actual, np.concatenate(parts), noise=_ROUNDING).problem:
            return None
    return free, at_once


def _shapes(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feeds.arrays.items()}
