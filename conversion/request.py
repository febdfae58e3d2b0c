"""What a user asks of a conversion: which model, for which client, in what files, and on what evidence."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from conversion.examples import MIN_CALIBRATION, MIN_HELD_OUT, Examples
from conversion.graph.targets import DEFAULT_TARGET, chosen_target
from tf_runtime import InputError
from tf_runtime.contract import Contract
from tf_runtime.images import ImageSource
from tf_runtime.manifest import CALIBRATED, FILE_OF_FORMAT, PRECISIONS, WEIGHTS_ALONE
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.schema import require_choice
from torch2pb_host.labelled import Accuracy

_CALIBRATION_STEP = 8  # of the images that a user gives, every eighth calibrates and the rest are held out
_MORE_IMAGES = "Train with more, or with a larger --validation; or give convert() 230 images or more."

# By input: its free axes; or for each of them a (lowest, highest) pair, a torch.export.Dim, a name or None.
FreeAxes = Mapping[str, Iterable[int] | Mapping[int, object]]
AxesChooser = Callable[[Sequence[np.ndarray], Sequence[str]], FreeAxes | None]  # from the examples and their names
Translations = Mapping[object, Callable[..., object]]


@dataclass(frozen=True)
class Model:
    what: object  # a module, an exported program, or the name of a model file or of a file.py:function
    example: object = None
    free_axes: FreeAxes | None = None  # by default, the batch
    translations: Translations | None = None
    labels: Sequence[str] | None = None  # these three are an image classifier's
    preprocessing: Preprocessing | None = None
    recipe: str | None = None
    weights: str | None = None  # a file to load into the module, perhaps followed by :key
    random: bool = False  # it may draw random numbers
    trust_code: bool = False
    onnx_inputs: Sequence[str] | None = None  # where to cut an ONNX graph
    onnx_outputs: Sequence[str] | None = None
    usual_example: Callable[[], object] | None = None  # these two are the defaults that an old graph supplies
    usual_free_axes: AxesChooser | None = None


@dataclass(frozen=True)
class Like:
    """An old graph whose clients are to be served."""

    path: Path | None  # None for the one that is `kept`
    inputs: Sequence[str] | None = None  # what they feed and fetch, where the graph leaves that open
    outputs: Sequence[str] | None = None
    example: Path | None = None  # an .npz file of what they feed
    join_at: Sequence[str] = ()  # the tensors that the model takes and gives, where several would fit
    kept: Path | None = None  # where an imported run keeps the graph that the model comes from, and its endpoints
    after_front: bool = False  # the model takes what the old front makes of an image, and not its pixels
    new_classes: bool = False  # the model's classes take the place of the old ones
    sets_target: bool = True  # the user named none, so the graph's age may lower it


@dataclass(frozen=True)
class Client:
    """How tensors are named and laid out: as in an old graph, or else as in a recipe's contract, or else as said."""

    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    channels_last: Collection[str] | bool = False
    pixel_range: Sequence[float] | None = None  # what it feeds for black and white, if not what the model takes
    contract: Contract | None = None
    like: Like | None = None

    def __post_init__(self) -> None:
        if self.contract and (self.input_names or self.output_names or self.channels_last):
            raise InputError("a run's tensor names and layout come from its recipe, or from --like")


@dataclass(frozen=True)
class Serving:
    """How the SavedModel is called. Any of these asks for one."""

    signature: str | None = None
    input_keys: Sequence[str] | None = None
    output_keys: Sequence[str] | None = None
    encoded_images: bool = False  # it takes JPEG and PNG files, and gives labels
    model_version: int | None = None  # by default, one more than that of the model which it replaces

    def __post_init__(self) -> None:
        if self.signature is not None:
            require_signature_name(self.signature)
        version = self.model_version
        if version is not None and not (type(version) is int and 0 <= version < 2**63):
            raise InputError(f"the model's version must be a whole number below 2**63, not {version!r}")


def require_signature_name(name: object) -> None:
    if not (isinstance(name, str) and name) or name.startswith("__"):
        raise InputError(f"{name!r} cannot name a signature: that takes text, and TensorFlow keeps __ for its own")


