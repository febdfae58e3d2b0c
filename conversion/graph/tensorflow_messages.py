"""Two of TensorFlow's protobuf messages that TensorBoard has no copy of. Importing TensorFlow would take seconds.

They are declared as in tensorflow/core/protobuf/saved_model.proto and python/training/checkpoint_state.proto.
"""

from __future__ import annotations

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from tensorboard.compat.proto import meta_graph_pb2

_DECLARATIONS = f"""
name: "torch2pb/tensorflow_messages.proto"
package: "torch2pb"
syntax: "proto3"
dependency: "{meta_graph_pb2.DESCRIPTOR.name}"
message_type {{
  name: "SavedModel"
  field {{ number: 1 name: "saved_model_schema_version" type: TYPE_INT64 label: LABEL_OPTIONAL }}
  field {{ number: 2 name: "meta_graphs" type_name: ".tensorboard.MetaGraphDef" label: LABEL_REPEATED }}
}}
message_type {{
  name: "CheckpointState"
  field {{ number: 1 name: "model_checkpoint_path" type: TYPE_STRING label: LABEL_OPTIONAL }}
  field {{ number: 2 name: "all_model_checkpoint_paths" type: TYPE_STRING label: LABEL_REPEATED }}
  field {{ number: 3 name: "all_model_checkpoint_timestamps" type: TYPE_DOUBLE label: LABEL_REPEATED }}
  field {{ number: 4 name: "last_preserved_timestamp" type: TYPE_DOUBLE label: LABEL_OPTIONAL }}
}}
"""
_declared = text_format.Parse(_DECLARATIONS, descriptor_pb2.FileDescriptorProto())
_messages = descriptor_pool.Default().AddSerializedFile(_declared.SerializeToString()).message_types_by_name

SavedModel = message_factory.GetMessageClass(_messages["SavedModel"])
CheckpointState = message_factory.GetMessageClass(_messages["CheckpointState"])
