"""The contract of an old graph, for `--like`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from conversion.deployed.client import client_of
from conversion.deployed.endpoints import Endpoints
from conversion.deployed.reading import read_graph
from conversion.fitting.to_client import Client, side_by_side
from tf_runtime.child import TensorFlow
from tf_runtime.contract import TensorSpec, node_name
from tf_runtime.errors import VerificationError, abridged, as_input_error


@as_input_error("the old graph is malformed")
def read_client(
    path: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None, tensorflow: TensorFlow
) -> Client:
    return client_of(Endpoints(read_graph(path), inputs, outputs), tensorflow)


def require_like(bundle: Path, old: Client, tensorflow: TensorFlow) -> None:
    """Checks that whatever a client of the old graph feeds and fetches is in the bundle's graph, and alike."""
    graph = read_graph(bundle)
    present = [name for name in old.contract.output_names if node_name(name) in graph.nodes]
    new = client_of(Endpoints(graph, outputs=present or None), tensorflow)
    specs = {spec.name: spec for spec in new.contract.inputs + new.contract.outputs}
    fed = {spec.name for spec in old.contract.required_inputs}
    problems = [f"{spec.name} must be fed" for spec in new.contract.required_inputs if spec.name not in fed]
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
            f"{bundle} cannot stand in for the old graph: {abridged(problems)}\n"
            + side_by_side(old.contract, new.contract)
        )


def _serves(new: TensorSpec, old: TensorSpec) -> bool:
    if new.dtype != old.dtype or new.shape is None or old.shape is None:
        return new.dtype == old.dtype
    return len(new.shape) == len(old.shape) and all(
        a is None or a == b or (b is None and axis)
        for axis, (a, b) in enumerate(zip(new.shape, old.shape, strict=True))
    )
