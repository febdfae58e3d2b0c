"""Load a .pt2 file on the CPU, without running code from it.

`torch.export.load` unpickles some weights and inputs, loads compiled libraries, imports the classes of containers, and
evaluates some text. So it is given a copy that holds only what has been checked here.
"""

from __future__ import annotations

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from conversion.sources.pytorch import archive_text as text
from conversion.sources.pytorch.archive_text import Unsafe
from conversion.sources.pytorch.archive_trees import FieldNames, plain_arguments, plain_results
from conversion.sources.pytorch.export import quietly
from conversion.sources.pytorch.vision import register_operators_named_in
from conversion.weight_limits import require_fits_in_memory
from tf_runtime.errors import InputError, as_input_error

_EXAMPLES = "data/sample_inputs/model.pt"
_MEMBER = re.compile(
    r"models/model\.json|data/weights/(weight_\d+|model_weights_config\.json)"
    r"|data/constants/(tensor_\d+|model_constants_config\.json)|archive_format|archive_version|byteorder|\.data/\w+"
)
# How the text in each field of the JSON is checked. Text in any other field must be a plain name.
_CHECKS = {
    "target": text.require_operator,
    "as_operator": text.require_operator,
    "expr_str": text.require_size_expression,
    **dict.fromkeys(["as_string", "as_strings", "fqn", "field_names"], text.require_quotable),
    **dict.fromkeys(["parameter_name", "buffer_name", "tensor_constant_name"], text.require_quotable),
    **dict.fromkeys(["config", "range_constraints", "treespec_namedtuple_fields"], text.require_quotable),  # their keys
}
# Arguments of operators that change no result.
_FIXED_ARGUMENTS = {"assert_msg": {"as_string": "a check of the model failed"}, "pin_memory": {"as_bool": False}}


def load_program(path: Path) -> torch.export.ExportedProgram:
    with as_input_error(f"cannot read {path} as an exported program"), quietly():
        try:
            copy, examples = _checked_copy(path)
            program = torch.export.load(copy)
            if examples:
                program.example_inputs = _example_inputs(examples, program.call_spec.in_spec)
        except Unsafe as cause:
            raise InputError(f"{path} is not loaded, because it could run code: it holds {cause}") from None
        return program


def _checked_copy(path: Path) -> tuple[io.BytesIO, bytes]:
    """The archive, and apart from it the example inputs, which PyTorch would unpickle."""
    checked, examples = io.BytesIO(), b""
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(checked, "w") as copy:
        require_fits_in_memory(sum(member.file_size for member in archive.infolist()))
        copy.writestr(f"model/{_EXAMPLES}", b"")
        for member in archive.infolist():
            name = member.filename.partition("/")[2]
            if name == _EXAMPLES:
                examples = archive.read(member)
            elif not (member.is_dir() or name.startswith("extra/")):
                copy.writestr(f"model/{name}", _checked(name, archive.read(member)))
    checked.seek(0)
    return checked, examples


def _checked(name: str, data: bytes) -> bytes:
    if not _MEMBER.fullmatch(name):
        raise Unsafe(f"the file {name}")
    if not name.endswith(".json"):
        return data
    register_operators_named_in(data)
    document = json.loads(data)
    named_tuples = document.get("graph_module", {}).get("treespec_namedtuple_fields") or {}
    fields = {kind: each["field_names"] for kind, each in named_tuples.items()}
    return json.dumps(_cleaned(document, "", fields)).encode()


def _cleaned(value: Any, key: str, fields: FieldNames) -> Any:
    """`value` is the JSON under `key`."""
    match key, value:
        case "guards_code", list():
            return [guard for guard in value if text.is_guard_on_sizes(guard)]
        case "metadata", dict():  # module paths are kept for messages; they are split, never run
            return {name: paths for name, paths in value.items() if name == "nn_module_stack" and paths.isprintable()}
        case "in_spec", str():
            return plain_arguments(value, fields)
        case "out_spec", str():
            return plain_results(value, fields)
        case "use_pickle", _ if value:
            raise Unsafe("a pickled object")
        case "device" | "as_device", {"type": kind} if kind != "meta":  # a meta tensor has no values
            return {"type": "cpu", "index": None}
        case "inputs", {"name": str(name), "arg": _} if name in _FIXED_ARGUMENTS:
            value = {**value, "arg": _FIXED_ARGUMENTS[name]}
        case "nodes", {"target": "torch.ops.higher_order.wrap_with_autocast", "inputs": [device, *others]}:
            value = {**value, "inputs": [{**device, "arg": {"as_string": "cpu"}}, *others]}

    check = _CHECKS.get(key, text.require_name)
    if isinstance(value, dict):
        for name in value:
            check(name)
        return {name: _cleaned(item, name, fields) for name, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, key, fields) for item in value]
    if isinstance(value, str):
        check(value)
    return value


class _AsTuple:
    """Stands in for each class that a pickle names. A named tuple is pickled as its class and its items."""

    def __new__(cls, *items: object) -> Any:
        return items


def _example_inputs(data: bytes, spec: pytree.TreeSpec) -> Any:
    try:
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        with torch.serialization.safe_globals([(_AsTuple, name) for name in classes]):
            inputs = torch.load(io.BytesIO(data), weights_only=True, map_location="cpu")
        if classes:  # the named tuples get their keys back
            inputs = pytree.tree_unflatten(pytree.tree_leaves(inputs), spec)
    except Exception:
        raise Unsafe("pickled objects among its example inputs") from None
    for keys, leaf in pytree.tree_flatten_with_path(inputs)[0]:
        for item in [*(getattr(key, "key", None) for key in keys), leaf]:
            if not isinstance(item, (torch.Tensor, str, int, float, type(None))):
                raise Unsafe(f"a {type(item).__name__} among its example inputs")
            if isinstance(item, str):
                text.require_quotable(item)
    for name in inputs[1]:
        text.require_name(name)
    return inputs
