"""A plain client of frozen graphs, Lite models and ONNX files, which times them when it is told to.

Each line read is a JSON list: the name of a method of `Models`, and its arguments. Each line written is the answer.
"""

import functools
import json
import sys
import time

import numpy as np

THREADS = 2
TURN = 0.04  # seconds


def frozen(path, feeds_for):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph, open(path, "rb") as file:
        tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")
    threads = tf.ConfigProto(intra_op_parallelism_threads=THREADS, inter_op_parallelism_threads=THREADS)
    session = tf.Session(graph=graph, config=threads)
    tensors = [op.outputs[0] for op in graph.get_operations() if op.outputs]
    fed = [tensor for tensor in tensors if tensor.op.type == "Placeholder"]
    fed = [tensor for tensor in fed if not tensor.name.startswith("unused_control_flow_input")]  # left by freezing
    ends = [t for t in tensors if not t.consumers() and t.op.inputs and not t.op.type.startswith("Placeholder")]
    arrays = feeds_for({t.op.name: t.shape.as_list() if t.shape.ndims else [] for t in fed})
    return functools.partial(session.run, ends[-1], dict(zip(fed, arrays)))


def lite(path, feeds_for):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=THREADS)
    [fed], fetched = interpreter.get_input_details(), interpreter.get_output_details()[0]
    [array] = feeds_for({fed["name"]: [None if size < 0 else size for size in fed["shape_signature"]]})
    interpreter.resize_tensor_input(fed["index"], array.shape)
    interpreter.allocate_tensors()

    def call():
        interpreter.set_tensor(fed["index"], array)
        interpreter.invoke()
        return interpreter.get_tensor(fetched["index"])

    return call


def onnx(path, feeds_for):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    shapes = {x.name: [size if isinstance(size, int) else None for size in x.shape] for x in session.get_inputs()}
    feeds = dict(zip(shapes, feeds_for(shapes)))
    return lambda: session.run(None, feeds)[0]


def random_feeds(batch, shapes):
    """A scalar is a keep-probability."""
    return [np.random.rand(batch, *shape[1:]).astype("f") if shape else 1.0 for shape in shapes.values()]


def saved_feeds(path, shapes):
    """They go by name if there are several. One is turned channels-last for a model that takes only that."""
    saved = dict(np.load(path))
    if len(saved) > 1:
        return [saved[name] for name in shapes]
    [array], [shape] = saved.values(), shapes.values()
    fits = all(size in (None, given) for size, given in zip(shape, array.shape))
    return [array if fits else np.ascontiguousarray(np.moveaxis(array, 1, -1))]


def wait_until_idle():
    """A runtime's threads spin for a while after a call, and would take a core from whoever is timed next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


class Models:
    def __init__(self):
        self.calls = []

    def open(self, path, feeds, result=None):
        """`feeds` is an .npz file, or a batch size. The model's output is saved as `result`. Gives its number."""
        feeds_for = functools.partial(random_feeds if isinstance(feeds, int) else saved_feeds, feeds)
        call = {"pb": frozen, "tflite": lite, "onnx": onnx}[path.rpartition(".")[2]](path, feeds_for)
        output = call()
        if result:
            np.save(result, output)
        self.calls.append(call)
        return len(self.calls) - 1

    def turn(self, number):
        """The seconds of some calls. The first is not counted: it follows another model's turn."""
        call, times = self.calls[number], []
        call()
        while sum(times) < TURN:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return times

    def close_all(self):
        self.calls.clear()


models = Models()
for line in sys.stdin:
    method, *arguments = json.loads(line)
    try:
        answer = {"value": getattr(models, method)(*arguments)}
    except Exception as error:  # a model that a runtime refuses is a finding
        answer = {"error": f"{type(error).__name__}: {error}"}
    wait_until_idle()
    print(json.dumps(answer), flush=True)
