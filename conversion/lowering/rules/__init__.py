"""One file for each family of ONNX operators. Importing them registers their rules."""

from conversion.lowering.rules import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    indexing,
    linear_algebra,
    matrices,
    normalisation,
    pooling,
    quantisation,
    recurrent,
    reductions,
    resize,
    sampling,
    search,
    sequences,
    shapes,
    signal,
    special,
    types,
)
