"""From an old graph's network to PyTorch.

walk.py       visits each node once: it is folded, or matches a pattern, or has a rule
operators/    one rule for each TensorFlow operator; this is where to add one
patterns/     layers that TensorFlow spells out in several nodes, such as batch norm
recurrent/    loops, and cells that are repeated in time
program/      what rules are written in
"""
