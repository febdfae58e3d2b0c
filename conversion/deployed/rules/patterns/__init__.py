"""Layers that TensorFlow spells out in several nodes. `registry.recognises` says how to write one."""

from conversion.deployed.rules.patterns import activations, layers, normalisation, sizes  # noqa: F401
