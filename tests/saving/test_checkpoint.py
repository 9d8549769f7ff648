"""Checkpoints: a run goes on to the same bits, bad files change nothing, and old files still open."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from safetensors import safe_open

import pentad as pt
from pentad import nn, optim
from pentad.errors import ArgumentError, CheckpointError, TraceError
from pentad.tensor import streams
from support import training_run
from support.training_run import Run

FIRST_VERSION = Path(__file__).parent / "files" / "version-1.safetensors"  # Never write this file again.


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run [1].safetensors"


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(device, path, tmp_path):
    expected = training_run.train(tmp_path / "whole", 24)
    assert 0 < expected.optimizer.steps < 12  # The scaler skipped some.
    (tmp_path / "whole").unlink()
    command = [sys.executable, training_run.__file__, path, "1000"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # Three kills are aimed at the moment when a file is being written, and one comes when the delay ends.
    for saves, delay in ((0, None), (3, None), (2, 0.002), (2, None)):
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
            leftovers = set(tmp_path.glob(".*/*"))
            for _ in range(saves + 1):
                assert child.stdout.readline()
            time.sleep(delay or 0)
            while not delay and child.poll() is None and not files_in_progress(tmp_path) - leftovers:
                pass
            child.kill()
        assert child.returncode == -signal.SIGKILL
    done = pt.load_checkpoint(path, **Run().parts)["done"]
    assert done >= 7
    last = max(24, done + 2)  # On a busy machine, a kill may come late.
    expected = expected if last == 24 else training_run.train(tmp_path / "whole", last)
    assert training_run.train(path, last).bits() == expected.bits()
    assert [file.name for file in tmp_path.iterdir() if file.name != "whole"] == [path.name]


def files_in_progress(folder):
    return {Path(inner, name) for inner, _, names in os.walk(folder) for name in names if inner != str(folder)}


@pytest.mark.parametrize("saved_after", [0, 5])
def test_loading_takes_a_compiled_run_back(device, path, saved_after):
    run, ends = Run(), []
    for number in range(saved_after):
        run.batch(number)
    pt.save_checkpoint(path, **run.parts)
    for _ in range(2):
        for number in range(saved_after, 11):
            run.batch(number)
        ends.append(run.bits())
        assert pt.load_checkpoint(path, **run.parts) == {}
    assert ends[0] == ends[1] != run.bits()


def test_values_come_back_as_they_were(device, path, rng):
    plain = {"n": 2**70, "best": float("inf"), "text": "é\n", "nested": {3: (None, [True, 0.1]), "tuple": {}}}
    arrays = [rng.random((2, 3)).T, np.array(1 + 2j), np.ones((0, 2), np.complex64), np.ones(2, pt.bfloat16.numpy)]
    own = {"rng": rng.bit_generator.state, "count": np.int32(3), "x": {"a": pt.arange(4)[::-2]}, "arrays": arrays}
    pt.save_checkpoint(path, **plain, **own)
    found, expected = pt.load_checkpoint(path), rng.random()
    assert repr({name: found[name] for name in plain}) == repr(plain)
    for x, y in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
    rng.bit_generator.state = found["rng"]
    assert (found["count"], found["x"]["a"].numpy().tolist(), rng.random()) == (3, [3, 1], expected)


def test_parts_can_be_left_out_and_a_tied_weight_is_stored_once(device, path):
    def tied():
        model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        model[1].weight = model[0].weight
        return model

    pt.random.seed(0)
    model, other = tied(), tied()
    pt.save_checkpoint(path, model=model, optimizer=optim.SGD(model))
    first = float(pt.random.uniform(()))
    pt.load_checkpoint(path, model=other, optimizer=None, random=None)
    assert float(pt.random.uniform(())) != first
    np.testing.assert_array_equal(other[1].weight, model[0].weight)
    assert [name for name in safetensors.numpy.load_file(path) if name.startswith("model")] == ["model.0.weight"]


def rewrite(path, **changes):
    with safe_open(path, "np") as file:
        metadata = file.metadata() | {f"pentad.{name}": value for name, value in changes.items()}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata)


def resave(path, run):
    pt.save_checkpoint(path, **run.parts)


SPOILED = {
    "missing": (lambda path: path.unlink(), "no file"),
    "empty": (lambda path: path.write_bytes(b""), "cut short"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
    "a pickle": (lambda path: torch.save({}, path), "cannot be read as safetensors"),
    "plain weights": (lambda path: safetensors.numpy.save_file({"a": np.ones(1)}, path), "load_state_dict"),
    "newer": (lambda path: rewrite(path, version="2"), "version 2.*Upgrade"),
    "edited": (lambda path: rewrite(path, contents="{}"), "damaged"),
    "another width": (lambda path: resave(path, Run(width=5)), r"`model` does not match.*`0.weight`.*\(5, 4\)"),
    "another optimizer": (lambda path: resave(path, Run(kind=optim.Adam)), r"is AdamW.*`optimizer` \(Adam\)"),
    "more parts": (lambda path: pt.save_checkpoint(path, **Run().parts, extra=nn.ReLU()), "extra=None"),
    "fewer parts": (lambda path: pt.save_checkpoint(path, **Run().parts | {"total": None}), "no `total`"),
    "another dtype": (
        lambda path: pt.save_checkpoint(path, **Run().parts | {"model": Run().model.to(pt.float64)}),
        "`0.weight` is float32, but the state's is float64",
    ),
    "other groups": (
        lambda path: pt.save_checkpoint(path, **Run().parts | {"optimizer": optim.AdamW(Run().model)}),
        "Missing: param_groups.1.lr",
    ),
}


@pytest.mark.parametrize("spoil, message", SPOILED.values(), ids=SPOILED)
def test_a_bad_file_is_named_and_changes_nothing(path, spoil, message):
    path.write_bytes(FIRST_VERSION.read_bytes())
    spoil(path)
    run = Run()
    before = run.bits(), streams.snapshot()
    with pytest.raises(CheckpointError, match=message):
        pt.load_checkpoint(path, **run.parts)
    assert (run.bits(), streams.snapshot()) == before


def test_no_changed_bit_goes_unnoticed(path, rng):
    whole, left_out = FIRST_VERSION.read_bytes(), dict.fromkeys(Run().parts)
    for place in rng.choice(len(whole), 500, replace=False):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :])
        with pytest.raises(CheckpointError):
            pt.load_checkpoint(path, **left_out)


def test_a_refused_save_keeps_the_old_file(path, tmp_path):
    pt.save_checkpoint(path, step=1)
    for attempt, error, message in [
        (lambda: pt.save_checkpoint(path, step={2}), ArgumentError, "`step` holds a set"),
        (lambda: pt.save_checkpoint(path, models=[nn.ReLU()]), ArgumentError, "a keyword of its own"),
        (lambda: pt.save_checkpoint(path, random=2), ArgumentError, "always saved"),
        (lambda: pt.save_checkpoint(nn.ReLU()), ArgumentError, "a path first"),
        (lambda: pt.save_checkpoint(tmp_path / "absent" / "file"), CheckpointError, "cannot be written: No such"),
        (lambda: pt.save_checkpoint(tmp_path), CheckpointError, "cannot be written: Is a directory"),
        (pt.jit(lambda: pt.save_checkpoint(path, step=2)), TraceError, "between steps"),
        (lambda: pt.load_checkpoint(path, step=0), ArgumentError, "Values are returned"),
    ]:
        with pytest.raises(error, match=message):
            attempt()
    assert pt.load_checkpoint(path) == {"step": 1} and list(tmp_path.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_files_permissions(path, tmp_path):
    (link := tmp_path / "latest").symlink_to(path)
    pt.save_checkpoint(link, step=1)
    (plain := tmp_path / "plain").touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    pt.save_checkpoint(link, step=2)
    assert (link.is_symlink(), pt.load_checkpoint(path), path.stat().st_mode & 0o777) == (True, {"step": 2}, 0o640)


def test_the_first_version_still_opens(device):
    run, stored = Run(), safetensors.numpy.load_file(FIRST_VERSION)
    own = pt.load_checkpoint(FIRST_VERSION, **run.parts)
    assert (own["done"], own["notes"], own["z"].numpy().tolist()) == (9, {"sizes": (1, [2.5, None])}, [1 + 2j])
    assert (run.optimizer.steps, run.optimizer.lr, run.scaler.get_scale()) == (1, 0.005, 32768.0)
    assert run.bits() == {tuple(name.split(".", 1)): x.tobytes() for name, x in stored.items() if name != "z"}
    drawn = pt.random.uniform(3, device="cpu").numpy()
    pt.random.seed(7)
    np.testing.assert_array_equal(drawn, pt.random.uniform(40 + 9 * 128 + 3, device="cpu")[-3:])
