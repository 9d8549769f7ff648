"""However a rank fails, the job ends soon and says which it was, and a checkpoint stays whole."""

import time

import numpy as np
import pytest

import pentad as pt
from support.jobs import PROGRAMS, launch


def failed(*arguments):
    """What the job wrote to standard error."""
    done = launch(2, PROGRAMS / "failing.py", *arguments, timeout=120)
    assert done.returncode and time.time() - float(done.stdout.split()[0]) < 30, done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "how, messages",
    [
        ("raises", ["ValueError: a fault of the program", "Rank 1 of 2, on ", "raised ValueError"]),
        ("raises early", ["ValueError: a fault of the program", "Rank 1 raised ValueError"]),
        ("is killed", ["Rank 1 of 2, on ", "was killed"]),
        ("leaves", ["Rank 1 has ended, while rank 0 waits for it in all_reduce"]),
        ("stalls", ["Rank 0 has waited", "in all_reduce"]),
    ],
)
def test_a_failure_ends_the_job(how, messages):
    errors = failed(how)
    assert all(message in errors for message in messages), errors
    assert errors.count("was killed") == (how == "is killed"), errors


@pytest.mark.parametrize("moment", ["saving a shard", "saving the index"])
def test_a_job_that_is_killed_while_saving_leaves_the_last_checkpoint(tmp_path, moment):
    path = tmp_path / "run"
    assert "was killed" in failed(moment, path)
    assert len(list(tmp_path.glob("run.shards-*"))) == 2
    layer = pt.nn.Linear(3, 4, bias=False)
    assert pt.load_checkpoint(path, model=layer) == {"step": 1}
    np.testing.assert_array_equal(layer.weight.numpy(), np.arange(12).reshape(4, 3))
    pt.save_checkpoint(path, model=layer)
    assert list(tmp_path.iterdir()) == [path]
