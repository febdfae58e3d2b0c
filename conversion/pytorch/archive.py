"""Load a .pt2 file without running code from it.

`torch.export.load` unpickles some weights and inputs, loads compiled libraries, passes size expressions to `eval`,
imports the modules that tree specs name, resolves any attribute of `torch` as an operator, and writes names and
guards into Python source. So it is given a copy that holds only what has been checked here.
"""

from __future__ import annotations

import ast
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from conversion.graph.serialise import require_below_limit
from conversion.pytorch.export import quietly
from tf_runtime.errors import InputError, blaming

_MEMBER = re.compile(
    r"models/model\.json|data/sample_inputs/model\.pt|data/weights/(weight_\d+|model_weights_config\.json)"
    r"|data/constants/(tensor_\d+|model_constants_config\.json)|archive_format|archive_version|byteorder|\.data/\w+"
)
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|torchvision)\.(?!from_file|_print|save|__class__|__dict__)\w+\.(?!__)\w+|torch\.sym_\w+"
    r"|torch\.ops\.higher_order\.(cond|while_loop|scan|map_impl|wrap_with_set_grad_enabled|wrap_with_autocast)"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|[lr]shift)|math\.trunc"
)
_SIZE_NAMES = re.compile(
    r"[su]\d+|Symbol|Integer|Float|Rational|Add|Mul|Pow|Max|Min|Abs|Mod|And|Or|Not|true|false|Identity|PowByNatural"
    r"|Equality|Unequality|(Strict)?(Greater|Less)Than|(Floor|Clean|Ceil|IntTrue|FloatTrue)Div|PythonMod|FloatPow"
    r"|(Ceil|Floor|Trunc|Round)ToInt|ToFloat"
)
_WORDS = re.compile(r"[\w.,+>\- ]*")  # nothing that could end a string or make a call


class _Unsafe(Exception):
    pass


def load_program(path: Path) -> torch.export.ExportedProgram:
    checked = io.BytesIO()
    with blaming(f"cannot read {path} as an exported program"), quietly():
        try:
            with zipfile.ZipFile(path) as archive, zipfile.ZipFile(checked, "w") as copy:
                require_below_limit(sum(member.file_size for member in archive.infolist()))
                for member in archive.infolist():
                    name = member.filename.partition("/")[2]
                    if not (member.is_dir() or name.startswith("extra/")):
                        copy.writestr(f"model/{name}", _checked(name, archive.read(member)))
        except _Unsafe as cause:
            raise InputError(f"{path} is not loaded, because it could run code: it holds {cause}") from None
        checked.seek(0)
        return torch.export.load(checked)


def _checked(name: str, data: bytes) -> bytes:
    if not _MEMBER.fullmatch(name):
        raise _Unsafe(f"the file {name}")
    if name.endswith(".json"):
        return json.dumps(_cleaned(json.loads(data))).encode()
    if name.endswith(".pt") and data:
        try:
            inputs = torch.load(io.BytesIO(data), weights_only=True, map_location="cpu")
        except Exception:
            raise _Unsafe("pickled objects among its example inputs") from None
        for keys, leaf in pytree.tree_flatten_with_path(inputs)[0]:
            _cleaned([*(getattr(key, "key", None) for key in keys), leaf])
    return data


def _cleaned(value: Any, key: str = "") -> Any:
    if key == "guards_code":
        return []
    if key == "metadata":  # module paths are kept for messages; they are split, never run
        return {name: text for name, text in value.items() if name == "nn_module_stack" and text.isprintable()}
    if isinstance(value, dict):
        return {_cleaned(name): _cleaned(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if key in ("__enum__", "default_factory_module") or (key == "use_pickle" and value):
        raise _Unsafe("a pickled or imported object")
    if isinstance(value, str):
        _check_text(value, key)
    return value


def _check_text(text: str, key: str) -> None:
    if key in ("in_spec", "out_spec") or (key == "context" and text[:1] in '[{"'):
        _cleaned(json.loads(text))
    elif key == "expr_str":
        if not all(map(_is_arithmetic, ast.walk(ast.parse(text, mode="eval")))):
            raise _Unsafe(f"the expression {text!r:.80}")
    elif not (_OPERATOR if key in ("target", "as_operator") else _WORDS).fullmatch(text):
        raise _Unsafe(f"the text {text!r:.80}")


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return bool(_SIZE_NAMES.fullmatch(node.id))
    if isinstance(node, ast.Constant):  # sympy evaluates strings too
        return not isinstance(node.value, str) or bool(re.fullmatch(r"[a-z]{1,2}\d+|-?[\d.]+(e[-+]?\d+)?", node.value))
    return isinstance(node, (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.UnaryOp, ast.USub))
