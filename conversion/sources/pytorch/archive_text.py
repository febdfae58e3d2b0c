"""Which text in a .pt2 file is safe to give to PyTorch.

It passes size expressions to `eval`, resolves any attribute of `torch` as an operator, and writes names, keys and
guards into Python source.
"""

from __future__ import annotations

import ast
import re

_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|torchvision)\.(?!from_file|_print|save|__class__|__dict__)\w+\.(?!__)\w+|torch\._?sym_\w+"
    r"|torch\.ops\.higher_order\.(cond|while_loop|scan|map_impl|wrap_with_set_grad_enabled|wrap_with_autocast)"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|[lr]shift)"
    r"|math\.(trunc|ceil|floor)"
)
_SYMBOL = r"[a-z]{1,3}\d+"
_SIZE_NAMES = re.compile(
    rf"{_SYMBOL}|Symbol|Integer|Float|Rational|Add|Mul|Pow|Max|Min|Abs|Mod|And|Or|Not|true|false|Identity|PowByNatural"
    r"|Equality|Unequality|(Strict)?(Greater|Less)Than|(Floor|Clean|Ceil|IntTrue|FloatTrue)Div|PythonMod|FloatPow"
    r"|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|[LR]Shift|Where|Piecewise|ExprCondPair"
)
_GUARD_NAMES = {"L", "math", "torch", "max", "min", "abs", "round", "int", "float"}
_GUARD_ATTRIBUTES = {"size", "stride", "storage_offset", "floor", "ceil", "trunc", "sym_float", "sym_max", "sym_min"}
_GUARD_SYNTAX = (
    *(ast.Expression, ast.Call, ast.Subscript, ast.Load, ast.IfExp),
    *(ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop, ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop),
)
_NAME = re.compile(r"[\w.,+>\- ]*")  # nothing that could end a string or make a call


class Unsafe(Exception):
    """Its message completes "the file holds ..."."""


def require_operator(text: str) -> None:
    _require(bool(_OPERATOR.fullmatch(text)), "operator", text)


def require_name(text: str) -> None:
    """For text that may become source as it is."""
    _require(bool(_NAME.fullmatch(text)), "text", text)


def require_quotable(text: str) -> None:
    """For text that becomes source only between quotes, which PyTorch adds without escaping it."""
    _require(_is_quotable(text), "text", text)


def require_size_expression(text: str) -> None:
    _require(all(map(_is_arithmetic, ast.walk(ast.parse(text, mode="eval")))), "expression", text)


def is_guard_on_sizes(text: str) -> bool:
    """Such as `L['x'].size()[0] % 2 == 0`."""
    if not text.isprintable() or set(text) & set('"\\#'):  # it is also pasted into a message
        return False
    try:
        return all(map(_is_part_of_guard, ast.walk(ast.parse(text, mode="eval"))))
    except SyntaxError:
        return False


def _require(is_safe: bool, kind: str, text: str) -> None:
    if not is_safe:
        raise Unsafe(f"the {kind} {text!r:.80}")


def _is_quotable(text: str) -> bool:
    return text.isprintable() and not set(text) & set("'\"\\")


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return bool(_SIZE_NAMES.fullmatch(node.id))
    if isinstance(node, ast.Constant):  # sympy evaluates strings too
        return not isinstance(node.value, str) or bool(re.fullmatch(rf"{_SYMBOL}|-?[\d.]+(e[-+]?\d+)?", node.value))
    return isinstance(node, (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.UnaryOp, ast.USub))


def _is_part_of_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _GUARD_NAMES
    if isinstance(node, ast.Attribute):
        return node.attr in _GUARD_ATTRIBUTES
    if isinstance(node, ast.Constant):
        return not isinstance(node.value, str) or _is_quotable(node.value)
    return isinstance(node, _GUARD_SYNTAX)
