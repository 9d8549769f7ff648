"""Fixtures for every test. A test that takes `device` runs on the CPU and, where there is one, on the GPU."""

import os

import numpy as np
import pytest

os.environ["PENTAD_VERIFY"] = "1"

from pentad.targets import list_devices


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda" not in list_devices():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Also makes the device the default one."""
    monkeypatch.setenv("PENTAD_DEVICE", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
