"""Describes an OpenCL device as a `Target`, with or without having one.

Beyond those that `Target` lists, it may have these features:

    float64            the extension cl_khr_fp64
    atomics64          the two extensions for atomics on 64 bits
    exact_division     rounds float32 quotients and square roots correctly; otherwise they go through float64
    membar             NVIDIA's driver, whose own fence reaches no further than the block
    one_barrier        PoCL, for which a kernel's barriers become one: see `stepping`
"""

from collections.abc import Iterable

from pentad.runtime.target import Target

USUAL_FEATURES = ("float64", "atomics64", "exact_division")


def opencl_target(
    features: Iterable[str] = USUAL_FEATURES, units: int = 16, shared_bytes: int = 32 << 10, driver: str = ""
) -> Target:
    """`driver` tells devices apart in the kernel cache."""
    features = frozenset({"threads", "fma", "bounds", *features})
    return Target(
        "opencl",
        driver,
        "-cl-std=CL1.2 -w" + " -cl-fp32-correctly-rounded-divide-sqrt" * ("exact_division" in features),
        "OpenCL C 1.2",
        features,
        units=units,
        # Half of cuda's tiles or less: they fit the 32 KiB that every device has, and short code builds quickly.
        tile_elements=512,
        row_elements=2048,
        dot_tile=(32, 64, 16),
        vector_bytes=16,
        near_bytes=shared_bytes,
    )
