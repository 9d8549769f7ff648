"""Fixtures for every test.

A test that takes `device` runs on the CPU and, where there is one, on the GPU. Marked `every_device`, it runs on the
slower back ends too. PENTAD_TEST_DEVICES=opencl,emulator runs all such tests on those devices instead.
Without an OpenCL driver its tests are skipped, unless PENTAD_TEST_NO_SKIPS is set, as in CI.

Most of a test's time would go to optimising kernels that run once. So only those marked `optimized` get the code that
users get, and not from PoCL. Those marked `sampled` run some of their combinations of parameters.
PENTAD_TEST_ALL=1 optimises every kernel and runs every combination.
"""

import gc
import os

import numpy as np
import pytest

os.environ["PENTAD_VERIFY"] = "1"
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")  # PoCL builds much sooner without its vectoriser.

from pentad.profiler import roofline
from pentad.targets import BACK_ENDS, list_devices
from support.sampling import sampled

EVERYTHING = bool(os.environ.get("PENTAD_TEST_ALL"))
roofline._FEWEST_BYTES = 4 << 20  # The ceiling only rises, and unoptimised kernels measure it much sooner.


def is_optimized(item):
    return EVERYTHING or bool(item.get_closest_marker("optimized") and "opencl" not in item.name)


def pytest_collection_modifyitems(items):
    if not EVERYTHING:
        items[:] = sampled(items)
    items.sort(key=is_optimized, reverse=True)  # Or they would find unoptimised kernels in memory.


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection would walk all that PyTorch and the other oracles have imported.
    gc.set_threshold(50_000)  # Compiling makes many objects, and few cycles.


def pytest_runtest_setup(item):
    os.environ["PENTAD_UNOPTIMIZED"] = "" if is_optimized(item) else "1"
    if item.get_closest_marker("gpu") and "cuda" not in list_devices():
        pytest.skip("needs an NVIDIA GPU")
    wants_opencl = getattr(item, "callspec", None) and item.callspec.params.get("device") == "opencl"
    if wants_opencl and "opencl" not in list_devices() and not os.environ.get("PENTAD_TEST_NO_SKIPS"):
        pytest.skip("needs an OpenCL driver, such as Debian's pocl-opencl-icd")


def pytest_generate_tests(metafunc):
    chosen = any(mark.args[0] == "device" for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not chosen:
        every = metafunc.definition.get_closest_marker("every_device")
        usual = [name for name in BACK_ENDS if name != every.kwargs.get("but")] if every else ("cpu", "cuda")
        names = os.environ.get("PENTAD_TEST_DEVICES", ",".join(usual)).split(",")
        cases = [pytest.param(name, marks=[pytest.mark.gpu] * (name == "cuda")) for name in names]
        metafunc.parametrize("device", cases, indirect=True)


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """No later collection walks the kernels and plans that a module has left in the caches."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def device(request, monkeypatch):
    """Also makes the device the default one."""
    monkeypatch.setenv("PENTAD_DEVICE", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
