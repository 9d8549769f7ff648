"""A job in which the last rank fails, in the way that the first argument names. It prints when that happens."""

import os
import signal
import sys
import time

import numpy as np

import pentad as pt
from pentad import parallel
from pentad.saving import file

how, is_last = sys.argv[1], os.environ["PMI_RANK"] == "1"


def die(*_):
    print(time.time(), flush=True)
    if how.startswith("raises"):
        raise ValueError("a fault of the program")
    if how == "leaves":
        sys.exit(3)
    if how == "stalls":
        time.sleep(600)
    os.kill(os.getpid(), signal.SIGKILL)


if how == "raises early" and is_last:
    die()
mesh = parallel.Mesh(tensor=2)
if how.startswith("saving"):
    layer = parallel.ColumnParallelLinear(3, 4, mesh, bias=False)
    for step in (1, 2):
        layer.load_state_dict({"weight": step * np.arange(12.0).reshape(4, 3)})
        if step == 2 and is_last == (how == "saving a shard"):  # With the file written, and not yet renamed.
            write = file.write

            def fatal_write(path, contents, arrays):
                if is_last or "sharded" in contents:
                    file.sync = die
                write(path, contents, arrays)

            file.write = fatal_write
        parallel.save_checkpoint(sys.argv[2], mesh, model=layer, step=step)
else:
    x = pt.asarray([1.0])
    parallel.Mesh(timeout=1 if how == "stalls" else 600)  # By now both are here.
    if is_last:
        die()
    if how in ("raises", "is killed"):  # The others need not be in a collective.
        time.sleep(600)
    mesh.world.all_reduce(x)
