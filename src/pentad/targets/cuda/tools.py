"""NVIDIA's assembler and disassembler, which show what the driver will make of PTX. Running a kernel needs neither."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from pentad.errors import KernelError

PACKAGES = {"ptxas": "nvidia-cuda-nvcc", "nvdisasm": "nvidia-cuda-nvdisasm"}


class Assembled(NamedTuple):
    cubin: bytes
    log: str  # What `ptxas -v` says.


def find(tool: str) -> str | None:
    """On PATH, or in NVIDIA's wheels."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    in_wheels = (str(path) for folder in folders for path in sorted(Path(folder).glob(f"*/bin/{tool}")))
    return shutil.which(tool) or next(in_wheels, None)


def _run(tool: str, folder: str, *arguments: str) -> str:
    done = subprocess.run([find(tool) or tool, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise KernelError(f"{tool} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def assemble(ptx: str, architecture: str) -> Assembled:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        log = _run("ptxas", folder, "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin")
        return Assembled(Path(folder, "kernel.cubin").read_bytes(), log)


def disassemble(cubin: bytes) -> str:
    """The instructions and labels of SASS, without the directives around them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        listing = _run("nvdisasm", folder, "--print-code", "kernel.cubin")
    lines = re.findall(r"^(?:\s*/\*[0-9a-f]+\*/.*|\S+:)$", listing, re.M)
    return "".join(re.sub(r"\s+", " ", line) + "\n" for line in lines)
