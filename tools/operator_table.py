"""Record a target's operator table from the registry of a real TensorFlow.

Run it with the interpreter that has that TensorFlow, and name the target:

    .venv-tf1/bin/python tools/operator_table.py 1.15
"""

import json
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry, versions

TABLES = Path(__file__).parents[1] / "conversion/graph/operator_tables"
TYPES = {"bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "variant"}
TYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def definitions():
    if hasattr(op_def_registry, "get_registered_ops"):
        return op_def_registry.get_registered_ops()
    return {name: op_def_registry.get(name) for name in dir(tf.raw_ops) if op_def_registry.get(name)}


def type_names(constraint):
    return {tf.as_dtype(code).name for code in constraint.allowed_values.list.type}


def cpu_kernels():
    """For each operator with a CPU kernel, the types that its kernels take, by attribute. Unlisted means any."""
    table = {}
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
            allowed = {constraint.name: type_names(constraint) for constraint in kernel.constraint}
            known = table.setdefault(kernel.op, allowed)
            table[kernel.op] = {name: known[name] | allowed[name] for name in known if name in allowed}
    return table


def usable_types(definition, kernel_types):
    """A kernel may be registered for a type that the operator's definition refuses."""
    declared = {attribute.name: type_names(attribute) for attribute in definition.attr if attribute.type == "type"}
    return {
        name: " ".join(sorted(types & TYPES & (declared.get(name) or TYPES)))
        for name, types in sorted(kernel_types.items())
    }


def argument(definition):
    """name:type_attribute, with *count_attribute for a list of one type, or name:*attribute for a mixed list."""
    list_attribute = definition.number_attr or definition.type_list_attr
    return f"{definition.name}:{definition.type_attr}" + (f"*{list_attribute}" if list_attribute else "")


def row(definition, kernel_types):
    return {
        "inputs": " ".join(map(argument, definition.input_arg)),
        "outputs": " ".join(map(argument, definition.output_arg)),
        "attributes": " ".join(f"{attribute.name}:{attribute.type}" for attribute in definition.attr),
        "types": None if kernel_types is None else usable_types(definition, kernel_types),
    }


def recorded_rows():
    kernel_types = cpu_kernels()
    return {name: row(definition, kernel_types.get(name)) for name, definition in definitions().items()}


def as_text(version, graph_version, rows):
    """JSON with one operator a line, so that a new recording gives a readable diff."""
    lines = ",\n".join(f"{json.dumps(name)}:{json.dumps(rows[name], separators=',:')}" for name in sorted(rows))
    return f'{{"recorded_from":"{version}","graph_version":{graph_version},"operators":{{\n{lines}\n}}}}\n'


if __name__ == "__main__":
    text = as_text(tf.__version__, versions.GRAPH_DEF_VERSION, recorded_rows())
    (TABLES / f"{sys.argv[1]}.json").write_text(text)
