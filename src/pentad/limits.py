"""How large a model or a program may be. Internal; docs/limits.md explains each.

They lie far above real models. Their purpose is that a wrong number in a file, or a loop without end, gets a message
before it takes all the memory or time.
"""

from pentad.errors import PentadError

AXES = 64  # Of a tensor, as in NumPy.
OPS = 250_000  # Of a traced function or an ONNX model. Also the pieces that a tensor is cut into.
UNROLLED = 20_000  # The steps of a kernel's loops that run at compile time.
BODIES = 30  # Branches and loops within each other. Protobuf reads no deeper model.
CONTAINERS = 100  # Lists, tuples and dictionaries within each other.
LAYERS = 1_000  # Of a pretrained model.
SIZE = 1 << 24  # Any other count among its settings, and the elements of an array that describes an ONNX shape.


def require(error: type[PentadError], count: int, most: int, message: str) -> None:
    """`message` has a place for the count."""
    if count > most:
        raise error(f"{message.format(f'{count:,}')} The limit is {most:,}.")
