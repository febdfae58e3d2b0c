"""A Lite model as the bytes of a .tflite file, and back."""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from conversion.errors import Unsupported
from conversion.graph.lite.model import ABSENT, Node, Quantisation, Subgraph, Value
from conversion.graph.lite.versions import version_of

SIGNATURE = "serving_default"
IDENTIFIER, _SCHEMA_VERSION = b"TFL3", 3
_ALIGNMENT = 16  # of weights, which the schema asks for and its Python classes do not give
_SPARE_BYTES = 256  # for each tensor's description, so that the builder seldom has to grow
_BODY_OPTIONS = [f"{role}SubgraphIndex" for role in ("then", "else", "cond", "body", "init")]


def _names_in(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


OPERATORS, TYPES, _OPTIONS = map(_names_in, [schema.BuiltinOperator, schema.TensorType, schema.BuiltinOptions])
# Most tables of options are named after their operator.
_TABLES = {name.removesuffix("Options").upper(): name for name in _OPTIONS.values()}
_IRREGULAR_TABLES = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2DOptions"),
    **dict.fromkeys(["MEAN", "SUM", *(name for name in OPERATORS.values() if "REDUCE_" in name)], "ReducerOptions"),
    **dict.fromkeys(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"], "RandomOptions"),
    "CONV_3D_TRANSPOSE": "Conv3DOptions",
    "L2_NORMALIZATION": "L2NormOptions",
}


def type_code(dtype: np.dtype) -> int:
    return getattr(schema.TensorType, "STRING" if dtype.kind == "O" else dtype.name.upper())


def to_bytes(model: Subgraph) -> bytes:
    """With one signature, whose keys are the names of the inputs and outputs."""
    file = _File(model)
    size = sum(buffer.data.nbytes for buffer in file.buffers[1:])
    size += _SPARE_BYTES * sum(len(subgraph.tensors) for subgraph in file.root.subgraphs)
    if size > flatbuffers.Builder.MAX_BUFFER_SIZE:
        raise Unsupported(f"the weights take {size / 2**30:.1f} GB, and a Lite model is limited to 2 GB")
    builder = flatbuffers.Builder(size)
    builder.Finish(file.root.Pack(builder), IDENTIFIER)
    del file  # it may hold a copy of the weights
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        """Straight into the builder, whose own way with an array makes two more copies."""
        size = self.data.nbytes
        builder.StartVector(1, size, _ALIGNMENT)
        builder.head -= size
        memoryview(builder.Bytes)[builder.head : builder.head + size] = self.data.data
        content = builder.EndVector()
        schema.BufferStart(builder)
        schema.BufferAddData(builder, content)
        return schema.BufferEnd(builder)


class _Quantisation(schema.QuantizationParametersT):
    """Each channel has a zero point of eight bytes, and all are alike. So tensors of as many channels share them."""

    def __init__(self, quantisation: Quantisation, vectors: dict[tuple[int, int], int]) -> None:
        self._quantisation, self._vectors = quantisation, vectors

    def Pack(self, builder: flatbuffers.Builder) -> int:
        scales, zero_point, axis = self._quantisation
        key = len(scales), zero_point
        if key not in self._vectors:
            self._vectors[key] = builder.CreateNumpyVector(np.full(*key, np.int64))
        stored_scales = builder.CreateNumpyVector(scales.astype(np.float32))
        schema.QuantizationParametersStart(builder)
        schema.QuantizationParametersAddScale(builder, stored_scales)
        schema.QuantizationParametersAddZeroPoint(builder, self._vectors[key])
        schema.QuantizationParametersAddQuantizedDimension(builder, axis)
        return schema.QuantizationParametersEnd(builder)


class _File:
    """The schema's objects for a model."""

    def __init__(self, model: Subgraph) -> None:
        self.buffers = [schema.BufferT()]  # the first is empty, and serves every tensor that is not constant
        self._by_checksum: dict[int, list[int]] = collections.defaultdict(list)
        self._kernels: dict[tuple[str, int], int] = {}
        self._zero_points: dict[tuple[int, int], int] = {}
        self._subgraphs = model.with_bodies()
        subgraphs = [self._subgraph(each) for each in self._subgraphs]
        self.root = schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[_operator_code(*kernel) for kernel in self._kernels],
            subgraphs=subgraphs,
            description="torch2pb",
            buffers=self.buffers,
            signatureDefs=[_signature(subgraphs[0])],
        )

    def _subgraph(self, subgraph: Subgraph) -> schema.SubGraphT:
        values = [value for value in subgraph.values() if value is not ABSENT]
        indices = {value: index for index, value in enumerate(values)} | {ABSENT: -1}
        return schema.SubGraphT(
            tensors=[self._tensor(value) for value in values],
            inputs=[indices[value] for value in subgraph.inputs],
            outputs=[indices[value] for value in subgraph.outputs],
            operators=[self._operator(node, indices) for node in subgraph.nodes],
        )

    def _tensor(self, value: Value) -> schema.TensorT:
        shape = value.shape or []
        tensor = schema.TensorT(type=type_code(value.dtype), name=value.name or None, hasRank=value.shape is not None)
        tensor.shape = [1 if size is None else size for size in shape]
        if None in shape:
            tensor.shapeSignature = [-1 if size is None else size for size in shape]
        if value.data is not None and value.data.size:
            tensor.buffer = self._buffer(value.data)
        if value.quantisation:
            tensor.quantization = _Quantisation(value.quantisation, self._zero_points)
        return tensor

    def _buffer(self, data: np.ndarray) -> int:
        """Equal bytes are stored once, as when a language model's last layer is its table of embeddings."""
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        alike = self._by_checksum[zlib.crc32(content.data)]
        for index in alike:
            if np.array_equal(self.buffers[index].data, content):
                return index
        alike.append(len(self.buffers))
        self.buffers.append(_AlignedBuffer(content))
        return alike[-1]

    def _operator(self, node: Node, indices: dict[Value, int]) -> schema.OperatorT:
        kernel = self._kernels.setdefault((node.operator, version_of(node)), len(self._kernels))
        operator = schema.OperatorT(kernel, [indices[x] for x in node.inputs], [indices[x] for x in node.outputs])
        options = node.options | {name: self._subgraphs.index(body) for name, body in node.bodies.items()}
        if node.operator in ("SHAPE", "ARG_MAX", "ARG_MIN"):
            options["outType" if node.operator == "SHAPE" else "outputType"] = type_code(node.outputs[0].dtype)
        if options:
            table = _IRREGULAR_TABLES.get(node.operator) or _TABLES[node.operator.replace("_", "")]
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")(**options)
        return operator


