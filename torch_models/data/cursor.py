"""Read from a stream of unknown origin, within a limit on size."""

from __future__ import annotations

from typing import IO

from tf_runtime.errors import InputError
from tf_runtime.files import MAX_BYTES


class Cursor:
    """Reads a record file, and knows where to say that it is broken."""

    def __init__(self, stream: IO[bytes], name: str, limit: int) -> None:
        self.stream, self.name, self.limit = stream, name, limit
        self.offset = self.record_start = 0

    def begin(self, size: int) -> bytes:
        """The header of the next record; empty at the end of the file."""
        self.record_start = self.offset
        return self.take(size, may_end=True)

    def take(self, size: int, may_end: bool = False) -> bytes:
        if size > MAX_BYTES or self.offset + size > self.limit:
            raise self.error(f"a record of {size:,} bytes is past the limit on size or expansion")
        try:
            data = self.stream.read(size)
        except Exception as error:  # gzip, zlib and zipfile each have their own
            raise self.error(str(error)) from error
        if len(data) < size and (data or not may_end):
            raise self.error(f"the file is cut short: {size:,} bytes are needed, and {len(data):,} are left")
        self.offset += size
        return data

    def place_of_record(self, number: int) -> str:
        """The present record is `number`, counted from 0 as an array's rows are."""
        return f"{self.name}, record {number} at offset {self.record_start}"

    def error(self, cause: str) -> InputError:
        return InputError(f"cannot read {self.name} at offset {self.record_start}: {cause}")
