"""Ops that hold functions. They stay nested through `grad`, `vmap` and optimization.

    branch    Cond
    loop      what the two loops share
    counted   Scan, whose gradient saves every step's carry
    repeated  While, whose gradient cannot know how many steps there are, and replays them from checkpoints
    calls     Call, which its gradient computes again, and Custom, which holds a user's rule

Each derivative is made of the same ops, so it nests. `compiler.partition` lowers them to dataflow primitives.
"""

from pentad.graph.control.branch import Cond, cond
from pentad.graph.control.calls import Call, Custom
from pentad.graph.control.counted import Scan, scan
from pentad.graph.control.loop import Loop
from pentad.graph.control.repeated import While, repeat

__all__ = ["Call", "Cond", "Custom", "Loop", "Scan", "While", "cond", "repeat", "scan"]
