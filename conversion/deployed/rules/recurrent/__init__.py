"""Recurrent networks.

A step that computes what one of PyTorch's cells does becomes that cell, whatever its spelling (cells.py). Cells that
are repeated in a loop (loops.py), or one after another (rolling.py), then become one nn.LSTM, nn.GRU or nn.RNN
(layers.py). Any other loop keeps its step, as a module of its own (scanning.py).
"""

from conversion.deployed.rules.recurrent import arrays, blocks, cells  # noqa: F401
