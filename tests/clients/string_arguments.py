"""Prints, for each operator of this TensorFlow, the names of its inputs and attributes that hold strings."""

import json

import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.framework.c_api_util import c_api

operators = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
strings = {}
for operator in operators:
    inputs = [each.name for each in operator.input_arg if each.type == tf.string.as_datatype_enum]
    attributes = [each.name for each in operator.attr if "string" in each.type and not each.HasField("allowed_values")]
    strings[operator.name] = inputs + attributes
print(json.dumps(strings))
