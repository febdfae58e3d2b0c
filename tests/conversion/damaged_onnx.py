"""Damage that leaves an ONNX model readable, and so reaches the rules."""

import onnx

NUMBERS = [-7, -1, 0, 1, 2, 3, 9]


def damage(model, source):
    """Changes `model` in one place. `source` is a `random.Random`."""
    node = source.choice(model.graph.node)
    described = source.choice([*model.graph.input, *model.graph.output]).type.tensor_type
    match source.randrange(8):
        case 0 | 1 | 2 if node.attribute:
            damage_attribute(source.choice(node.attribute), source)
        case 3 if node.input:
            node.input[source.randrange(len(node.input))] = source.choice(["", "absent", *node.input])
        case 4:
            del source.choice([node.input, node.output, node.attribute])[-1:]
        case 5:
            described.elem_type = source.choice([0, 1, 2, 7, 8, 9, 11, 99])
        case 6 if described.shape.dim:
            source.choice(described.shape.dim).dim_value = source.choice(NUMBERS)
        case _ if source.random() < 0.5:
            del described.shape.dim[-1:]
        case _:
            described.shape.dim.add(dim_value=2)


def damage_attribute(attribute, source):
    match attribute.type:
        case onnx.AttributeProto.INT:
            attribute.i = source.choice(NUMBERS)
        case onnx.AttributeProto.FLOAT:
            attribute.f = source.choice([0, -1, float("nan")])
        case onnx.AttributeProto.STRING:
            attribute.s = source.choice([b"", b"other", b"\xff", attribute.s[1:]])
        case onnx.AttributeProto.INTS if attribute.ints and source.random() < 0.6:
            attribute.ints[source.randrange(len(attribute.ints))] = source.choice(NUMBERS)
        case onnx.AttributeProto.INTS:
            attribute.ints[:] = source.choice([attribute.ints[1:], [*attribute.ints, 1]])
        case onnx.AttributeProto.GRAPH if attribute.g.node:
            del source.choice([attribute.g.input, attribute.g.output, attribute.g.node])[-1:]
        case _:
            attribute.type = onnx.AttributeProto.INT
