"""A small NumPy-like library that builds TensorFlow graphs. Rules are written in it."""

from conversion.graph.arithmetic import (
    arg_extreme,
    broadcast_shape,
    broadcast_to,
    cast,
    clip,
    elementwise,
    equal,
    full,
    maximum,
    minimum,
    reduce,
    tile,
    where,
)
from conversion.graph.arrays import (
    arange,
    chunks,
    concat,
    flip,
    from_the_end,
    gather,
    narrow,
    nonzero,
    pad,
    sliced,
    split,
    stack,
)
from conversion.graph.checks import expect_finite, require
from conversion.graph.composites import (
    Recurrence,
    convolution,
    layer_norm,
    non_max_suppression,
    standardised,
    transposed_convolution,
)
from conversion.graph.control import branch, loop, scan
from conversion.graph.emit import op
from conversion.graph.layout import (
    along,
    axis_of,
    channels_first,
    channels_last,
    move_axis,
    reshape,
    size_along,
    squeeze,
    stored,
    transpose,
    unsqueeze,
    with_rank,
)
from conversion.graph.sizes import entries, is_size, product, vector
from conversion.graph.sorting import sorted_positions
from conversion.graph.tensor import Dim, Tensor, as_tensor, constant, output
from conversion.graph.windows import Window
