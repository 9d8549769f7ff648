"""Starts jobs of several ranks. Their programs are in tests/parallel/ranks."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent.parent
PROGRAMS = ROOT / "tests" / "parallel" / "ranks"


def launch(ranks, *arguments, launcher=(), within=(), timeout=900, **environment):
    """Runs Python with `arguments` on so many ranks or, for None, alone."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PENTAD_DEVICE": "cpu"} | environment
    # Each rank would spend seconds on compiling the package's source, and on verifying kernels that other tests verify.
    for name in ("PYTHONDONTWRITEBYTECODE", "PENTAD_VERIFY"):
        environment.pop(name, None)
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    start = [] if ranks is None else [mpiexec, *launcher, "-n", ranks]
    command = list(map(str, [*within, *start, sys.executable, *arguments]))
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout, input="")


def output_of(ranks, *arguments, **options):
    done = launch(ranks, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_tests(ranks, *arguments, **options):
    """Every rank runs the same tests, and stops at its first failure."""
    pytest = ["-m", "pytest", "-xqs", "--noconftest", "-p", "support.on_ranks", "-p", "no:cacheprovider"]
    output = output_of(ranks, *pytest, *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **options)
    assert output.count(" passed") == ranks and "skipped" not in output, output
    return output


def gpt_losses(ranks, *runs, **options):
    """For each command line of train_gpt.py, the losses of its steps. The runs share one job."""
    lines = output_of(ranks, PROGRAMS / "gpt.py", *runs, **options).splitlines()
    return [np.array(json.loads(line.removeprefix("losses"))) for line in lines if line.startswith("losses")]
