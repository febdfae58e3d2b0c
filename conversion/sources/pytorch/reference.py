"""PyTorch itself, running the user's module, as the reference."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from conversion.lowering.names import SCOPES, module_paths
from conversion.sources.pytorch.calling import Flat, Keys, named_tensors, plain_attention
from conversion.sources.pytorch.export import quietly
from conversion.sources.pytorch.guards import result_shape
from conversion.sources.pytorch.rounding import OtherRounding
from conversion.sources.size_conditions import sizes_of
from conversion.sources.source import LAYERS, Exchange, ModuleCall, Reference, Rounding
from tf_runtime.errors import InputError, as_input_error

# The ONNX operator that each of these PyTorch functions becomes.
_OPERATOR_OF = {
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], "Conv"),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], "ConvTranspose"),
    **dict.fromkeys(["linear", "matmul", "__matmul__", "mm", "bmm", "addmm"], "MatMul"),
    "softmax": "Softmax",
    "sigmoid": "Sigmoid",
    "argmax": "ArgMax",
    "topk": "TopK",
}
Site = tuple[str, str]  # a module's path, and an ONNX operator
Watch = Callable[[ir.Node, torch.Tensor], torch.Tensor]  # is shown a layer's input, and gives what the layer gets


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    with as_input_error(f"a client cannot feed or fetch a tensor of type {tensor.dtype}"):
        return (tensor.dequantize() if tensor.is_quantized else tensor).detach().cpu().clone().numpy()


def results_of(flat: Flat, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> list[tuple[Keys, object]]:
    tensors = [torch.tensor(np.array(x, order="C")) for x in inputs]
    mode = OtherRounding(rounding) if rounding else contextlib.nullcontext()
    with as_input_error("PyTorch cannot run the model"), quietly(), torch.no_grad(), plain_attention(), mode:
        return flat.call(tensors)


def outputs_of(flat: Flat, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> list[np.ndarray]:
    return [to_numpy(leaf) for _, leaf in results_of(flat, inputs, rounding) if isinstance(leaf, torch.Tensor)]


class TorchReference(Reference):
    name, defines_nan = "PyTorch", True

    def __init__(self, flat: Flat, program: ExportedProgram, model: ir.Model) -> None:
        self._flat, self._program = flat, program
        self._examples = [to_numpy(tensor) for tensor in flat.arguments.tensors]
        self._ranks = [len(value.shape or ()) for value in model.graph.outputs]
        self._model = model

    def examples(self) -> list[np.ndarray]:
        return self._examples

    def run(self, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> list[np.ndarray]:
        outputs = outputs_of(self._flat, inputs, rounding)
        if len(outputs) != len(self._ranks):
            raise InputError(f"PyTorch gives {len(outputs)} tensors, and gave {len(self._ranks)} for the example")
        return [self._unsqueezed(output, index, inputs) for index, output in enumerate(outputs)]

    def _unsqueezed(self, output: np.ndarray, index: int, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """squeeze() also drops a free axis whose size happens to be 1. A graph's rank is fixed, so it keeps that."""
        if output.ndim >= self._ranks[index]:
            return output
        shape = result_shape(self._program, index, sizes_of(inputs))
        with contextlib.suppress(ValueError):
            unsqueezed = output.reshape(shape)
            if unsqueezed.squeeze().shape == output.squeeze().shape:
                return unsqueezed
        return output

    def layer_inputs(self, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> dict[ir.Node, np.ndarray]:
        found = {}

        def record(node: ir.Node, x: torch.Tensor) -> torch.Tensor:
            found[node] = to_numpy(x)
            return x

        _, paired = self._run_watching(inputs, record, rounding)
        return {node: found[node] for node in paired}

    def exchangeable(self, inputs: Sequence[np.ndarray], layers: Sequence[ir.Node]) -> list[ir.Node]:
        _, paired = self._run_watching(inputs, lambda _, x: x)
        return [node for node in layers if node in paired]

    def run_exchanging(
        self, inputs: Sequence[np.ndarray], layers: Sequence[ir.Node], exchange: Exchange, rounding: Rounding | None
    ) -> list[np.ndarray]:
        def exchanged(node: ir.Node, x: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(exchange(node, to_numpy(x))) if node in layers else x

        return self._run_watching(inputs, exchanged, rounding)[0]

    def _run_watching(
        self, inputs: Sequence[np.ndarray], watch: Watch, rounding: Rounding | None = None
    ) -> tuple[list[np.ndarray], list[ir.Node]]:
        """Gives the outputs, and the layers that `watch` was rightly told of."""
        layers: dict[Site, list[ir.Node]] = collections.defaultdict(list)
        for node in self._model.graph:
            if node.op_type in LAYERS and (paths := module_paths(node)) and not _only_sorts(node):
                layers[paths[-1], node.op_type.replace("Gemm", "MatMul")].append(node)
        watcher = _LayerWatcher(layers, watch)
        with self._hooked(lambda path, _: watcher.paths.append(path), lambda *_: watcher.paths.pop()), watcher:
            outputs = self.run(inputs, rounding)
        return outputs, [node for site, nodes in layers.items() if len(nodes) == watcher.calls[site] for node in nodes]

    def module_calls(self, inputs: Sequence[np.ndarray]) -> list[ModuleCall]:
        calls, started = [], {}

        def arrays(value: object) -> list[np.ndarray]:
            return [to_numpy(tensor) for _, tensor in named_tensors(value)]

        def before(path: str, args: object) -> None:
            started[path] = arrays(args)

        with self._hooked(before, lambda path, result: calls.append(ModuleCall(path, started[path], arrays(result)))):
            self.run(inputs)
        return calls

    @contextlib.contextmanager
    def _hooked(
        self, before: Callable[[str, object], object], after: Callable[[str, object], object]
    ) -> Iterator[None]:
        """Each is called with a module's path, and with its arguments or its result."""
        paths = {module: path for path, module in self._flat.model.named_modules()}

        def entering(module: nn.Module, args: object) -> None:
            before(paths[module], args)

        def leaving(module: nn.Module, args: object, result: object) -> None:
            after(paths[module], result)

        with contextlib.ExitStack() as hooks:
            for module in paths:
                hooks.enter_context(module.register_forward_pre_hook(entering))
                hooks.enter_context(module.register_forward_hook(leaving))
            yield


def _only_sorts(node: ir.Node) -> bool:
    """Whether a TopK comes from another function than topk. A node's last scope is named after its function."""
    return node.op_type == "TopK" and "'topk" not in node.metadata_props[SCOPES].rpartition(",")[2]


class _LayerWatcher(TorchFunctionMode):
    """A module's calls of a function are paired in order with its nodes. That is right if there are as many of each."""

    def __init__(self, layers: Mapping[Site, Sequence[ir.Node]], watch: Watch) -> None:
        super().__init__()
        self.layers, self.watch = layers, watch
        self.paths = [""]  # of the modules that are running, outermost first
        self.calls: collections.Counter[Site] = collections.Counter()

    def __torch_function__(self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> object:
        name, args = getattr(func, "__name__", "").removesuffix("_relu"), list(args)  # a quantised layer holds its own
        first = int(name == "addmm")  # which takes the bias before it
        if name in _OPERATOR_OF and len(args) > first and args[first].dtype != torch.bfloat16:
            site = self.paths[-1], _OPERATOR_OF[name]
            for node in self.layers.get(site, ())[self.calls[site] :][:1]:
                args[first] = self._watched(node, args[first])
            self.calls[site] += 1
        return func(*args, **(kwargs or {}))

    def _watched(self, node: ir.Node, x: torch.Tensor) -> torch.Tensor:
        """The graph's layers take a quantised tensor as whole numbers of steps."""
        if not x.is_quantized:
            return self.watch(node, x)
        steps = self.watch(node, x.int_repr().float() - x.q_zero_point())
        return torch.quantize_per_tensor(steps * x.q_scale(), x.q_scale(), x.q_zero_point(), x.dtype)
