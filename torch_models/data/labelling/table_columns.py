"""Tell which columns of a table hold each image's label and part."""

from __future__ import annotations

import collections
import re
from decimal import Decimal
from pathlib import PurePath

from tf_runtime.errors import InputError
from torch_models.data.files.names import is_only_a_part, part_of, suggests_labels
from torch_models.data.labelling.table_file import Table, simplified
from torch_models.data.record import Label

_LABEL_HEADING = re.compile(
    r"(true|image)?(label|class|category|target|character|char|digit|letter|symbol|groundtruth|gt|y|标签|类别)"
    r"(e?s)?(name|text|id|index|idx|number|no|code)?"
)
_PART_HEADING = re.compile(r"(data)?(split|subset|partition|usage)|划分")
# Spreadsheets and pandas may write 7 as 7.0 or 7.00E+00, whereas 007 is a name.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,14})([.,]0+)?|[0-9]([.,][0-9]+)?[Ee]\+0[0-9]")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’\s][0-9]{3})+")  # 1,000 is a thousand, or one
# Nothing, a mark for a missing value, a spreadsheet's error, a fraction, or control characters.
_NO_LABEL = re.compile(
    r"|NaN|[Nn]/[Aa]|NULL|#[A-Z/0]{3,}[!?]?|-?\d+\.\d*[1-9]([Ee][+-]\d+)?|.*[\x00-\x1f].*", re.DOTALL
)
_YES, _NO = ("1", "true", "yes"), ("0", "false", "no")


def labels_of(table: Table, label_key: str | None) -> list[Label] | None:
    """One for each row, or None if the table is a mere list of files."""
    columns = [table.column_named(label_key, "--label-key")] if label_key else _label_columns(table)
    if not columns:
        return None
    readings = [_labels(table, column) for column in columns]
    # Columns that group the images alike are one class's number and name.
    if any(len(set(reading)) != len(set(zip(*readings, strict=True))) for reading in readings):
        raise _which_column(table, columns)
    named = next((reading for reading in readings if reading[0].number is None), readings[0])
    numbered = next((reading for reading in readings if reading[0].number is not None), readings[0])
    return [Label(name.text, number.number) for name, number in zip(named, numbered, strict=True)]


def parts_of(table: Table) -> list[str] | None:
    """One for each row, or None if no column says."""
    column = _part_column(table)
    if column is None:
        return None
    flagged = _flagged_part(table.headings[column])
    parts = []
    for row in table.rows:
        cell = row.cell(column)
        part = part_of(cell)
        if flagged and cell.lower() in (*_YES, *_NO):
            unflagged = "test" if flagged == "train" else "train"
            part = flagged if cell.lower() in _YES else unflagged
        if part is None:
            raise table.error(row, f"the {table.headings[column]} {cell!r} is no part; write train, val or test")
        parts.append(part)
    return parts


def _flagged_part(heading: str) -> str | None:
    """For a column of yes and no, such as is_valid."""
    name = simplified(heading).removeprefix("is")
    return part_of(name) if is_only_a_part(name) else None


def _part_column(table: Table) -> int | None:
    for column, heading in enumerate(table.headings):
        if column == table.file_column or _LABEL_HEADING.fullmatch(simplified(heading)):
            continue
        values = set(table.values(column))
        holds_parts = 2 * sum(map(is_only_a_part, values)) > len(values)
        if holds_parts or _PART_HEADING.fullmatch(simplified(heading)) or _flagged_part(heading):
            return column
    return None


def _label_columns(table: Table) -> list[int]:
    taken = (table.file_column, _part_column(table))
    headings = {column: simplified(name) for column, name in enumerate(table.headings) if column not in taken}
    named = [column for column, heading in headings.items() if _LABEL_HEADING.fullmatch(heading)]
    if named:
        return [column for column in named if any(table.values(column))]
    # pandas writes its index under no heading.
    others = [column for column, heading in headings.items() if heading and any(table.values(column))]
    file_name = PurePath(table.place).name
    is_of_labels = not table.has_header or suggests_labels(file_name) or part_of(file_name)
    if len(others) > 1 or (others and not is_of_labels):
        raise _which_column(table, others)
    return others


def _which_column(table: Table, columns: list[int]) -> InputError:
    headings = " or ".join(table.headings[column] for column in columns[:12])
    return InputError(
        f"the labels in {table.place} may be in the column {headings}: "
        "say which with --label-key, or move the table away if it holds none"
    )


def _labels(table: Table, column: int) -> list[Label]:
    """They are numbers if every one is. Otherwise all are names."""
    values = table.values(column)
    counts = collections.Counter(values)
    numbers = {value: number for value in counts if (number := _integer(value)) is not None}
    texts = [value for value in counts if value not in numbers]

    def error(value: str, advice: str) -> InputError:
        row = table.rows[values.index(value)]
        return table.error(row, f"{row.cell(table.file_column)} has {value!r} for a label; {advice}")

    grouped = [value for value in counts if _GROUPED.fullmatch(value)]
    if grouped and any(map(str.isdecimal, numbers)) and set(texts) <= set(grouped):
        raise error(grouped[0], "write numbers without separators")
    for text in texts:
        is_slip_among_numbers = len(texts) == 1 and counts[text] == 1 and len(numbers) > 1
        if is_slip_among_numbers or _NO_LABEL.fullmatch(text):
            raise error(text, "write its class there")
    if texts:
        return [Label(value) for value in values]
    return [Label(str(numbers[value]), numbers[value]) for value in values]


def _integer(value: str) -> int | None:
    if not _INTEGER.fullmatch(value):
        return None
    number = Decimal(value.replace(",", "."))
    return int(number) if number == int(number) else None
