"""Small TensorFlow graphs, written by hand."""

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.attr_value_pb2 import AttrValue

FLOAT, INT64, STRING = ({"type": code} for code in (types_pb2.DT_FLOAT, types_pb2.DT_INT64, types_pb2.DT_STRING))


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": inputs, "attr": {key: AttrValue(**x) for key, x in attributes.items()}}


def text(name, value):
    tensor = {"dtype": STRING["type"], "string_val": [value.encode()]}
    return node(name, "Const", dtype=STRING, value={"tensor": tensor})


def constant(name, array):
    dtype = {"float32": FLOAT, "int64": INT64, "object": STRING}[array.dtype.name]
    content = {"string_val": list(array.flat)} if dtype is STRING else {"tensor_content": array.tobytes()}
    tensor = {"dtype": dtype["type"], "tensor_shape": {"dim": [{"size": size} for size in array.shape]}, **content}
    return node(name, "Const", dtype=dtype, value={"tensor": tensor})
