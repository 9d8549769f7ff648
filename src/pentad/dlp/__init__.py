"""The simulated deep-learning processor as its users see it.

docs/dlp.md is the guide, and `targets/dlp` the machine.

gates, multipliers  the multiply-accumulate unit, bit by bit
simulation          `simulate`, for a block of Python
files, layers       run an ONNX model or a program, and a table of layers, which `topology` reads
recording           what the chip did, by layer
report, estimates   its cycles, traffic, energy and area; `tables` and `timeline` show them
sweep, features     the same work on several chips
"""

from pentad.dlp.multipliers import TableMultiplier, WallaceMultiplier
from pentad.dlp.simulation import simulate

__all__ = ["TableMultiplier", "WallaceMultiplier", "simulate"]
