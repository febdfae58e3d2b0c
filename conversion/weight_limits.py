"""How many bytes of weights fit where."""

from __future__ import annotations

import os

from conversion.errors import Unsupported

LARGE_BYTES = 10**9  # just under the 1 GiB at which TensorFlow 1.15's C++ loader stops reading a file
MAX_BYTES = 2**31 - 1  # of one protobuf message
_COPIES = 3  # conversion holds the weights in the source, in the graph, and in TensorFlow


def is_large(size: int) -> bool:
    """Whether weights of this size are stored beside a graph, and not inside it."""
    return size > LARGE_BYTES


def fits_one_message(size: int) -> bool:
    return size <= MAX_BYTES


def require_fits_one_message(size: int) -> None:
    if not fits_one_message(size):
        raise Unsupported(f"the weights take {gigabytes(size)}, and protobuf limits a frozen graph to 2 GB")


def require_fits_in_memory(size: int) -> None:
    if fits_one_message(size) or not hasattr(os, "sysconf"):  # Windows does not say
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if _COPIES * size > memory:
        raise Unsupported(
            f"the weights take {gigabytes(size)}, and conversion holds them {_COPIES} times, "
            f"but this machine has {gigabytes(memory)} of memory"
        )


def gigabytes(size: int) -> str:
    return f"{size / 2**30:.1f} GB"
