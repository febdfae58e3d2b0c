"""Join the ONNX graphs of a model's paths into one, which chooses among them by the sizes of its inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import onnx_ir as ir

from conversion.sources.size_conditions import Condition, Sizes
from conversion.sources.size_nodes import SizeNodes

_CHOICE = "torch2pb.choice"  # marks each of our Ifs with its condition


def joined(models: Sequence[ir.Model], conditions: Sequence[Condition]) -> ir.Model:
    """The first model whose condition holds answers, or else the last. The models are taken apart."""
    if len(models) == 1:
        return models[0]
    graphs = [model.graph for model in models]
    inputs = [_common(values, "size") for values in zip(*(graph.inputs for graph in graphs), strict=True)]
    outputs = [_common(values, None) for values in zip(*(graph.outputs for graph in graphs), strict=True)]
    opsets = {domain: version for model in models for domain, version in model.opset_imports.items()}
    main = ir.Graph(inputs, [], nodes=[], opset_imports=opsets, name=graphs[0].name)
    _share_weights(graphs, main)
    *earlier, chosen = [_as_branch(graph, inputs, f"variant_{index}") for index, graph in enumerate(graphs)]
    for index, branch in reversed(list(enumerate(earlier))):
        around = ir.Graph([], [], nodes=[], name=f"choice_{index}") if index else main
        results = _choose(around, inputs, conditions[index], branch, chosen)
        if around is not main:
            around.outputs.extend(results)
        chosen = around
    main.extend(
        ir.node("Identity", [result], outputs=[output]) for result, output in zip(results, outputs, strict=True)
    )
    main.outputs.extend(outputs)
    functions = {key: function for model in models for key, function in model.functions.items()}
    return ir.Model(main, ir_version=models[0].ir_version, functions=list(functions.values()))


def _common(values: Sequence[ir.Value], prefix: str | None) -> ir.Value:
    """With a `prefix`, free sizes get names, and two have the same name if they do in every graph."""
    shape: list[int | str | None] = []
    for sizes in zip(*(value.shape or () for value in values), strict=True):
        if isinstance(sizes[0], int) and len(set(sizes)) == 1:
            shape.append(sizes[0])
        else:
            shape.append(prefix and "_".join([prefix, *map(str, sizes)]))
    return ir.Value(name=values[0].name, type=values[0].type, shape=ir.Shape(shape))


def _share_weights(graphs: Sequence[ir.Graph], main: ir.Graph) -> None:
    shared: dict[object, ir.Value] = {}
    for index, graph in enumerate(graphs):
        for name, weight in list(graph.initializers.items()):
            tensor = weight.const_value
            assert tensor is not None
            content = tensor.dtype, tuple(tensor.shape), hashlib.sha256(tensor.tobytes()).digest()
            if content not in shared:
                unique = f"variant_{index}/{name}" if name in main.initializers else name
                shared[content] = ir.val(unique, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
                main.register_initializer(shared[content])
            for user, place in list(weight.uses()):
                user.replace_input_with(place, shared[content])
            graph.outputs[:] = [shared[content] if output is weight else output for output in graph.outputs]


def _as_branch(graph: ir.Graph, inputs: Sequence[ir.Value], scope: str) -> ir.Graph:
    for node in graph.all_nodes():
        node.name = f"{scope}/{node.name}"
        for value in node.outputs:
            value.name = value.name and f"{scope}/{value.name}"
    nodes, results = list(graph), list(graph.outputs)
    graph.outputs.clear()
    graph.remove(nodes)
    # A branch must compute its results itself, even those that are inputs or weights.
    copies = [ir.node("Identity", [x], outputs=[ir.val(f"{scope}/result_{i}")]) for i, x in enumerate(results)]
    for own, fed in zip(graph.inputs, inputs, strict=True):
        own.replace_all_uses_with(fed)
    return ir.Graph([], [copy.outputs[0] for copy in copies], nodes=[*nodes, *copies], name=scope)


def _choose(
    graph: ir.Graph, inputs: Sequence[ir.Value], condition: Condition, then: ir.Graph, otherwise: ir.Graph
) -> list[ir.Value]:
    scope = f"{then.name}/choice"
    holds = SizeNodes(graph, inputs, scope).truth(condition)
    results = [ir.val(f"{scope}/result_{index}") for index in range(len(then.outputs))]
    choice = ir.node("If", [holds], {"then_branch": then, "else_branch": otherwise}, outputs=results, name=scope)
    choice.meta[_CHOICE] = condition
    graph.append(choice)
    return results


def keep_variant(model: ir.Model, sizes: Sizes) -> None:
    """Leaves only the path that these sizes take, so that its inner values can be fetched."""
    graph = model.graph
    while choice := next((node for node in graph if _CHOICE in node.meta), None):
        inline_branch(choice, choice.meta[_CHOICE].holds(sizes))


def inline_branch(choice: ir.Node, then: bool) -> None:
    """Puts one branch of an If in its place."""
    graph, branch = choice.graph, choice.attributes["then_branch" if then else "else_branch"].as_graph()
    assert graph is not None
    nodes, results, weights = list(branch), list(branch.outputs), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    graph.insert_before(choice, nodes)
    for old, new in zip(choice.outputs, results, strict=True):
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(choice, safe=True)
