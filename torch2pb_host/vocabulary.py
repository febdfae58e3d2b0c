"""All that a described network may use. Whatever a run's files say, nothing else is built, called or printed."""


def _within(prefix: str, names: str) -> frozenset[str]:
    return frozenset(f"{prefix}.{name}" for name in names.split())


LAYERS = _within(
    "nn",
    """BatchNorm1d BatchNorm2d BatchNorm3d Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d
    Dropout Dropout1d Dropout2d Dropout3d Embedding GRU GRUCell GroupNorm InstanceNorm1d InstanceNorm2d InstanceNorm3d
    LSTM LSTMCell LayerNorm Linear PReLU PixelShuffle PixelUnshuffle RNN RNNCell""",
)

# Python's own operators, by their names in the module `operator`.
INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and_": "&",
    "or_": "|",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
PREFIX = {"neg": "-", "invert": "~"}

METHODS = _within(
    "Tensor",
    """all amax amin any argmax argmin chunk clamp cumsum expand flatten flip gather index_select mean narrow permute
    prod repeat repeat_interleave reshape size softmax log_softmax split squeeze sum to topk transpose unbind unflatten
    unsqueeze""",
)
ATTRIBUTES = _within("Tensor", "device")
_TORCH = _within(
    "torch",
    """abs acos acosh arange asin asinh atan atan2 atanh cat ceil cos cosh einsum erf erfc exp expm1 floor full isfinite
    isinf isnan log log1p maximum minimum ones reciprocal roll round rsqrt sigmoid sign sin sinh sqrt square stack
    sym_max sym_min tan tanh tril triu where zeros""",
)
_FUNCTIONAL = _within(
    "F",
    """avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv3d elu gelu hardsigmoid hardswish interpolate leaky_relu
    local_response_norm max_pool1d max_pool2d max_pool3d mish pad relu relu6 selu silu softplus softsign""",
)
# What TensorFlow has and PyTorch lacks. They are written in torch_models/networks/imported/helpers.py.
HELPERS = _within("helpers", "last_steps mask_sequences pad_same resize_axis reverse_sequences scan")

FUNCTIONS = (
    _within("operator", " ".join([*INFIX, *PREFIX, "getitem"])) | METHODS | ATTRIBUTES | _TORCH | _FUNCTIONAL | HELPERS
)

DTYPES = frozenset(["bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"])
