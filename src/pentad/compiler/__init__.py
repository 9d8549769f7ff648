"""The graph compiler. Internal.

Four passes make a traced graph ready to run. `passes` strings them together.

    prune      keeps what the outputs need, also inside loops and branches
    place      gives every node a device, by a cost model where the user has left the choice
    optimize   spells out named ops and `scans`, folds constants, applies `algebra`, and computes equal nodes once
    partition  cuts the graph into straight `stretches` on one device, joined by the primitives of `dataflow`;
               `overlap` says where among them a collective starts and is waited for

`executor` runs those, with `copies` between devices. Most graphs are one stretch, and need neither. A stretch becomes
launches:

    fuse       groups nodes into steps, each of which is one op of the library, with a `recipe` for it to call
    lower      gives each step's results their `layouts`, updates in place where it can, and collects the launches
    describe   gives each launch the user's line, its ops' names and their FLOPs
    executable puts temporaries in one arena, and runs the launches as one plan

It stays small. Speed is written in the library.
"""

from pentad.compiler.executable import Executable
from pentad.compiler.passes import Graph, Passes, Runnable, compile_graph

__all__ = ["Executable", "Graph", "Passes", "Runnable", "compile_graph"]
