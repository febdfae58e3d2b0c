"""The contract of an old graph, for `--like`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conversion.fitting import Target, side_by_side
from conversion.old.ends import Ends
from conversion.old.reading import read_graph
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, TensorSpec, node_name
from tf_runtime.errors import InputError, VerificationError, first_line, some
from tf_runtime.model import as_probabilities, load


def read_target(
    path: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None, tensorflow: TensorFlow
) -> Target:
    ends = Ends(read_graph(path), inputs, outputs)
    return replace(ends.target(tensorflow), separate_outputs=len(ends.scores()) > 1)


def agreement_note(path: Path, old: Target, bundle: Path, pixels: np.ndarray, tensorflow: TensorFlow) -> list[str]:
    """Names and shapes cannot show another preprocessing or order of classes. Disagreement on real images can."""
    model, pixels = load(bundle, "pb", tensorflow), pixels[:256]
    (preprocessing, labels), contract = model.classifier(), model.contract
    new = model.probabilities(pixels).argmax(1)
    switches = [spec for spec in old.contract.inputs if spec.role == "ignored" and not spec.shape]
    feeds = {spec.name: np.array(spec.dtype != "bool", spec.dtype) for spec in switches}
    try:
        tensorflow.open(read_graph(path).frozen([contract.scores.name, *feeds], tensorflow).SerializeToString())
        feeds[contract.image.name] = preprocessing.tensor(pixels, contract.image)
        scores = as_probabilities(tensorflow.run(feeds, [contract.scores.name])[0], contract.scores.role, len(labels))
    except InputError as error:
        return [f"the old graph could not be run for comparison: {first_line(error)}"]
    share = np.mean(scores.argmax(1) == new)
    doubt = "; check that its clients preprocess as above, and have the classes in this order" if share < 0.5 else ""
    return [f"the old graph gives the same label on {share:.1%} of {len(pixels)} held-out images{doubt}"]


def require_like(bundle: Path, old: Target, tensorflow: TensorFlow) -> None:
    """Checks that whatever a client of the old graph feeds and fetches is in the bundle's graph, and alike."""
    graph = read_graph(bundle)
    present = [name for name in old.contract.output_names if node_name(name) in graph.nodes]
    new = Ends(graph, outputs=present or None).target(tensorflow)
    specs = {spec.name: spec for spec in new.contract.inputs + new.contract.outputs}
    problems = [
        f"{spec.name} must be fed" for spec in new.contract.required_inputs if spec.name not in _names(old.contract)
    ]
    for spec in old.contract.inputs + old.contract.outputs:
        if spec.name not in specs:
            problems.append(f"{spec.name} is missing")
        elif not _serves(specs[spec.name], spec) or old.endings.get(spec.name) != new.endings.get(spec.name):
            problems.append(f"{spec.name} differs")
    if old.classes and new.classes and old.classes != new.classes:
        problems.append(f"there are {new.classes} classes, not {old.classes}")
    if (
        old.image
        and new.image
        and None not in old.image
        and old.image != [a or b for a, b in zip(new.image, old.image, strict=False)]
    ):
        problems.append(f"images are {new.image}, not {old.image}")
    if problems:
        raise VerificationError(
            f"{bundle} cannot stand in for the old graph: {some(problems)}\n{side_by_side(old.contract, new.contract)}"
        )


def _names(contract: Contract) -> list[str]:
    return [spec.name for spec in contract.required_inputs]


def _serves(new: TensorSpec, old: TensorSpec) -> bool:
    if new.dtype != old.dtype or new.shape is None or old.shape is None:
        return new.dtype == old.dtype
    return len(new.shape) == len(old.shape) and all(
        a is None or a == b or (b is None and axis)
        for axis, (a, b) in enumerate(zip(new.shape, old.shape, strict=True))
    )
