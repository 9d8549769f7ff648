"""The exceptions that Pentad raises. Each is also the built-in exception that a caller would expect."""

__all__ = [
    "ArgumentError",
    "CheckpointError",
    "ChipError",
    "DTypeError",
    "DeviceError",
    "GradientError",
    "IndexingError",
    "KernelError",
    "ModelError",
    "OutOfMemoryError",
    "ParallelError",
    "PentadError",
    "ShapeError",
    "TraceError",
]


class PentadError(Exception):
    """The base of every error that names a fault in a program or its input."""


class ArgumentError(PentadError, ValueError):
    """An argument has a value that the function does not take."""


class ShapeError(PentadError, ValueError):
    """Shapes or axes do not fit an operation."""


class AxisError(ShapeError, IndexError):
    """A ShapeError for an axis that does not exist, which the array API also wants to be an IndexError."""


class DTypeError(PentadError, TypeError):
    """An operation is not defined for a dtype."""


class IndexingError(PentadError, IndexError):
    """An index is out of range, or of a kind that cannot index."""


class DeviceError(PentadError, RuntimeError):
    """A device is unknown, missing or failed, or operands lie on different devices."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A device has no room for a buffer."""


class KernelError(PentadError, RuntimeError):
    """A kernel cannot be compiled or launched, or one of its assertions failed."""


class TraceError(PentadError, RuntimeError):
    """A function did something that `jit` or `grad` cannot follow."""


class GradientError(PentadError, AssertionError):
    """A derivative does not agree with finite differences."""


class ModelError(PentadError, ValueError):
    """A model cannot be found or its files cannot be used."""


class CheckpointError(PentadError, ValueError):
    """A checkpoint cannot be written or read, or does not match what it is loaded into."""


class ChipError(PentadError, ValueError):
    """A simulated chip's description is wrong, or a layer's tiles do not suit it."""


class ParallelError(PentadError, RuntimeError):
    """The ranks of a job cannot be joined, disagree, wait in vain, or would train another model than one process."""


class IRError(PentadError, ValueError):
    """Internal: a program in the virtual ISA is malformed."""
