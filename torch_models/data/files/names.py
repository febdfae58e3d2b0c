"""What one file's or folder's name says: its format, its part, and its data set."""

from __future__ import annotations

import functools
import re

from tf_runtime.images import is_image_name
from torch_models.data.formats import idx

Name = tuple[str, ...]  # a path below the root of the data
PARTS = ("train", "validation", "test")

_TFRECORD = re.compile(r"\.(tfrecords?|tfrec|records?)([-_.]\d+(-of-\d+)?)?(\.gz)?$|(?=-\d{5}-of-\d{5}$)", re.I)
_WORDS = {
    "train": "train|training|trn|trainval|训练",
    "validation": "val|valid|validation|dev|验证",
    "test": "test|testing|tst|t10k|eval|evaluation|competition|holdout|测试",
}
_ENDING = "(?:sets?|data|images?|imgs?|part|gnt|集|数据)?"
# "train" and "test" are also found at the end of a longer word, as in mnisttrain, unless that is an English one.
_STEM = "(?:[a-z]*(?<!s)(?=train)|[a-z]*(?<!la)(?<!con)(?<!grea)(?<!fas)(?<!shor)(?=test))?"
_WITHIN = {part: re.compile(rf"(?<![a-z]){_STEM}(?P<word>(?:{w}){_ENDING})(?![a-z])") for part, w in _WORDS.items()}
_ALONE = re.compile(rf"({'|'.join(_WORDS.values())})[-_ ]?{_ENDING}[-_ ]?\d*")
_HINT = re.compile("|".join(_WORDS.values()), re.I)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SHARD = re.compile(r"(?<![a-z])(part|shard|batch|chunk)[-_ ]?\d+|^\d+(?![a-z\d])|\d+-of-\d+")


def kind_of(name: str) -> str | None:
    if is_image_name(name):
        return "images"
    if name.lower().endswith((".gnt", ".gnt.gz")):
        return "gnt"
    if idx.IMAGES.search(name) or idx.LABELS.search(name):
        return "idx"
    return "tfrecord" if _TFRECORD.search(name) else None


def is_table(name: str) -> bool:
    """A text file counts only under a telling name, since some data has one beside every image."""
    stem, _, suffix = name.lower().rpartition(".")
    return suffix in ("csv", "tsv", "tab") or (suffix == "txt" and (suggests_labels(stem) or is_only_a_part(stem)))


def suggests_labels(name: str) -> bool:
    return bool(re.search(r"label|annot|truth|^gt\b|标签|标注", name.lower()))


def words_of(name: str) -> str:
    """In lower case, with a break before each capitalised word: Gnt1.1TrainPart1 is gnt1.1train-part1."""
    return _WORD_BREAK.sub("-", name).lower()


@functools.lru_cache(maxsize=1 << 14)  # every file asks about its folders
def part_of(name: str) -> str | None:
    """The part that some word of the name stands for. A name like train_test_split stands for none."""
    if not _HINT.search(name):
        return None
    found = [part for part, pattern in _WITHIN.items() if pattern.search(words_of(name))]
    return found[0] if len(found) == 1 or found == ["train", "validation"] else None


def is_only_a_part(name: str) -> bool:
    """True of `test_set`, and false of `test tube`."""
    return bool(_ALONE.fullmatch(name.lower()))


def data_set_of(name: str) -> str:
    """The name without its format, part and shard: emnist-letters-test-images-idx3-ubyte is of emnist-letters."""
    stem = words_of(_TFRECORD.split(idx.stem(name))[0])
    part = part_of(name)
    match = _WITHIN[part].search(stem) if part else None
    before, after = (stem[: match.start("word")], stem[match.end() :]) if match else ("", stem)
    # A number before the part is of the name, as in cifar10_train. One after it counts shards.
    words = re.findall(r"[^\W_]+", _SHARD.sub("", before)) + re.findall(r"[^\W\d_]+", _SHARD.sub("", after))
    return "-".join(words) or "unnamed"


def is_meant_by(given: str, name: str) -> bool:
    """Whether a path that ends in `given` takes in its neighbour `name`, as a partner or as one of that data set."""
    if kind_of(given) == "idx":
        return kind_of(name) == "idx" and idx.pair_key(name) == idx.pair_key(given)
    return bool(part_of(name) or kind_of(name) == "idx") and data_set_of(name) == given.lower()