def _operator_code(operator: str, version: int) -> schema.OperatorCodeT:
    code = getattr(schema.BuiltinOperator, operator)
    one_byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)  # all that old runtimes read
    return schema.OperatorCodeT(deprecatedBuiltinCode=one_byte, builtinCode=code, version=version)


def _signature(main: schema.SubGraphT) -> schema.SignatureDefT:
    def keyed(indices: Sequence[int]) -> list[schema.TensorMapT]:
        return [schema.TensorMapT(main.tensors[index].name, index) for index in indices]

    return schema.SignatureDefT(keyed(main.inputs), keyed(main.outputs), SIGNATURE)


def operator_name(code: int, old_code: int) -> str:
    number = max(code, old_code)
    return OPERATORS.get(number, f"operator {number}")


def from_bytes(content: bytes) -> Subgraph:
    """For a file of ours or of TensorFlow's converter. The weights are views of `content`."""
    root = schema.ModelT.InitFromPackedBuf(content)

    @functools.cache
    def subgraph(index: int) -> Subgraph:
        stored = root.subgraphs[index]
        values = [*(_value(tensor, root.buffers[tensor.buffer].data) for tensor in stored.tensors), ABSENT]

        def listed(indices: Sequence[int] | None) -> list[Value]:
            return [values[index] for index in ([] if indices is None else indices)]

        nodes = []
        for operator in stored.operators or []:
            options = dict(vars(operator.builtinOptions)) if operator.builtinOptions else {}
            bodies = {name: subgraph(options.pop(name)) for name in _BODY_OPTIONS if name in options}
            code = root.operatorCodes[operator.opcodeIndex]
            ends = listed(operator.inputs), listed(operator.outputs)
            name = operator_name(code.builtinCode, code.deprecatedBuiltinCode)
            nodes.append(Node(name, *ends, options, bodies, code.version))
        return Subgraph(listed(stored.inputs), listed(stored.outputs), nodes)

    return subgraph(0)


def _shape_of(tensor: schema.TensorT) -> list[int | None]:
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    return [] if sizes is None else [None if size < 0 else int(size) for size in sizes]


def _value(tensor: schema.TensorT, content: np.ndarray | None) -> Value:
    kind, shape = TYPES[tensor.type].lower(), _shape_of(tensor)
    if kind in ("resource", "variant"):
        raise Unsupported("this graph keeps a table or a variable, and a Lite model of ours holds no state")
    dtype = np.dtype(object if kind == "string" else kind)
    value = Value(dtype, shape if shape or tensor.hasRank else None, name=(tensor.name or b"").decode())
    if content is not None:
        value.data = content if kind == "string" else content.view(dtype).reshape(tensor.shape if shape else [])
    if (stored := tensor.quantization) and stored.scale is not None and len(stored.scale):
        value.quantisation = Quantisation(stored.scale, int(stored.zeroPoint[0]), stored.quantizedDimension)
    return value
