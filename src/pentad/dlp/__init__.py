"""The simulated deep-learning processor as its users see it. docs/dlp.md is the guide, and `targets/dlp` the machine.

gates, multipliers  the multiply-accumulate unit, bit by bit
topology            reads SCALE-Sim's tables of layers
"""

from pentad.dlp.multipliers import TableMultiplier, WallaceMultiplier

__all__ = ["TableMultiplier", "WallaceMultiplier"]
