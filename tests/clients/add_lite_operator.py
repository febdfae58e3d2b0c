"""Lists a custom operator in a copy of a Lite model: `add_lite_operator.py IN.tflite OUT.tflite NAME`."""

import sys

from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

source, copy, name = sys.argv[1:]
model = flatbuffer_utils.read_model(source)
code = schema.OperatorCodeT()
code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
code.customCode = name
model.operatorCodes.append(code)
flatbuffer_utils.write_model(model, copy)
