"""A recipe is data: a client's contract and preprocessing, some networks, and how to train them."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.errors import InputError, abridged, as_input_error
from tf_runtime.manifest import FILE_OF_FORMAT
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.schema import parse, require_choice
from torch2pb_host.description import Description
from torch2pb_host.image_input import ImageInput

BUILT_IN = Path(__file__).parent
IMPORTED = "imported"  # the name of the recipe that an import makes


@dataclass(frozen=True)
class Network:
    layers: list[str] = field(default_factory=list)  # see networks/layers.py
    function: str | None = None  # or file.py:function, which takes the number of classes
    epochs: int | None = None  # if not the recipe's
    imported: Description | None = None  # or an old graph's network
    image_input: ImageInput | None = None  # and how that takes an image

    def __post_init__(self) -> None:
        if sum(map(bool, (self.layers, self.function, self.imported))) != 1:
            raise InputError("a network has either layers or a function")


@dataclass(frozen=True)
class Fast:
    """The default network of every recipe."""

    side: int = 16  # the first layer brings any image down to about this
    width: float = 1.0  # scales the channels

    def __post_init__(self) -> None:
        if self.side < 1 or not 0 < self.width < 100:
            raise InputError("side must be 1 or more, and width between 0 and 100")

    def network(self, size: Sequence[int]) -> Network:
        step = max(round(min(size) / self.side), 1)
        first, *later = (max(round(self.width * share), 1) * 16 for share in (1, 2, 4, 6, 8))
        stem = (
            f"conv({first}, {max(2 * step, 3)}, stride={step}, padding=0)"  # unpadded, so normalisation folds into it
        )
        body = [f"conv({n}, 3, stride={stride}, padding=1)" for n, stride in zip(later, [2, 1, 2, 1], strict=True)]
        sides = [((side - max(2 * step, 3)) // step + 4) // 4 for side in size]  # after the two strides
        pool = f"average_pool({tuple(min(2 + side % 2, side) for side in sides)}, 2, 'valid')"  # covers an odd side too
        return Network([stem, *body, pool, "flatten()", "dropout(0.2)", "head()"])


@dataclass(frozen=True)
class Training:
    epochs: int = 12
    min_steps: int = 600  # a small data set gets more epochs, unless --epochs says otherwise
    batch: int = 128
    rate: float = 1.0  # scales the learning rates
    validation: float = 0.2  # the share of images that is held out
    most_held_out: int | None = None  # lowers that share in a large data set, unless --validation is given
    distortion: float = 1.0  # scales the augmentation
    label_smoothing: float = 0.2
    warp: str = "affine"  # or "elastic", which also changes the proportions of a character's parts

    def __post_init__(self) -> None:
        if min(self.epochs, self.batch - 1) < 1 or not (0 < self.validation < 1 and 0 <= self.label_smoothing < 1):
            raise InputError("epochs must be 1 or more, batch 2 or more, and validation and smoothing between 0 and 1")
        if not (self.rate > 0 and self.distortion >= 0):
            raise InputError("rate must be positive, and distortion not negative")
        if self.most_held_out is not None and self.most_held_out < 1:
            raise InputError("most_held_out must be 1 or more")
        require_choice("warp", self.warp, ["affine", "elastic"])


@dataclass(frozen=True)
class Recipe:
    preprocessing: Preprocessing
    inputs: list[TensorSpec] = field(default_factory=lambda: [TensorSpec("image")])
    outputs: list[TensorSpec] = field(default_factory=lambda: [TensorSpec("probabilities", role="probabilities")])
    name: str = ""
    flat: bool = False  # the client flattens each image
    ink: str | None = None  # "dark" or "light": transfer between the two inverts the image
    normalise: list[float] | None = None  # mean and deviation in pixel values; by default the training set's
    formats: list[str] = field(default_factory=lambda: ["pb"])
    default_data: str | None = None
    subfolder: str | None = None  # the part of a Chars74K tree that is meant
    characters: str = ""  # the classes to keep from .gnt files, in the client's order
    fast: Fast = field(default_factory=Fast)
    networks: dict[str, Network] = field(default_factory=dict)
    training: Training = field(default_factory=Training)

    def __post_init__(self) -> None:
        require_choice("ink", self.ink, [None, "dark", "light"])
        require_choice("default_data", self.default_data, [None, "captchas", "mnist"])
        for name in self.formats:
            require_choice("a format", name, FILE_OF_FORMAT)
        if sum(spec.role != "ignored" for spec in self.inputs) != 1:
            raise InputError('one input is the image, and any other needs role = "ignored"')
        for spec in self.outputs or [TensorSpec("outputs")]:
            require_choice(f"the role of {spec.name}", spec.role, ["logits", "probabilities", "class"])
        require_normalisation(self.normalise)
        if self.ink:  # a bundle has the preprocessing alone, and needs the ink for drawings on transparency
            object.__setattr__(self, "preprocessing", replace(self.preprocessing, ink=self.ink))

    @property
    def all_networks(self) -> dict[str, Network]:
        return {"fast": self.fast.network(self.preprocessing.size), **self.networks}

    def contract(self, classes: int) -> Contract:
        height, width, channels = self.preprocessing.shape
        image = [channels, height, width] if self.preprocessing.channels_first else [height, width, channels]
        fed = [None, *([height * width * channels] if self.flat else image)]
        inputs = [spec if spec.role == "ignored" else replace(spec, shape=spec.shape or fed) for spec in self.inputs]
        outputs = [
            replace(spec, shape=[None], dtype=spec.dtype.replace("float32", "int64"))
            if spec.role == "class"
            else replace(spec, shape=[None, classes])
            for spec in self.outputs
        ]
        return Contract(inputs, outputs)


def require_normalisation(normalise: list[float] | None) -> None:
    if normalise is not None and (len(normalise) != 2 or not normalise[1]):
        raise InputError("normalise must be [mean, deviation]")


FOR_VIEWING = Recipe(Preprocessing([64, 64], "rgb", square=True))  # data that no recipe is named for


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(name: str) -> Recipe:
    """`name` is a built-in recipe, or the path of a TOML file."""
    path = BUILT_IN / f"{name}.toml" if name in built_in_names() else Path(name)
    if not path.is_file():
        raise InputError(f"there is no recipe {name}: give a .toml file or one of {abridged(built_in_names())}")
    with as_input_error(f"cannot read {path}"):
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    recipe = parse(Recipe, {"name": path.stem, **fields}, str(path))
    networks = {  # a function's file is relative to the recipe
        key: replace(network, function=str(path.absolute().parent / network.function)) if network.function else network
        for key, network in recipe.networks.items()
    }
    return replace(recipe, networks=networks)
