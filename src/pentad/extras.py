"""What to tell someone who lacks an optional package. Internal.

The command names the packages of one of pyproject.toml's extras. So it works wherever Pentad itself came from.
"""

PACKAGES = {
    "bench": ["scipy", "torch", "transformers"],
    "mpi": ["mpi4py>=4.1", "mpich>=4.3"],
    "nccl": ["nccl4py>=0.7,<0.8", "nvidia-nccl-cu13>=2.27"],
    "opencl": ["pyopencl>=2024.1"],
    "plot": ["matplotlib>=3.8"],
    "serve": ["aiohttp>=3.10", "prometheus-client>=0.20"],
}


def install_command(extra: str) -> str:
    return " ".join(["pip install", *(name if name.isalnum() else f'"{name}"' for name in PACKAGES[extra])])
