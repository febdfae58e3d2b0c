"""Random numbers. conversion/sources/noise.py says how they come to be these operators, and how they are fed."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.sizes import product
from conversion.lowering.names import OWN_DOMAIN
from conversion.lowering.registry import lowers


@lowers("NormalNoise", domain=OWN_DOMAIN)
def normal_noise(like: Tensor, /, *, number: int) -> Tensor:
    return _noise("RandomStandardNormal", like, number)


@lowers("UniformNoise", domain=OWN_DOMAIN)
def uniform_noise(like: Tensor, /, *, number: int) -> Tensor:
    return _noise("RandomUniform", like, number)


def _noise(operator: str, like: Tensor, number: int) -> Tensor:
    count = product(like.shape)
    drawn = Tensor(operator, [g.vector([count])], np.float32, [count])
    fed = Tensor("PlaceholderWithDefault", [drawn], np.float32, [None])
    fed.attributes["shape"], fed.name = [None], f"noise_{number}"
    places = g.arange(count) % g.maximum(fed.shape[0], 1)
    return g.reshape(g.op("GatherV2", fed, places, np.int32(0), shape=[count]), like.shape)
