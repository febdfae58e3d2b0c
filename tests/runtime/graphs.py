"""Small TensorFlow graphs, written by hand."""

from tensorboard.compat.proto import types_pb2

FLOAT, INT64, STRING = ({"type": code} for code in (types_pb2.DT_FLOAT, types_pb2.DT_INT64, types_pb2.DT_STRING))


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": inputs, "attr": attributes}


def text(name, value):
    tensor = {"dtype": STRING["type"], "string_val": [value.encode()]}
    return node(name, "Const", dtype=STRING, value={"tensor": tensor})
