"""Assembles PTX with NVIDIA's ptxas, which finds without a GPU what the driver would refuse or slow down."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path


@cache
def _find():
    """On PATH, or in the wheel nvidia-cuda-nvcc."""
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else []
    in_wheels = (path for folder in folders for path in sorted(Path(folder).glob("*/bin/ptxas")))
    return shutil.which("ptxas") or next(in_wheels, None)


def assemble(ptx, arch):
    """What `ptxas -v` reports. An error or a warning fails the test."""
    ptxas = _find()
    assert ptxas, "These tests need ptxas, from the package nvidia-cuda-nvcc."
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "-v", f"-arch={arch}", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    report = done.stdout + done.stderr
    assert done.returncode == 0, report
    # That wgmma was serialised, or setmaxnreg ignored, comes as mere information with a code such as C7510.
    assert not re.search(r"warning|\(C\d+\)", report), report
    return report
