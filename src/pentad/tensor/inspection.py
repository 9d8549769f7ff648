"""What the array API lets a program ask about its namespace."""

from pentad import limits
from pentad.ir.types import TENSOR_DTYPES, DType, complex64, float32, int64
from pentad.runtime.device import Device
from pentad.targets import get_device, list_devices
from pentad.tensor.creation import DeviceLike
from pentad.tensor.functions import isdtype


class Info:
    def capabilities(self) -> dict[str, bool | int]:
        """Of eager ops. The limit on axes is NumPy's, through which elements reach the host."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": limits.AXES}

    def default_device(self) -> Device:
        return get_device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(list_devices())

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        get_device(device)  # They are the same on every device that exists.
        return {"real floating": float32, "complex floating": complex64, "integral": int64, "indexing": int64}

    def dtypes(self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """Only those that the standard names, so not the 16-bit floats."""
        get_device(device)
        standard = {name: dtype for name, dtype in TENSOR_DTYPES.items() if not dtype.is_half}
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """An object with `capabilities()`, `devices()`, `default_device()`, `dtypes()` and `default_dtypes()`."""
    return Info()
