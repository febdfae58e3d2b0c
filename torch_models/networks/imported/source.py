"""Print a description as model.py. Nothing of the old graph is printed but names, which have been checked."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Iterator

from tf_runtime.contract import shape_text
from torch2pb_host.description import Description, Example, Port
from torch2pb_host.vocabulary import HELPERS
from torch_models.networks.imported import helpers
from torch_models.networks.imported.statements import Statements, wrapped

_HEADER = '''"""A network imported from TensorFlow by torch2pb. `build()` gives it with its old weights."""

from pathlib import Path
{typing}
import torch
{functional}from safetensors.torch import load_file
from torch import nn'''

_BUILD = '''def build() -> tuple[Network, tuple[torch.Tensor, ...]]:
    """The network in eval mode, and an example of its inputs."""
    network = Network()
    network.load_state_dict(load_file(Path(__file__).with_name("{weights}")))
    random = torch.Generator().manual_seed(0)
    example = (
{examples}
    )
    return network.eval(), example'''


def source_of(description: Description, weights: str) -> str:
    """`weights` is the name of their file, which lies beside the source."""
    several = len(description.outputs) > 1
    used = sorted(HELPERS.intersection(_functions(description)))
    blocks = [inspect.getsource(getattr(helpers, name.split(".")[1])).rstrip() for name in used]
    if several:
        fields = [f"    {port.name}: torch.Tensor  # {_kind(port)}" for port in description.outputs]
        blocks.append("\n".join(["class Outputs(NamedTuple):", *fields]))
    blocks += _classes(description, "Network", collections.Counter())
    examples = [f"        {_example(*pair)}," for pair in zip(description.inputs, description.examples, strict=True)]
    blocks.append(_BUILD.format(weights=weights, examples="\n".join(examples)))
    header = _HEADER.format(
        typing="from typing import NamedTuple\n" if several else "",
        functional="import torch.nn.functional as F\n" if any("F." in block for block in blocks) else "",
    )
    return "\n\n\n".join([header, *blocks]) + "\n"


def _functions(description: Description) -> Iterator[str]:
    yield from (call.function for call in description.calls)
    for cell in description.cells.values():
        yield from _functions(cell)


def _classes(description: Description, name: str, counts: collections.Counter[str]) -> list[str]:
    """The class `name`, after those of its cells."""
    blocks, cells = [], {}
    for attribute, cell in description.cells.items():
        counts["Cell"] += 1
        cells[attribute] = "Cell" if counts["Cell"] == 1 else f"Cell{counts['Cell']}"
        blocks += _classes(cell, cells[attribute], counts)
    lines = [f"class {name}(nn.Module):", *_constructor(description, cells), ""]
    lines += _forward(description, is_cell=name != "Network")
    return [*blocks, "\n".join(lines)]


def _constructor(description: Description, cells: dict[str, str]) -> list[str]:
    printer = Statements(description)
    lines = ["super().__init__()"]
    for name, layer in description.layers.items():
        lines += wrapped(f"self.{name} = {layer.kind}(", printer.listed(layer.arguments, layer.options), ")")
    lines += [f"self.{name} = {kind}()" for name, kind in cells.items()]
    for name, tensor in description.tensors.items():
        dtype = "" if tensor.dtype == "float32" else f", dtype=torch.{tensor.dtype}"
        zeros = f"torch.zeros({', '.join(map(str, tensor.shape)) or '()'}{dtype})"
        lines.append(f"self.{name} = nn.{'Parameter' if tensor.learnt else 'Buffer'}({zeros})")
    lines += [f"self.{name}.weight = self.{source}.weight" for name, source in description.tied.items()]
    return ["    def __init__(self) -> None:", *(f"        {line}" for line in lines)]


def _forward(description: Description, is_cell: bool) -> list[str]:
    several = len(description.outputs) > 1
    returns = "tuple[torch.Tensor, ...]" if is_cell else "Outputs" if several else "torch.Tensor"
    parameters = ["self", *(f"{port.name}: torch.Tensor" for port in description.inputs)]
    lines, results = Statements(description).body()
    if is_cell:
        lines += wrapped("return (", results, ")" if several else ",)")
    else:
        lines += wrapped("return Outputs(", results, ")") if several else [f"return {results[0]}"]
        lines = [*_docstring(description), *lines]
    signature = wrapped("def forward(", parameters, f") -> {returns}:")
    return [*(f"    {line}" for line in signature), *(f"        {line}" for line in lines)]


def _docstring(description: Description) -> list[str]:
    facts = [f"Takes {port.name}: {_kind(port)}." for port in description.inputs]
    facts += [f"Gives {_kind(port)}." for port in description.outputs if len(description.outputs) == 1]
    return [f'"""{" ".join(facts)}"""'] if len(description.inputs) == 1 else ['"""', *facts, '"""']


def _kind(port: Port) -> str:
    return f"{port.dtype} {shape_text(port.shape)}"


def _example(port: Port, example: Example) -> str:
    shape, span = tuple(example.shape), example.highest - example.lowest
    dtype = "" if port.dtype == "float32" else f", dtype=torch.{port.dtype}"
    if not port.dtype.startswith("float"):
        return f"torch.randint({int(example.lowest)}, {int(example.highest) + 1}, {shape}, generator=random{dtype})"
    scale = "" if span == 1 else f" * {span:.6g}"
    shift = f" {'-' if example.lowest < 0 else '+'} {abs(example.lowest):.6g}" if example.lowest else ""
    return f"torch.rand({shape}, generator=random{dtype}){scale}{shift}"
