"""Print docs/operators.md, from the rules."""

import collections
import textwrap

import onnx

from conversion.definitions import has_definition
from conversion.lowering import OPSETS
from conversion.registry import RULES

PAGE = """\
# Operators

<!-- Written by `make docs`. -->

These are the ONNX operators that convert, in opsets {first} to {last}, on tensors of bool, integer, float16, float32
and float64. Anything else is refused, with every place where it occurs. So is an option that a rule cannot honour,
and an axis, kernel size or scale that is computed when the model runs. Sequences exist at conversion time only,
so their length must be fixed. To add an operator, see
[Architecture](architecture.md#adding-a-rule).

## With a rule

| File in `conversion/rules/` | Operators |
| --- | --- |
{rules}

## Through ONNX's own definition

{defined}

## Refused

As random: {random}.

Without a rule: {missing}.
"""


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
        first=OPSETS[0],
        last=OPSETS[-1],
        rules="\n".join(f"| `{family}.py` | {', '.join(names)} |" for family, names in sorted(families.items())),
        **{key: textwrap.fill(", ".join(names), 100) for key, names in lists.items()},
    )


if __name__ == "__main__":
    print(page(), end="")
