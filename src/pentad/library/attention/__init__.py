"""Attention that never stores its scores, by the method of FlashAttention (Dao et al., 2022).

scores.py     a tile of scores, with its masks
dropout.py    which weights are dropped
forward.py    a tile of queries walks over the keys; with few queries, several programs share the walk
backward.py   the gradients, from scores that are computed again
hopper/       both with the copy engine, and with products that overlap the exponentials
sizes.py      the tiles of each kernel
"""

from pentad.library.attention.backward import gradients
from pentad.library.attention.forward import attend
from pentad.library.attention.scores import Operands
from pentad.library.attention.sizes import LARGEST_HEAD

__all__ = ["LARGEST_HEAD", "Operands", "attend", "gradients"]
