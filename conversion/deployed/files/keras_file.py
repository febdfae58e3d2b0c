"""Read a Keras .h5 model. Keras builds its graph, in the child, from a copy that can name only Keras's own layers."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import h5py
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.deployed.files import saved
from conversion.deployed.files.saved import Saved
from conversion.deployed.files.validation import checked_graph
from conversion.errors import Unsupported
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError, abridged, as_input_error
from torch2pb_host.disks import temporary_folder
from torch2pb_host.interpreters import environment

Json = dict[str, "Json"] | list["Json"] | str | float | bool | None

# Installing tf-keras upgrades TensorFlow to its own release. So for a user who lacks it, it gets a place apart.
_KERAS_2 = ["tf-keras==2.22.*", "numpy<2.6", "pillow"]

# None of these runs code of the file's, or opens another file.
_LAYERS = re.compile(
    "Model|Functional|Sequential|InputLayer|Dense|EinsumDense|Embedding|Activation|Masking|ActivityRegularization"
    "|(Separable|Depthwise)?Conv[123]D(Transpose)?|LocallyConnected[12]D|(Global)?(Max|Average)Pooling[123]D"
    "|(ZeroPadding|Cropping|UpSampling|SpatialDropout)[123]D|(Alpha|Gaussian)?Dropout|GaussianNoise"
    "|(Batch|Layer|Group|Unit)?Normalization(V1)?|(Leaky|P|Thresholded)?ReLU|ELU|Softmax"
    "|Flatten|Reshape|Permute|RepeatVector|Identity|Rescaling|Resizing|CenterCrop"
    "|Random(Flip|Rotation|Zoom|Translation|Contrast|Brightness|Crop)"
    "|Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot|(Additive|MultiHead)?Attention"
    "|(SimpleRNN|LSTM|GRU)(Cell)?|ConvLSTM[123]D|RNN|StackedRNNCells|Bidirectional|TimeDistributed"
)
_PLAIN_DATA = {"__tuple__", "__keras_tensor__", "__slice__", "__ellipsis__", "TensorShape"}
_OPERATOR_LAYERS = {"TFOpLambda", "SlicingOpLambda"}  # they name a function of TensorFlow's, and hold no code
_OPERATORS = re.compile(
    r"__operators__\.(add|getitem)|math\.(add|subtract|multiply|truediv|reduce_(mean|sum|max)|sigmoid|tanh|sqrt)"
    r"|nn\.(bias_add|relu|relu6|softmax|gelu|silu)|reshape|concat|expand_dims|cast|(compat\.v1\.)?(transpose|squeeze)"
)
_ACTIVATIONS = re.compile(
    "linear|relu6?|leaky_relu|[sg]?elu|(hard_)?(sigmoid|swish|silu)|tanh|(log_)?softmax|softplus|softsign|exponential|mish"
)
_ONLY_FOR_TRAINING = re.compile(".*_(initializer|regularizer|constraint)|module|registered_name")


def read_keras(file: Path, tensorflow: TensorFlow | None) -> Saved:
    with as_input_error(f"cannot read {file} as a Keras model"), h5py.File(file, "r") as archive:
        _require_self_contained(archive, file)
        if "model_config" not in archive.attrs:
            raise InputError(f"{file} holds weights but no model; save it with model.save, not save_weights")
        model = json.loads(archive.attrs["model_config"])
        version, backend = (_text(archive.attrs.get(key, "")) for key in ("keras_version", "backend"))
    if backend == "theano":
        raise Unsupported(f"{file} was saved with Theano, whose kernels are flipped")
    with as_input_error(f"cannot read {file} as a Keras model"):  # it may be nested too deeply
        model = _for_inference(model)
        foreign = list(_foreign_code(model, "the model"))
    if foreign:
        raise Unsupported(f"{file} needs code that is not Keras's own, which is never run: {abridged(foreign)}")

    with temporary_folder() as folder, _with_keras(version, tensorflow) as child:
        copy = shutil.copyfile(file, Path(folder, "model.h5"))
        with h5py.File(copy, "r+") as archive:
            archive.attrs["model_config"] = json.dumps(model)
        ends, (serialised, *values) = child.call("trace_keras", path=str(copy), version=version)
    return Saved(
        file,
        saved.KERAS,
        checked_graph(GraphDef.FromString(serialised.tobytes()), file),
        inputs=ends["inputs"],
        outputs=ends["outputs"],
        values=dict(zip(ends["variables"], values, strict=True)),
    )


def _with_keras(version: str, tensorflow: TensorFlow | None) -> contextlib.AbstractContextManager[TensorFlow]:
    """Another interpreter may have no Keras, or one too old for the file."""
    if not version.startswith("3") and importlib.util.find_spec("tf_keras") is None:
        return TensorFlow(environment("tf-keras", sysconfig.get_python_version(), _KERAS_2))
    return contextlib.nullcontext(tensorflow) if tensorflow and tensorflow.python == sys.executable else TensorFlow()


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _require_self_contained(archive: h5py.File, file: Path) -> None:
    """HDF5 lets a link or a data set stand for another file."""
    links: dict[str, object] = {}
    archive.visititems_links(links.__setitem__)
    for name, link in links.items():
        item = archive[name] if isinstance(link, h5py.HardLink) else None
        if item is None or isinstance(item, h5py.Dataset) and (item.external or item.is_virtual):
            raise InputError(f"{name} in {file} lies elsewhere, and a model may read only its own file")


def _for_inference(value: Json) -> Json:
    """An initialiser, regulariser or constraint may be custom code, and none is needed."""
    if isinstance(value, list):
        return [_for_inference(item) for item in value]
    if not isinstance(value, dict):
        return value
    config = value.get("config")
    if str(value.get("class_name")).endswith("Policy") and isinstance(config, dict):
        return str(config.get("name"))
    return {key: _for_inference(item) for key, item in value.items() if not _ONLY_FOR_TRAINING.fullmatch(key)}


def _foreign_code(value: Json, layer: str) -> Iterator[str]:
    """Each layer that is not Keras's own, or has an activation that is not."""
    if isinstance(value, dict) and "class_name" in value:
        kind, config = str(value["class_name"]), value.get("config")
        settings = config if isinstance(config, dict) else {}
        layer = str(settings.get("name", layer))
        is_operator = kind in _OPERATOR_LAYERS and _OPERATORS.fullmatch(str(settings.get("function")))
        if not (_LAYERS.fullmatch(kind) or kind in _PLAIN_DATA or is_operator):
            yield f"{layer} ({kind})"
            return
        for key, setting in settings.items():
            if key.endswith("activation") and isinstance(setting, str) and not _ACTIVATIONS.fullmatch(setting):
                yield f"{layer} (the activation {setting})"
    for item in _children(value):
        yield from _foreign_code(item, layer)


def _children(value: Json) -> list[Json]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
