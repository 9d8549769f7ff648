"""Runs examples/train_gpt.py once for each argument, which is a command line, and prints the losses in full."""

import json
import runpy
import shlex
import sys

from pentad import parallel
from support.jobs import ROOT
from support.on_ranks import checked

example = runpy.run_path(str(ROOT / "examples" / "train_gpt.py"))
for line in sys.argv[1:]:
    args = example["options"]([str(ROOT / "LICENSE"), "--tiny", *shlex.split(line)])
    mesh = checked(parallel.Mesh(args.data, args.tensor, args.pipeline))
    losses = [loss for _, loss in example["train"](args, mesh)]
    assert mesh.world._values("the losses", losses) == [losses] * mesh.size
    if mesh.rank == 0:
        print("losses", json.dumps(losses), flush=True)
