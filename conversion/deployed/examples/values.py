"""Values that a tensor may hold, from the operators that read it."""

from __future__ import annotations

import base64
import collections
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.examples import encoding
from conversion.deployed.examples.shapes import Template, Templates
from conversion.deployed.examples.sizes import Sizes
from conversion.deployed.graph import Graph, Types, number_in
from conversion.deployed.inference.declared import shape_of
from tf_runtime.arrays import string_array
from tf_runtime.contract import STRING, node_name
from tf_runtime.errors import InputError

MOST_VALUES = 2**27
_MOVES = {
    *kinds.REARRANGES,
    *kinds.SWITCHES,
    *kinds.MERGES,
    *kinds.ENTERS,
    *kinds.CONCATENATIONS,
    *kinds.PADS,
    *("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "Pack", "Tile", "Unique", "Select", "SelectV2", "GatherNd"),
    *("TensorArrayScatterV3", "TensorArrayReadV3", "TensorListFromTensor", "TensorListGetItem"),
    *(
        "SparseToDense",
        "SparseFillEmptyRows",
        "FloorDiv",
        "FloorMod",
        "StringLower",
        "StringStrip",
        "StaticRegexReplace",
    ),
}
_IMAGE_FORMATS = {"DecodeJpeg": "JPEG", "DecodeImage": "JPEG", "DecodeAndCropJpeg": "JPEG", "DecodePng": "PNG"}
_IMAGE_FORMATS |= {"DecodeBmp": "BMP", "DecodeGif": "GIF"}
_ANY_WORDS = [b"one", b"two", b"three", b"red", b"green", b"blue", b"cat", b"dog"]
_MOST_WORDS = 1000


class Use(NamedTuple):
    node: NodeDef
    place: int  # among its operands


class Values:
    def __init__(self, graph: Graph, types: Types, templates: Templates, assets: Mapping[str, Path]) -> None:
        self._graph, self._types, self._templates, self._assets = graph, types, templates, assets
        self._constants = Constants(graph, types=types)

    def make(self, tensor: str, shape: tuple[int, ...], sizes: Sizes, random: np.random.Generator) -> np.ndarray:
        if math.prod(shape) > MOST_VALUES or min(shape, default=0) < 0:
            raise InputError(f"a value for {tensor} would be past the limit of {MOST_VALUES:,} entries")
        dtype = self._types[tensor].dtype
        if dtype == STRING:
            make_one = self._string_maker(tensor, sizes, random)
            return string_array([make_one() for _ in range(math.prod(shape))], shape)
        if (rows := self._rows_indexed(tensor)) is not None:
            return np.asarray(random.integers(rows, size=shape)).astype(dtype)
        if dtype == "uint8" or self.holds_pixels(tensor):
            return np.asarray(random.integers(256, size=shape)).astype(dtype)
        if self._types[tensor].is_float:
            return np.asarray(random.random(shape)).astype(dtype)
        if not shape and dtype != "bool":  # a batch size, or the k of a top k
            is_count = any(use.node.op.startswith("TopK") for use in self.uses(tensor))
            return np.array(1 if is_count else sizes.batch, dtype)
        return np.asarray(random.integers(2, size=shape)).astype(dtype)

    def uses(self, tensor: str) -> Iterator[Use]:
        """What is done with its values, wherever they have been moved to. The nearest come first."""
        pending, seen = collections.deque([tensor]), {tensor}
        while pending:
            tensor = pending.popleft()
            for node in self._graph.readers(tensor):
                place = self._graph.operands(node).index(tensor)
                yield Use(node, place)
                if node.op in _MOVES or node.op in kinds.GATHERS and place == 0:
                    results = {name for name in self._results(node) if name not in seen}
                    seen |= results
                    pending += sorted(results)

    def holds_pixels(self, tensor: str) -> bool:
        """Whether the graph itself brings 0..255 down, by a large divisor or by taking away a large mean."""
        for node, _ in self.uses(tensor):
            if node.op in kinds.RESIZES or node.op == "ReverseV2":
                return self.holds_pixels(f"{node.name}:0")
            if node.op in kinds.ARITHMETIC | {"BiasAdd"}:
                values = [self._constants.value(name) for name in self._graph.operands(node)]
                sizes = [np.abs(value).mean() for value in values if value is not None and value.dtype.kind == "f"]
                return any(0 < size < 0.02 if node.op == "Mul" else size > 50 for size in sizes)
        return False

    def _results(self, node: NodeDef) -> Iterator[str]:
        index = 0
        while f"{node.name}:{index}" in self._types:
            yield f"{node.name}:{index}"
            index += 1

    def _rows_indexed(self, tensor: str) -> int | None:
        counts = []
        for node, place in self.uses(tensor):
            operands = self._graph.operands(node)
            if node.op in kinds.GATHERS and place == 1:
                counts.append((self._types[operands[0]].shape or [None])[0])
            elif node.op == "OneHot" and place == 0:
                counts += self._constants.integers(operands[1]) or []
        return min((count for count in counts if count and count > 0), default=None)

    def _string_maker(self, tensor: str, sizes: Sizes, random: np.random.Generator) -> Callable[[], bytes]:
        readers = {node.op: node for node, place in reversed(list(self.uses(tensor))) if place == 0}
        if decoder := next((readers[op] for op in _IMAGE_FORMATS if op in readers), None):
            return lambda: self._image(decoder, sizes, random)
        if wav := readers.get("DecodeWav"):
            samples, channels = number_in(wav, "desired_samples", -1), number_in(wav, "desired_channels", -1)
            return lambda: encoding.wav_file(
                random, min(samples, MOST_VALUES) if samples > 0 else 16000, min(max(channels, 1), 8)
            )
        if parser := next((readers[op] for op in readers if op.startswith(("ParseExample", "ParseSingleEx"))), None):
            return lambda: self._tf_example(parser, sizes, random)
        if wrapper := readers.get("DecodeBase64"):
            inner = self._string_maker(f"{wrapper.name}:0", sizes, random)
            return lambda: base64.urlsafe_b64encode(inner())
        if raw := readers.get("DecodeRaw"):
            return lambda: self._raw(raw, sizes, random)
        if table := readers.get("DecodeCSV"):
            return lambda: self._row(table, sizes, random)
        if splitter := readers.get("StringSplit") or readers.get("StringSplitV2"):
            word = self._string_maker(f"{splitter.name}:1", sizes, random)
            return lambda: b" ".join(word() for _ in range(random.integers(3, 8)))
        if "StringToNumber" in readers:
            return lambda: b"%d" % random.integers(10)
        words = self._vocabulary(tensor) or _ANY_WORDS
        return lambda: words[random.integers(len(words))]

    def _image(self, decoder: NodeDef, sizes: Sizes, random: np.random.Generator) -> bytes:
        template = self._templates.of(f"{decoder.name}:0")
        shape = template.shape[-3:] if template and len(template.shape) >= 3 else (None, None, None)
        height, width = sizes.shape_for(Template(shape[:2], has_batch=False))
        if not 0 < height * width <= MOST_VALUES:
            raise InputError(f"an image for {decoder.name} would be empty, or past the limit of {MOST_VALUES:,} pixels")
        file_format = _IMAGE_FORMATS[decoder.op]
        channels = shape[2] if shape[2] == 1 or (shape[2], file_format) == (4, "PNG") else 3
        return encoding.image_file(random, height, width, channels or 3, file_format)

    def _raw(self, decoder: NodeDef, sizes: Sizes, random: np.random.Generator) -> bytes:
        result = f"{decoder.name}:0"
        targets = [self._constants.sizes(self._graph.operands(n)[1]) for n, _ in self.uses(result) if n.op == "Reshape"]
        count = math.prod(size for size in (targets or [None])[0] or () if size and size > 0)
        return self.make(result, (count,), sizes, random).tobytes()

    def _row(self, decoder: NodeDef, sizes: Sizes, random: np.random.Generator) -> bytes:
        cells = [self.make(result, (1,), sizes, random).item() for result in self._results(decoder)]
        delimiter = decoder.attr["field_delim"].s if "field_delim" in decoder.attr else b","
        return delimiter.join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)

    def _tf_example(self, parser: NodeDef, sizes: Sizes, random: np.random.Generator) -> bytes:
        features = {}
        for key, result, shape in self._features(parser):
            count = math.prod(3 if size is None else size for size in shape)
            features[key] = self.make(result, (count,), sizes, random)
        return encoding.tf_example(features)

    def _features(self, parser: NodeDef) -> Iterator[tuple[bytes, str, tuple[int | None, ...]]]:
        """A parser gives its sparse features' indices, values and shapes, then dense features, then ragged ones."""
        operands = self._graph.operands(parser)
        dense_shapes = [shape_of(shape) or () for shape in parser.attr["dense_shapes"].list.shape]
        sparse, dense = len(parser.attr["sparse_types"].list.type), len(dense_shapes)
        if parser.op == "ParseSingleExample":
            keys = [*parser.attr["sparse_keys"].list.s, *parser.attr["dense_keys"].list.s]
        else:
            holders = operands[2:5] if parser.op == "ParseExampleV2" else operands[2 : 2 + sparse + dense]
            arrays = [self._constants.value(name) for name in holders]
            keys = [key for array in arrays if array is not None for key in array.flat]
        shapes = [(None,)] * sparse + dense_shapes
        for index, key in enumerate(keys):
            result = f"{parser.name}:{index + sparse if index < sparse else index + 2 * sparse}"
            if result in self._types:
                yield key, result, shapes[index] if index < len(shapes) else (None,)

    def _vocabulary(self, tensor: str) -> list[bytes]:
        """The keys of the table that it is looked up in."""
        finders = [node for node, place in self.uses(tensor) if node.op.startswith("LookupTableFind") and place == 1]
        for finder in finders:
            table = self._graph.ancestors(self._graph.operands(finder)[:1])
            fillers = [
                n for name in sorted(table) for n in self._graph.consumers(name) if kinds.FILLS_TABLE.fullmatch(n.op)
            ]
            for filler in fillers:
                source = self._graph.operands(filler)[1]
                if "TextFile" in filler.op:
                    return self._lines(source, number_in(filler, "key_index"), filler)
                if (keys := self._constants.value(source)) is not None and keys.dtype == object:
                    return list(keys.flat[:_MOST_WORDS])
        return []

    def _lines(self, file_name: str, column: int, filler: NodeDef) -> list[bytes]:
        before = self._graph.ancestors([file_name])
        path = next((path for tensor, path in self._assets.items() if node_name(tensor) in before), None)
        if path is None:
            return []
        with path.open("rb") as file:
            lines = file.read(2**20).splitlines()[:_MOST_WORDS]
        delimiter = filler.attr["delimiter"].s if "delimiter" in filler.attr else b""
        return lines if column < 0 else [line.split(delimiter or b"\t")[: column + 1][-1] for line in lines]
