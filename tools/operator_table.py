"""Write conversion/graph/operators.json from the registries of two real TensorFlows.

Run it with the current TensorFlow, and name an interpreter that has 1.15:

    python tools/operator_table.py .venv-tf1/bin/python
"""

import json
import subprocess
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

TYPES = {"bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "variant"}
TYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def cpu_types():
    """For each operator with a CPU kernel, the types that its kernels take, by attribute. Unlisted means any."""
    table = {}
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
            allowed = {c.name: {tf.as_dtype(t).name for t in c.allowed_values.list.type} for c in kernel.constraint}
            known = table.setdefault(kernel.op, allowed)
            table[kernel.op] = {name: known[name] | allowed[name] for name in known if name in allowed}
    return {op: {name: " ".join(sorted(types & TYPES)) for name, types in t.items()} for op, t in table.items()}


def arguments(definitions):
    """name:type_attribute, with *count_attribute for a list of one type, or name:*attribute for a mixed list."""
    return " ".join(
        f"{a.name}:{a.type_attr}" + (f"*{a.number_attr}{a.type_list_attr}" if a.number_attr or a.type_list_attr else "")
        for a in definitions
    )


def old_table():
    types = cpu_types()
    return {
        name: {
            "inputs": arguments(op.input_arg),
            "outputs": arguments(op.output_arg),
            "attributes": " ".join(f"{a.name}:{a.type}" for a in op.attr),
            "types": types.get(name),
        }
        for name, op in sorted(op_def_registry.get_registered_ops().items())
    }


if tf.__version__.startswith("1.15"):
    print(json.dumps(old_table()))
else:
    table, current = json.loads(subprocess.check_output([sys.argv[1], __file__])), cpu_types()
    for name, row in table.items():
        if row["types"] and current.get(name) != row["types"]:
            row["current_types"] = current.get(name)
    rows = ",\n".join(f"{json.dumps(name)}:{json.dumps(row, separators=',:')}" for name, row in table.items())
    (Path(__file__).parents[1] / "conversion/graph/operators.json").write_text("{\n" + rows + "\n}\n")
