"""A graph that must stop does so, in every runtime."""

import numpy as np
import pytest
from onnx import parser

from conversion.lowering.walk import lower_with_contract
from conversion.writers.converted import Converted
from conversion.writers.formats import write_formats
from tf_runtime import InputError


@pytest.mark.parametrize(
    ("onnx_type", "dtype"), [("float", "float32"), ("int64", "int64"), ("uint8", "uint8"), ("bool", "bool")]
)
def test_require_passes_its_operand_on_or_stops(onnx_type, dtype, both, tmp_path):
    model = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "torch2pb": 1]>
        g ({onnx_type}[N,3] x, float[1] level) => ({onnx_type}[N,3] y) {{
            zero = Constant<value = float {{0}}>()
            holds = Greater(level, zero)
            y = torch2pb.Require<message = "the level must be positive">(x, holds) }}""")
    graph_def, contract = lower_with_contract(model)
    write_formats(Converted(graph_def, contract), ["pb", "tflite"], tmp_path, both[0])
    x = np.arange(6).reshape(2, 3).astype(dtype)
    loads = [(runtime, "frozen_model.pb", "the_level_must_be_positive") for runtime in both]
    for runtime, file, cause in [*loads, (both[0], "model.tflite", "Division by 0")]:
        runtime.open(tmp_path / file)
        np.testing.assert_array_equal(runtime.run({"x": x, "level": [1.0]}, ["y"])[0], x, strict=True)
        with pytest.raises(InputError, match=cause):
            runtime.run({"x": x, "level": [-1.0]}, ["y"])