@dataclass(frozen=True)
class Outputs:
    formats: Sequence[str] = ()  # besides the frozen graph
    target: str = DEFAULT_TARGET
    precision: str = "float32"
    backend: str = "native"
    usual_formats: Sequence[str] = ()  # those that the clients load, for when the user names none
    serving: Serving = Serving()

    def __post_init__(self) -> None:
        chosen_target(self.target)
        require_choice("the back end", self.backend, ["native", "onnx-tf"])
        require_choice("the precision", self.precision, PRECISIONS)
        for name in self.formats:
            require_choice("a format", name, FILE_OF_FORMAT)
        if self.precision == "bfloat16" and (self.backend != "native" or {"tflite", "tfjs"} & set(self.precisions)):
            raise InputError("bfloat16 is for TensorFlow graphs from the native back end, not onnx-tf, tflite or tfjs")

    @property
    def can_be_fed_noise(self) -> bool:
        is_graph = set(self.formats) <= {"pb", "saved-model", "checkpoint"}
        return is_graph and self.backend == "native" and self.precision == "float32"

    @property
    def precisions(self) -> dict[str, str]:
        """By format. The first is the one that `tf_runtime.load` opens."""
        names = ["pb", *(self.formats or self.usual_formats)]
        if self.serving != Serving():
            names.append("saved-model")
        if self.precision in (*WEIGHTS_ALONE, *CALIBRATED):
            return {"tflite": self.precision, **{name: "float32" for name in names if name != "tflite"}}
        return dict.fromkeys(names, self.precision)


@dataclass(frozen=True)
class RealImages:
    """Their pixels, as `Preprocessing.pixels` gives them."""

    held_out: np.ndarray  # the model was not trained on these
    calibration: np.ndarray  # int8 takes its ranges from these

    @property
    def can_judge(self) -> bool:
        return _different(self.held_out) >= MIN_HELD_OUT

    @classmethod
    def read(cls, images: Iterable[ImageSource], preprocessing: Preprocessing | None) -> RealImages:
        if preprocessing is None:
            raise InputError("real images need a preprocessing to turn them into the model's input")
        pixels = np.array([preprocessing.pixels(image) for image in images])
        if not len(pixels):
            raise InputError("images is empty")
        calibrates = np.arange(len(pixels)) % _CALIBRATION_STEP == _CALIBRATION_STEP - 1
        return cls(pixels[~calibrates], pixels[calibrates])


@dataclass(frozen=True)
class Evidence:
    verify: bool = True
    keep_data: bool = False  # the bundle may hold the example and real images
    images: RealImages | None = None
    examples: Examples | None = None  # these two are for reduced precision
    max_error: float | None = None
    accuracy: Accuracy | None = None  # of a run, as its training measured it

    def __post_init__(self) -> None:
        if self.max_error is not None and not (isinstance(self.max_error, float) and 0 < self.max_error < 1):
            raise InputError(f"the largest relative error must be between 0 and 1, not {self.max_error!r}")


@dataclass(frozen=True)
class Request:
    model: Model
    client: Client = field(default_factory=Client)
    outputs: Outputs = field(default_factory=Outputs)
    evidence: Evidence = field(default_factory=Evidence)

    def check(self) -> None:
        """Each part has checked itself. This checks that they go together."""
        if self.client.pixel_range and not self.model.preprocessing:
            raise InputError("--range is for a run; a model of your own takes the values that it is fed")
        if self.model.random and not self.outputs.can_be_fed_noise:
            raise InputError("a random model is verified with its noise fed, which only a native float32 graph allows")
        precision, evidence = self.outputs.precision, self.evidence
        if precision == "float32" and (evidence.examples or evidence.max_error):
            raise InputError("examples and a largest error are for reduced precision; choose one with --precision")
        if precision not in ("float32", *WEIGHTS_ALONE) and evidence.examples is None:
            self._require_enough_images(precision, evidence.images)

    @property
    def is_judged_on_images(self) -> bool:
        """Whether reduced precision is, by their labels. The user's examples come before a run's own images."""
        images = self.evidence.images
        is_wanted = self.outputs.precision != "float32" and self.evidence.examples is None
        return bool(is_wanted and self.model.labels and images and images.can_judge)

    def with_target(self, target: str) -> Request:
        return replace(self, outputs=replace(self.outputs, target=target))

    def _require_enough_images(self, precision: str, images: RealImages | None) -> None:
        if images is None or not self.model.labels:
            raise InputError(
                f"{precision} is judged on real inputs: convert a trained run, or give --examples; "
                "or in Python, images, labels and preprocessing"
            )
        if not images.can_judge:
            raise InputError(
                f"{precision} is judged on {MIN_HELD_OUT} different held-out images or more, "
                f"and there are {_different(images.held_out)}. {_MORE_IMAGES}"
            )
        if precision in CALIBRATED and _different(images.calibration) < MIN_CALIBRATION:
            raise InputError(
                f"{precision} is calibrated on {MIN_CALIBRATION} different images or more, "
                f"and there are {_different(images.calibration)}. {_MORE_IMAGES}"
            )


def _different(pixels: np.ndarray) -> int:
    return len({image.tobytes() for image in pixels})
