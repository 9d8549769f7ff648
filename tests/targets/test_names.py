"""Devices are found by name, and a wrong or missing one is an error, never the CPU."""

import pytest

from pentad.errors import DeviceError
from pentad.targets import get_device, list_devices
from pentad.targets.cuda.architectures import architecture_for


def test_a_device_is_one_object_under_each_of_its_names(device):
    found = get_device(device)
    assert found is get_device(f"{device}:0") is get_device(found) is get_device()
    assert found == device and found == f"{device}:0" and found != "tpu"
    assert found in list_devices()


@pytest.mark.parametrize("name", ["gpu", "CPU", "", " cpu", "cuda:", "cuda:-1", "cuda:x", "llvm", 0, ["cpu"]], ids=repr)
def test_a_wrong_name_gets_the_right_ones(name):
    with pytest.raises(DeviceError, match=r"There is no device .* cpu, cuda"):
        get_device(name)


@pytest.mark.parametrize("name", ["cpu:1", "cuda:99"])
def test_a_missing_device_is_an_error(name):
    with pytest.raises(DeviceError, match=name.partition(":")[0]):
        get_device(name)


def test_a_wrong_default_names_its_variable(monkeypatch):
    monkeypatch.setenv("PENTAD_DEVICE", "gpu")
    with pytest.raises(DeviceError, match=r"'gpu' \(from PENTAD_DEVICE\)"):
        get_device()


def test_a_gpu_gets_the_newest_code_that_it_can_run():
    chips = [(7, 5), (8, 9), (9, 0), (12, 0)]
    assert [architecture_for(*chip) for chip in chips] == ["sm_75", "sm_80", "sm_90a", "sm_80"]
    with pytest.raises(DeviceError, match="sm_70"):
        architecture_for(7, 0)
