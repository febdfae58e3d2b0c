"""A stand-in for TensorFlow Serving: its rules for finding a model, TensorFlow's C loader, and its REST `predict`."""

import base64
import contextlib
import ctypes
import json
import threading
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

IS_OLD = tf.__version__.startswith("1.")
TSTRING_BYTES = 24  # in TensorFlow 2; TensorFlow 1 has a table of offsets, and then the encoded strings
[LIBRARY] = Path(tf.sysconfig.get_lib()).glob(
    "python/_pywrap_tensorflow_internal.so" if IS_OLD else "libtensorflow_cc.so.2"
)
API = ctypes.CDLL(str(LIBRARY))


class Pointer(c_void_p):
    """A subclass, which ctypes does not turn into an int."""


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t)]


class Output(ctypes.Structure):
    _fields_ = [("operation", Pointer), ("index", c_int)]


def api(name, *arguments, gives=Pointer):
    function = getattr(API, "TF_" + name)
    function.restype = gives
    return function(*arguments)


def checked(name, *arguments):
    status = api("NewStatus")
    result = api(name, *arguments, status)
    if api("GetCode", status, gives=c_int):
        raise RuntimeError(api("Message", status, gives=c_char_p).decode(errors="replace"))
    return result


def to_tensor(array):
    if array.dtype != object:
        data = array.tobytes()
    elif IS_OLD:
        encoded = [
            ctypes.create_string_buffer(api("StringEncodedSize", c_size_t(len(each)), gives=c_size_t))
            for each in array.flat
        ]
        for each, room in zip(array.flat, encoded):
            checked("StringEncode", each, c_size_t(len(each)), room, c_size_t(len(room)))
        data = np.cumsum([0, *map(len, encoded)], dtype=np.uint64)[:-1].tobytes() + b"".join(map(bytes, encoded))
    else:
        data = bytes(TSTRING_BYTES * array.size)
    shape = (c_int64 * array.ndim)(*array.shape)
    tensor = api("AllocateTensor", tf.as_dtype(array.dtype).as_datatype_enum, shape, array.ndim, c_size_t(len(data)))
    start = api("TensorData", tensor).value
    ctypes.memmove(start, data, len(data))
    for index, each in enumerate(array.flat if array.dtype == object and not IS_OLD else ()):
        api("StringCopy", Pointer(start + TSTRING_BYTES * index), each, c_size_t(len(each)))
    return tensor


def to_array(tensor):
    shape = [api("Dim", tensor, axis, gives=c_int64) for axis in range(api("NumDims", tensor, gives=c_int))]
    dtype, start = tf.as_dtype(api("TensorType", tensor, gives=c_int)), api("TensorData", tensor).value
    count, size = int(np.prod(shape)), api("TensorByteSize", tensor, gives=c_size_t)
    if dtype != tf.string:
        return np.frombuffer(ctypes.string_at(start, size), dtype.as_numpy_dtype).reshape(shape)
    strings = []
    for index in range(count):
        if IS_OLD:
            place = start + 8 * count + ctypes.c_uint64.from_address(start + 8 * index).value
            data, length = Pointer(), c_size_t()
            checked("StringDecode", Pointer(place), c_size_t(start + size - place), byref(data), byref(length))
            strings.append(ctypes.string_at(data, length.value))
        else:
            string = Pointer(start + TSTRING_BYTES * index)
            strings.append(
                ctypes.string_at(api("StringGetDataPointer", string), api("StringGetSize", string, gives=c_size_t))
            )
    return np.array(strings, object).reshape(shape)


class Servable:
    def __init__(self, base_path):
        """The folder with the highest number is served, and names that are no numbers are passed over."""
        folder = max(
            (each for each in Path(base_path).iterdir() if each.name.isdigit()), key=lambda each: int(each.name)
        )
        self.graph, buffer = api("NewGraph"), api("NewBuffer", gives=POINTER(Buffer))
        tags = (c_char_p * 1)(b"serve")
        self.session = checked(
            "LoadSessionFromSavedModel", api("NewSessionOptions"), None, bytes(folder), tags, 1, self.graph, buffer
        )
        self.signatures = tf.MetaGraphDef.FromString(ctypes.string_at(buffer[0].data, buffer[0].length)).signature_def

    def ends(self, infos):
        pairs = [info.name.split(":") for info in infos]
        ends = [Output(api("GraphOperationByName", self.graph, name.encode()), int(index)) for name, index in pairs]
        return (Output * len(ends))(*ends)

    def predict(self, request):
        name = request.get("signature_name", "serving_default")
        assert name in self.signatures, name
        signature, given = self.signatures[name], request["inputs"]
        assert signature.method_name == "tensorflow/serving/predict" and set(given) == set(signature.inputs)
        infos, keys = [signature.inputs[key] for key in given], list(signature.outputs)
        arrays = [np.array(value, tf.as_dtype(info.dtype).as_numpy_dtype) for value, info in zip(given.values(), infos)]
        feeds, results = (Pointer * len(arrays))(*map(to_tensor, arrays)), (Pointer * len(keys))()
        fetches = self.ends(signature.outputs[key] for key in keys)
        checked(
            "SessionRun",
            self.session,
            None,
            self.ends(infos),
            feeds,
            len(feeds),
            fetches,
            results,
            len(keys),
            None,
            0,
            None,
        )
        outputs = {key: to_array(tensor).tolist() for key, tensor in zip(keys, results)}
        return {"outputs": outputs if len(keys) > 1 else outputs[keys[0]]}


@contextlib.contextmanager
def serving(base_path):
    """Gives the address of a server of its own, on a free port."""
    servable = Servable(base_path)

    def unpack(fields):
        return base64.b64decode(fields["b64"]) if list(fields) == ["b64"] else fields

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/model:predict"
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])), object_hook=unpack)
            reply = json.dumps(servable.predict(request), default=bytes.decode)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
