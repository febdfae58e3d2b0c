"""What a rule receives, and who is blamed when one fails: we, the rule's author, or the model."""

import runpy
import typing
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import conversion
from conversion import graph as g
from conversion.lowering.registry import RULES
from conversion.lowering.rules import activations
from conversion.sources.onnx_file import read_onnx
from tests.conversion.damaged_onnx import damage
from tests.conversion.test_lowering import model
from tests.product.test_fuzz import fuzz
from tf_runtime import InputError


@pytest.fixture(autouse=True)
def no_rule_stays(monkeypatch):
    monkeypatch.setitem(RULES, ("mine", "Op"), [])


def received(annotation, node):
    """What a parameter so annotated is given."""
    seen = []

    def rule(x, /, option):
        seen.append(option)
        return x

    rule.__annotations__ = {"option": annotation}
    conversion.lowers("Op", domain="mine")(rule)
    constants = "pair = Constant<value_ints = [3, 4]>()  one = Constant<value_int = 5>()"
    conversion.lower(model(f"g (float[N,2] x) => (float[N,2] y) {{ {constants}  y = mine.{node} }}"))
    return seen[0]


@pytest.mark.parametrize(
    ("annotation", "node", "wanted"),
    [
        (list[int], "Op(x, pair)", [3, 4]),
        (list[int], "Op<option = [3, 4]>(x)", [3, 4]),
        ("list[int] | None", "Op(x, pair)", [3, 4]),
        (typing.Optional[typing.List[int]], "Op(x, pair)", [3, 4]),  # noqa: UP006, UP045
        (tuple[int, ...], "Op(x, pair)", (3, 4)),
        (Sequence[float], "Op(x, pair)", [3.0, 4.0]),
        (Sequence[g.Dim], "Op(x, pair)", [3, 4]),
        (np.ndarray, "Op(x, pair)", np.array([3, 4])),
        (None | int, "Op(x, one)", 5),
        (g.Dim, "Op(x, one)", 5),
        (bool, "Op<option = 1>(x)", True),
        (Literal["a", "b"], 'Op<option = "b">(x)', "b"),
    ],
)
def test_an_annotation_says_what_arrives(annotation, node, wanted):
    assert repr(received(annotation, node)) == repr(wanted)


@pytest.mark.parametrize("annotation", [g.Tensor, "g.Tensor | None", g.Tensor | int, object])
def test_a_tensor_stays_one(annotation):
    assert isinstance(received(annotation, "Op(x, one)"), g.Tensor)


@pytest.mark.parametrize(
    ("annotation", "node", "cause"),
    [
        (int, "Op(x, pair)", "a single number"),
        (list[int], "Op(x, x)", "computes when it runs"),
        (Literal["a", "b"], 'Op<option = "c">(x)', "one of a, b where it is given 'c'"),
    ],
)
def test_what_does_not_fit_an_annotation_is_refused(annotation, node, cause):
    with pytest.raises(conversion.Unsupported, match=cause):
        received(annotation, node)


@pytest.mark.parametrize("annotation", [dict[str, int], list[set], list, complex, "Misspelt"])
def test_an_annotation_that_is_not_understood_raises_at_registration(annotation):
    with pytest.raises(TypeError, match="the rule rule has an annotation that is not understood"):
        received(annotation, "Op(x, one)")
    assert not RULES["mine", "Op"]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softplus(x)",
        "y = Mish(x)",  # through ONNX's definition
        "y = If(c) <then_branch = t () => (float[2] a) { a = Softplus(x) }, else_branch = e () => (float[2] b) { b = Neg(x) }>",  # noqa: E501
    ],
)
def test_a_bug_in_our_rule_is_raised_as_itself(nodes, monkeypatch):
    monkeypatch.delattr(activations, "g")
    with pytest.raises(NameError) as failure:
        conversion.lower(model(f"g (float[2] x, bool c) => (float[2] y) {{ {nodes} }}"))
    assert failure.value.__notes__[0].startswith("while lowering Softplus in")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("return g.maximum(x, slop)", r"line 6: the rule op failed with NameError: .*slop.*\n  return g.maximum"),
        ("return g.op('Rellu', x, shape=x.shape)", "line 6: .*TensorFlow has no operator Rellu"),
        ("return g.elementwise('Relu', x, slope=1)", "line 6: .*Relu has no attribute slope"),
        ("g.maximum(x, 0)", "line 4: the rule op must return tensors, and returned NoneType"),
    ],
)
def test_a_bug_in_a_users_rule_shows_their_line(line, cause, tmp_path):
    imports = "from conversion import graph as g\nfrom conversion import lowers\n"
    (tmp_path / "rules.py").write_text(f"{imports}\n@lowers('Op', domain='mine')\ndef op(x):\n    {line}\n")
    runpy.run_path(tmp_path / "rules.py")
    with pytest.raises(InputError, match=f"rules.py, {cause}"):
        conversion.lower(model("g (float[2] x) => (float[2] y) { y = mine.Op(x) }"))


@pytest.mark.parametrize(
    ("inputs", "nodes", "cause"),
    [
        ("float[2] x", "y = Add(x)", "input size 1"),
        ("float[2] x", "y = Relu(z)", "nothing computes z"),
        ("float[2] x, float[3] z", "y = Add(x, z)", "Incompatible dimensions"),
        ("float[2] x, int64[2] z", "y = Add(x, z)", "inconsistent type"),
        ("float[2] x", "y = Softmax<axis = 4>(x)", "axis"),
        ("float[1,3,8,8] x, float[4,2,3,3] w", "y = Conv(x, w)", "take 2 channels, and its input has 3"),
        ("float[1,3,8,8] x", "y = MaxPool<kernel_shape = [2, 2], strides = [0, 1]>(x)", "must be positive"),
        ("float[5,2,3] x, float[1,16,3] w, float[1,12,4] r", "y = LSTM(x, w, r)", "state weights"),
    ],
)
def test_an_invalid_model_is_called_invalid(inputs, nodes, cause):
    with pytest.raises(InputError, match=f"the ONNX model is invalid: .*{cause}"):
        conversion.lower(model(f"g ({inputs}) => (float[2] y) {{ {nodes} }}"))


def test_a_file_is_checked_as_it_is_read(tmp_path):
    onnx.save(model("g (float[2] x) => (float[2] y) { y = Elu<gamma = 2.0>(x) }"), tmp_path / "m.onnx")
    with pytest.raises(InputError, match="m.onnx is invalid ONNX: Elu y: Unrecognized attribute: gamma"):
        read_onnx(tmp_path / "m.onnx")


def test_damaged_models_convert_or_are_refused(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if "expanded" not in case.name]

    def attempt(source):
        case = source.choice(cases)
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        for value, array in zip(proto.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(array, np.ndarray) and array.ndim < 2 and array.dtype.kind in "if" and source.random() < 0.7:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))  # such as axes
        damage(proto, source)
        onnx.save(proto, tmp_path / "m.onnx")
        conversion.lower(read_onnx(tmp_path / "m.onnx"))

    fuzz(2000, attempt)
