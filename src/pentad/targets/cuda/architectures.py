"""Describes an NVIDIA GPU as a `Target`, with or without having one."""

from pentad.errors import DeviceError
from pentad.runtime.target import Target

_PLAIN = {"threads", "fma", "convert_float16", "ptx", "mma"}
_AMPERE = _PLAIN | {"convert_bfloat16", "nan_minmax", "mma_ampere", "strong_mma", "copy_async"}
# For each architecture: the oldest PTX that has what we use, since a driver refuses any newer than itself;
# its features; and the most shared memory that a block gets on its best-known chip.
ARCHITECTURES = {
    "sm_75": (65, _PLAIN, 64 << 10),
    "sm_80": (71, _AMPERE, 163 << 10),
    "sm_90a": (80, _AMPERE | {"tma", "wgmma", "clusters"}, 227 << 10),
}


def architecture_for(major: int, minor: int) -> str:
    """Code for sm_90a runs on Hopper alone. Any other PTX also runs on every later GPU."""
    if (major, minor) < (7, 5):
        raise DeviceError(f"This GPU is sm_{major}{minor}. Pentad needs sm_75 (Turing) or later.")
    return "sm_90a" if (major, minor) == (9, 0) else "sm_80" if major >= 8 else "sm_75"


def cuda_target(
    architecture: str,
    multiprocessors: int = 132,
    shared_bytes: int | None = None,
    cache_bytes: int = 50 << 20,
    for_data_centres: bool = True,
) -> Target:
    ptx, features, usual_shared_bytes = ARCHITECTURES[architecture]
    return Target(
        "nvptx64-nvidia-cuda",
        architecture,
        f"+ptx{ptx}",
        architecture,
        frozenset(features if for_data_centres else features - {"strong_mma"}),
        units=multiprocessors,
        tile_elements=1024,
        row_elements=8192,
        dot_tile=(64, 64, 16),
        vector_bytes=16,
        near_bytes=shared_bytes or usual_shared_bytes,
        far_bytes=cache_bytes,
    )
