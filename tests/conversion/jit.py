"""TorchScript's entry points, which PyTorch 2.16 keeps under their private names alone."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["freeze", "script", "trace"]
