"""Attention that never stores its scores, by the method of FlashAttention (Dao et al., 2022).

scores.py     a tile of scores, with its masks
forward.py    a tile of queries walks over the keys; with few queries, several programs share the walk
hopper.py     the same with the copy engine, and with products that overlap the exponentials
backward.py   the gradients, from scores that are computed again
sizes.py      the tiles of each kernel
"""

from pentad.library.attention.backward import key_gradients, query_gradient
from pentad.library.attention.forward import attend
from pentad.library.attention.scores import Operands
from pentad.library.attention.sizes import LARGEST_HEAD

__all__ = ["LARGEST_HEAD", "Operands", "attend", "key_gradients", "query_gradient"]
