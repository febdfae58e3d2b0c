"""Print docs/operators.md, from the rules and the recorded results."""

import collections
import json
import textwrap
from pathlib import Path

import onnx

from conversion.lowering.definitions import has_definition
from conversion.lowering.registry import RULES
from conversion.lowering.walk import OPSETS
from conversion.sources.pytorch.decompositions.factorisations import MOST_COLUMNS

COUNTS = Path(__file__).parents[1] / "tests/conversion/operator_counts.json"
PAGE = """\
# Operators

<!-- Written by `make docs`. -->

## PyTorch's operators

Of PyTorch's own samples, one for each public, deterministic operator on real tensors, **{right} of {samples} are right**
in both TensorFlows, and none is wrong. `make sweep` checks this count, at fixed sizes. The others are refused:

{refused}

| Operators | Limits |
| --- | --- |
| Complex numbers | Inside a model, not as its inputs or results. Arithmetic, products, `exp`, `log`, powers, FFTs and indexing. |
| `linalg.inv`, `solve`, `cholesky`, `qr`, `pinv`, `slogdet` and their kin | The graph stops at a NaN, an infinity, or a matrix that has no such result. |
| `linalg.lstsq` | All but the residuals of a driver other than the default. |
| `svd`, `eigh` | Values only, since the vectors' signs are arbitrary. |
| `linalg.lu`, `geqrf` and their kin | Matrices of a fixed size, up to {most_columns} by {most_columns}. |
| `chunk` along a free axis | The graph takes the sizes that give all the chunks. |

ONNX has no linear algebra, gamma functions or `nextafter`. For those, `model.onnx` holds operators of the domain
`torch2pb`, which other ONNX runtimes lack, and so does TensorFlow Lite.

## ONNX's operators

Of the {cases:,} cases in ONNX's own suite that have plain tensor types, **{as_given:,} lower as given**. {with_options} more
feed an option, such as an axis, and are right once that is made constant. {onnx_refused} are refused, and {rounding} expect
their generator's rounding error where the true result is 0.

The lists below give the operators that convert, in opsets {first} to {last}, on tensors of bool, integer, float16, float32
and float64. Anything else is refused, with every place where it occurs. So is an option that a rule cannot honour,
and an axis, kernel size or scale that is computed when the model runs. Sequences exist at conversion time only,
so their length must be fixed. To add an operator, [write a rule](rules.md).

## NaN and infinity

A graph treats them as PyTorch does, or stops with an error at a node named `..._must_hold_no_NaN_or_infinity`.

| Where a value that may not be finite goes | What the graph does |
| --- | --- |
| Straight into a maximum, clamp, ReLU, pooling, argmax, sort or softmax | Gives PyTorch's result. |
| Into a convolution or dense layer, and from there to such an operator | Stops. The fast kernels would lose the NaN. |
| Into linear or cubic resizing, sampling, local response norm, linear algebra, or the boxes of a detector | Stops. |
| Into a softmax, as an attention mask | Takes -inf. Stops if a row comes out as NaN and then enters a layer. |

Such values come from a floating-point input, or from an operator such as `log` or a division. A model that replaces
them first, as `nan_to_num` does, is not stopped. The pixels of an image classifier are taken to be finite. Overflow
inside a sum or product is not checked.

## Indices and ties

An index for which PyTorch raises stops the graph, at a node named `an_index_is_out_of_range`. So -1 stops `embedding`,
`gather`, `scatter`, `index_select` and `one_hot`, and counts from the end in `x[i]` and in ONNX's own operators.
Of repeated scatter indices the last wins. Of equal values the first wins, in argmax, sort, top-k and non-maximum
suppression; PyTorch's `topk`, `kthvalue` and `mode` promise no order among them.

## With a rule

| File in `conversion/lowering/rules/` | Operators |
| --- | --- |
{rules}

## Through ONNX's own definition

{defined}

## Refused

As random: {random}.

Without a rule: {missing}.
"""


def counts():
    recorded = json.loads(COUNTS.read_text())
    pytorch, suite = recorded["pytorch"], recorded["onnx"]
    return {
        "right": pytorch["right"],
        "samples": pytorch["right"] + len(pytorch["refused"]),
        "refused": textwrap.fill(", ".join(f"`{name}`" for name in pytorch["refused"]) + ".", 120),
        "cases": sum(suite.values()),
        "as_given": suite["right as given"],
        "with_options": suite["right with constant options"],
        "onnx_refused": suite["refused"],
        "rounding": suite["wrong"],
    }


def page():
    families, random = collections.defaultdict(list), []
    for (domain, name), rules in sorted(RULES.items()):
        if domain:
            continue  # ours, which no ONNX file from elsewhere holds
        function = rules[-1].function
        family = families[function.__module__.rpartition(".")[2]]
        (random if function.__name__ == "refuse_random" else family).append(name)
    others = sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain and ("", s.name) not in RULES})
    defined = [name for name in others if has_definition("", name, OPSETS[-1])]
    lists = {"defined": defined, "random": random, "missing": [name for name in others if name not in defined]}
    return PAGE.format(
        **counts(),
        most_columns=MOST_COLUMNS,
        first=OPSETS[0],
        last=OPSETS[-1],
        rules="\n".join(f"| `{family}.py` | {', '.join(names)} |" for family, names in sorted(families.items())),
        **{key: textwrap.fill(", ".join(names), 100) for key, names in lists.items()},
    )


if __name__ == "__main__":
    print(page(), end="")
