"""The cases that reduced precision is judged on, from the user's examples."""

from __future__ import annotations

from collections.abc import Callable

from conversion.examples import Feeds
from conversion.request import Evidence
from conversion.verification.cases import PlannedCase
from tf_runtime.manifest import Manifest
from tf_runtime.vectors import HELD_OUT_EXAMPLE, UNUSUAL


def held_out_examples(
    evidence: Evidence, manifest: Manifest, precision: str, answers: Callable[[Feeds], Feeds]
) -> list[PlannedCase]:
    if evidence.examples is None or precision == "float32":
        return []
    held_out = evidence.examples.parts(manifest.contract, precision, bool(manifest.labels)).held_out
    return [
        PlannedCase(f"{HELD_OUT_EXAMPLE} {number}", feeds, answers(feeds), UNUSUAL, is_private=True)
        for number, feeds in enumerate(held_out, 1)
    ]
