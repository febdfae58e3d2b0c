"""From an old file to its three parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conversion.deployed.examples.feeds import Examples
from conversion.deployed.examples.given import Example, read_example
from conversion.deployed.examples.observing import completed_types
from conversion.deployed.files.reading import read_saved
from conversion.deployed.files.saved import Saved
from conversion.deployed.graph import Types
from conversion.deployed.inference.preparing import Inference, prepare
from conversion.deployed.model import Deployed
from conversion.deployed.parts.cutting import find_parts
from conversion.deployed.parts.shared_shapes import without_cuts_at_shapes
from conversion.deployed.session import Session
from tf_runtime.child import TensorFlow
from tf_runtime.contract import DTYPES, Contract, TensorSpec
from tf_runtime.errors import InputError


def open_deployed(
    path: Path,
    tensorflow: TensorFlow,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    example: Example | None = None,
    size: Sequence[int] | None = None,
) -> Deployed:
    """`inputs` and `outputs` are tensors or signature keys. `size` is the height and width to try for free axes."""
    return open_saved(read_saved(path, tensorflow), tensorflow, inputs, outputs, example, size)


def open_saved(
    saved: Saved,
    tensorflow: TensorFlow,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    example: Example | None = None,
    size: Sequence[int] | None = None,
) -> Deployed:
    """Changes the nodes of `saved`, rather than copy its weights. So it can be opened only once."""
    inference = prepare(saved, inputs or (), outputs or (), tensorflow)
    deployed = _cut(saved, inference, tensorflow, example, size)
    graph = without_cuts_at_shapes(deployed.graph, deployed.types, deployed.parts, deployed.examples, deployed.session)
    if graph is deployed.graph:
        return deployed
    recut = _cut(saved, replace(inference, graph=graph), tensorflow, example, size)
    return replace(recut, contract=deployed.contract)


def _cut(
    saved: Saved, inference: Inference, tensorflow: TensorFlow, example: Example | None, size: Sequence[int] | None
) -> Deployed:
    session = Session(inference, tensorflow)
    inferred = session.types()
    contract = _contract(saved, inference, inferred)
    examples = Examples(inference, inferred, session, read_example(example, contract) if example else {}, size)
    types = completed_types(inference, inferred, examples, session)
    return Deployed(
        file=saved.file,
        files=saved.files,
        kind=saved.kind,
        contract=contract,
        switches=inference.switches,
        assets=inference.assets,
        graph=inference.graph,
        variables=inference.variables,
        dropouts=inference.dropouts,
        types=types,
        parts=find_parts(inference, types),
        examples=examples,
        session=session,
    )


def _contract(saved: Saved, inference: Inference, types: Types) -> Contract:
    def spec(name: str, role: str | None = None) -> TensorSpec:
        if name not in types or types[name].dtype not in DTYPES:
            raise InputError(f"{name} of {saved.file} holds neither numbers nor strings; --old-outputs chooses others")
        shape = types[name].shape
        return TensorSpec(name, types[name].dtype, None if shape is None else list(shape), role)

    ends = inference.endpoints
    inputs = [*map(spec, ends.inputs), *(spec(name, "ignored") for name in ends.ignored)]
    outputs, shortcuts = list(map(spec, ends.outputs)), list(map(spec, ends.shortcuts))
    return Contract(inputs, outputs, inference.signatures, inference.initialiser, saved.tags, shortcuts)
