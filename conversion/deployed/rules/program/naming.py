"""Name layers after the old graph's scopes: Resnet/block1/BatchNorm/batchnorm/add_1 is block1_batch_norm.

These are only hints. `Names` makes identifiers of them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from conversion.deployed.rules.program.nodes import Node, Stored

# Scopes that TensorFlow's own functions open, which say nothing about the model.
_PLUMBING = re.compile(
    r"(\w*PartitionedCall|cond|while|body|_|read|ReadVariableOp|resource|Tensordot|batchnorm|instancenorm|moments|Identity|einsum"
    r"|Einsum|Cast|Reshape|ExpandDims|functional|sequential|model|Func|import)(_?\d+)*"
)
# What a node is called where its author gave it no name, and what that says of a layer.
_DEFAULT = re.compile(
    r"(Conv[23]D\w*|conv[123]d(_transpose)?|conv_transpose|convolution|depthwise|DepthwiseConv2dNative|separable_conv2d|(Batch)?MatMul(V\d)?"
    r"|matmul|FusedBatchNorm(V\d)?|BiasAdd|[Aa]dd(V2)?|[Mm]ul|[Ss]ub|truediv|div|embedding_lookup|Gather(V2)?|Merge|Maximum"
    r"|Select(V2)?|BatchToSpaceND|DepthToSpace|SpaceToDepth|Exit|BlockLSTM(V2)?|LSTMBlockCell|Tanh|concat|Relu6?|(Max|Avg)Pool|"
    r"xw_plus_b|Variable|Const|unknown)(_\d+)?"
)
_WORD_FOR_KIND = {"Conv": "conv", "Norm": "norm", "Dropout": "dropout", "PReLU": "prelu", "Cell": "cell"}
_WORD_FOR_FUNCTION = {"add": "total", "mul": "product", "sub": "difference", "truediv": "ratio", "cat": "joined"}
_WORD_FOR_FUNCTION |= {"sum": "total", "where": "chosen", "full": "filled", "arange": "steps", "chunk": "parts"}
_WORD_FOR_FUNCTION |= {"scan": "scanned", "abs": "magnitude", "matmul": "product", "split": "parts", "unbind": "parts"}
_REFINES = re.compile(
    r"Norm|PReLU|Dropout|^F\.(?!.*(pool|conv))|_sequences|getitem|tanh|sigmoid|clamp"
    r"|Tensor\.(flatten|flip|permute|reshape|squeeze|to|transpose|unflatten|unsqueeze)"
)
_LONGEST_VARIABLE = 32


class Namer:
    def __init__(self, nodes: Sequence[Node]) -> None:
        scopes = [_scopes(node) for node in nodes if getattr(node.target, "weights", None)]
        shared = len(os.path.commonprefix([each for each in scopes if each])) if len(scopes) > 1 else 0
        self._outer = next((each[:shared] for each in scopes if each), [])
        self._kinds: dict[str, str] = {}  # of the first layer in each scope

    def attribute(self, node: Node) -> str:
        """A layer that shares its scope with one of another kind says its own."""
        scope, word = self._inner(node), _word_for(node)
        says_it = word.replace("_", "") in scope.lower().replace("_", "")
        is_main = bool(getattr(node.target, "weights", None)) and self._kinds.setdefault(scope, word) == word
        return scope if scope and (says_it or is_main or isinstance(node.target, Stored)) else f"{scope}_{word}"

    def variable(self, node: Node, of_source: str | None = None) -> str:
        """What follows a layer and only refines its result, such as an activation, keeps the name `of_source`."""
        if node.kind == "Tensor.size":
            return "batch" if node.arguments[1] == 0 else "size"
        if of_source and _REFINES.search(node.kind):
            return of_source
        scope, function = self._inner(node), node.kind.rpartition(".")[2]
        is_join = node.kind in ("operator.add", "torch.cat") and 0 < len(scope) <= _LONGEST_VARIABLE
        return scope if is_join else _WORD_FOR_FUNCTION.get(function, function)

    def _inner(self, node: Node) -> str:
        scopes = _scopes(node)
        return "/".join(scopes[len(self._outer) :] if scopes[: len(self._outer)] == self._outer else scopes)


def _scopes(node: Node) -> list[str]:
    name = node.old_name
    if isinstance(node.target, Stored) and node.target.sources:
        name = min(node.target.sources)
    parts = [part for part in name.split("/") if not _PLUMBING.fullmatch(part)]
    if parts and _DEFAULT.fullmatch(parts[-1]) and name.endswith(parts[-1]):
        parts.pop()
    if len(parts) > 1 and re.fullmatch("conv[123]d|dropout", parts[-1]):  # the scope of tf.nn's function
        parts.pop()
    if (
        len(parts) > 1
        and node.kind in ("nn.LSTM", "nn.GRU", "nn.RNN")
        and re.fullmatch(r"\w*(lstm|gru|rnn)_cell(_\d+)?", parts[-1])
    ):
        parts.pop()
    return list(dict.fromkeys(parts))  # a loop's body repeats the scopes of the loop


def _word_for(node: Node) -> str:
    if isinstance(node.target, Stored):
        return "weight" if node.target.learnt else "constant"
    if getattr(node.target, "options", {}).get("groups"):
        return "depthwise"
    kind = node.kind.removeprefix("nn.") or "Cell"
    return next((word for part, word in _WORD_FOR_KIND.items() if part in kind), kind.lower())
