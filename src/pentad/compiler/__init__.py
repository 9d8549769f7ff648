"""The graph compiler. Internal.

    simplify   prunes, spells out named ops, and computes equal nodes once
    fuse       groups nodes into steps, each of which is one op of the library
    lower      lays out each step's results, updates in place where it can, and collects the launches
    describe   gives each launch the user's line, its ops' names and their FLOPs
    executable puts temporaries in one arena, and runs the launches as one plan

It stays small. Speed is written in the library.
"""

from pentad.compiler.executable import Executable

__all__ = ["Executable"]
