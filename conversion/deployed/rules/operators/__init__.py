"""One rule for each TensorFlow operator, by family. `registry.imports` says how to write one."""

from conversion.deployed.rules.operators import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    indexing,
    matrices,
    normalisation,
    pooling,
    reductions,
    resize,
    shapes,
)
