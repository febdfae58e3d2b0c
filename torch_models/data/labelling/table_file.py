"""Read one CSV or TSV file whose rows name images, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tf_runtime.errors import InputError, abridged, as_input_error
from tf_runtime.images import is_image_name

_DELIMITERS = ",;\t| "
_SAMPLE_ROWS = 200
_FILE_HEADING = re.compile(r"(image|img|file|picture|photo)?(file)?(name|path|id)?s?|fname|文件名?|图片|图像|路径")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    place: str
    headings: list[str]  # the columns' numbers from 1, if the file has no header
    rows: list[Row]  # those that name an image
    file_column: int
    has_header: bool
    has_suffixes: bool  # it says 7.png, not just 7

    def column_named(self, key: str, option: str) -> int:
        for names in (self.headings, [simplified(heading) for heading in self.headings]):
            if found := [index for index, name in enumerate(names) if name in (key, simplified(key))]:
                return found[0]
        raise InputError(f"{self.place} has no column {key} for {option}, only {abridged(self.headings)}")

    def values(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.place}, line {row.line}: {cause}")


def simplified(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def read_table(data: bytes, place: str, is_image: Callable[[str], bool], image_key: str | None) -> Table | None:
    """None if no column names images. `is_image` says whether a cell names one that is there."""
    with as_input_error(f"cannot read {place}; save it as CSV in UTF-8"):
        text = data.decode("utf-8-sig")
    samples = {each: list(itertools.islice(_rows(text, each, place), _SAMPLE_ROWS)) for each in _DELIMITERS}
    scores = {
        (delimiter, column): _score(sample, column, is_image, image_key)
        for delimiter, sample in samples.items()
        for column in range(max((len(row.cells) for row in sample), default=0))
    }
    if not any(score.names_images for score in scores.values()):
        return None
    delimiter, column = max(scores, key=scores.__getitem__)
    has_suffixes = scores[delimiter, column].has_suffixes
    rows = list(_rows(text, delimiter, place))
    names_image = is_image_name if has_suffixes else is_image
    first = next(index for index, row in enumerate(rows) if names_image(row.cell(column)))
    header = _header(rows[:first], column, len(rows[first].cells))
    body = [row for row in rows[first:] if is_image(row.cell(column)) or _is_entry(row, column, header, has_suffixes)]
    width = max(len(row.cells) for row in body)
    headings = header or [str(number) for number in range(1, width + 1)]
    table = Table(place, headings, body, column, bool(header), has_suffixes)
    if image_key and table.column_named(image_key, "--image-key") != column:
        raise InputError(f"the column {image_key} of {place} names no images")
    _require_aligned(table, delimiter)
    return table


def _require_aligned(table: Table, delimiter: str) -> None:
    for row in table.rows:
        later_lines = [line for cell in row.cells for line in cell.splitlines()[1:]]
        if any(is_image_name(word) for line in later_lines for word in line.split(delimiter)):
            raise table.error(row, 'a quotation mark is not closed; write the label " as """"')
        if len(row.cells) > len(table.headings):
            raise table.error(row, f"there are more cells than headings; quote a label that holds {delimiter!r}")


def _rows(text: str, delimiter: str, place: str) -> Iterator[Row]:
    """Without empty rows, and without the empty cells that a spreadsheet leaves at the end of each."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [unicodedata.normalize("NFC", cell).strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"cannot read {place}, line {reader.line_num}: {error}; is a quotation mark open?") from error


class _Score(NamedTuple):
    """How much a column, under some delimiter, looks like the images' names. The first field weighs most."""

    names_images: bool
    is_chosen: bool
    is_one_of_several: bool
    has_suffixes: bool
    has_heading: bool
    images_found: int


def _score(sample: list[Row], column: int, is_image: Callable[[str], bool], image_key: str | None) -> _Score:
    cells = [row.cell(column) for row in sample]
    found = {cell for cell in cells if is_image(cell)}
    with_suffix = [row for row in sample if is_image_name(row.cell(column))]
    headings = {simplified(cell) for cell in cells if cell not in found} - {""}
    naming_rows = with_suffix or [row for row in sample if row.cell(column) in found]
    return _Score(
        names_images=bool(with_suffix) or len(found) > len(sample) / 2,
        is_chosen=image_key is not None and (simplified(image_key) in headings or image_key == str(column + 1)),
        is_one_of_several=sum(len(row.cells) > 1 for row in naming_rows) > len(naming_rows) / 2,
        has_suffixes=bool(with_suffix),
        has_heading=not with_suffix and any(map(_FILE_HEADING.fullmatch, headings)),
        images_found=len(found),
    )


def _header(above: list[Row], file_column: int, width: int) -> list[str]:
    """The row above the entries that has a heading for each column. Titles and comments have fewer cells."""
    candidates = [row.cells for row in above if row.cell(file_column) and len(row.cells) >= min(width, 2)]
    named = [cells for cells in candidates if _FILE_HEADING.fullmatch(simplified(cells[file_column]))]
    return (named or candidates or [[]])[-1]


def _is_entry(row: Row, file_column: int, header: list[str], has_suffixes: bool) -> bool:
    """Whether a row stands for an image, though a missing one, unlike a total, a remark or a repeated header."""
    cell = row.cell(file_column)
    if has_suffixes:
        return is_image_name(cell) and not cell.startswith("#")
    return bool(cell) and len(row.cells) > 1 and row.cells != header and simplified(cell) != "total"
