"""After each turn of a loop, TensorFlow.js frees all that the body does not return, even what a list still holds."""

from __future__ import annotations

from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.writers.nodes import free_name
from tf_runtime.safety import all_nodes


def return_what_is_collected(graph_def: GraphDef) -> None:
    """Each value that a loop collects becomes one more of its variables, which nothing reads."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    for loop in all_nodes(graph_def):
        if loop.op in ("While", "StatelessWhile"):
            condition, body = (functions[loop.attr[role].func.name] for role in ("cond", "body"))
            for push in [node for node in body.node_def if node.op == "TensorListPushBack"]:
                _add_variable(loop, push, condition, body)


def _add_variable(loop: NodeDef, push: NodeDef, condition: FunctionDef, body: FunctionDef) -> None:
    code = push.attr["element_dtype"].type
    name = free_name(f"{push.name}/collected", {node.name for node in body.node_def})
    body.node_def.add(name=name, op="Identity", input=[push.input[1]], attr={"T": AttrValue(type=code)})
    push.input[1] = body.ret[name] = f"{name}:output:0"
    body.signature.output_arg.add(name=name, type=code)
    for function in (condition, body):
        function.signature.input_arg.add(name=f"{name}/before", type=code)
    loop.input.append(loop.input[0])  # any tensor will do to begin with
    loop.attr["T"].list.type.append(code)
