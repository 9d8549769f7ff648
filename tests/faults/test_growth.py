"""Once its caches are full, a process stops growing. growth.py measures that in full, and this counts objects."""

import gc
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from pentad.lang import call, launcher
from pentad.tensor import eager, jit

MEASURE = runpy.run_path(str(Path(__file__).with_name("growth.py")))
LIMITS = {jit: "_MOST_KEYS", call: "_MOST_PLANS", eager: "_MOST_CACHED", launcher: "_MOST_CALLS"}
CALLS = 8


@pytest.mark.parametrize("name", MEASURE["CASES"])
def test_a_further_call_leaves_next_to_nothing(monkeypatch, name):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    if "steps" not in name:
        for module, limit in LIMITS.items():
            monkeypatch.setattr(module, limit, 4)
        monkeypatch.setattr(eager, "_cache", {})
    work, counts = MEASURE["CASES"][name][0](), []
    for i in range(4 * CALLS):
        work(i)
        if (i + 1) % CALLS == 0:
            gc.collect()
            counts.append(sys.getallocatedblocks())
    # A leak shows in every stretch, and a new kernel only in one. So many blocks a step would be about 20 MB.
    assert min(np.diff(counts)) < 25 * CALLS
