"""`Tensor`: a handle to elements on a device, which can be given new ones.

Tensors are values. Several may share a buffer, as a view does with its source, but a write never shows through
another: it reuses the buffer only when nothing else holds it, and otherwise copies first.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pentad.compiler.copies import exact_copy, moved, row_major, row_major_copy
from pentad.errors import ArgumentError, DTypeError, ShapeError, TraceError
from pentad.graph import views
from pentad.graph.elementwise import astype
from pentad.graph.markers import Move
from pentad.graph.node import OPERATORS, Node
from pentad.graph.operators import Operators
from pentad.ir.types import DType, Shape
from pentad.lang.call import Call
from pentad.lang.specialize import Triple
from pentad.runtime import dlpack, origin
from pentad.runtime.array import Array, Constant
from pentad.runtime.device import Device
from pentad.targets import get_device
from pentad.tensor import eager, host, kernels, numbers, printing, subscripts
from pentad.tensor.mixed import narrowing
from pentad.tensor.trace import Traced, active, different_devices, unknown_elements
from pentad.tensor.tree import leaves_of

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_NUMBERS = (bool, int, float, complex)


def _in_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    def update(self: Tensor, other: Any) -> Tensor:
        if self._is_number:  # As for a Python number, the name gets a new value, perhaps of another dtype.
            return self._operate(name, self, other)
        return assign(_updated, _given(self, other), name)

    return update


def _updated(x: Node, other: Any, name: str) -> Node:
    return _stored(x, OPERATORS[name](x, other), name)


def _stored(x: Node, result: Node, name: str) -> Node:
    if result.shape != x.shape:
        raise ShapeError(f"An in-place {name} cannot change a tensor's shape from {x.shape} to {result.shape}.")
    if result.dtype.kind != x.dtype.kind:
        raise DTypeError(f"An in-place {name} cannot store {result.dtype} in a tensor of {x.dtype}.")
    return astype(result, x.dtype)


class Tensor(Operators):
    """An array on a device. Make one with `pentad.asarray`.

    It has Python's arithmetic, bitwise and comparison operators, which broadcast. Their in-place forms keep its shape
    and dtype. `x[key]` and `x[key] = v` index as in NumPy, and `len(x)` and iteration use the first axis. `float(x)`,
    `int(x)` and `bool(x)` give its one element.
    """

    __slots__ = ("__weakref__", "_data")
    __array_ufunc__ = None  # Makes NumPy arrays defer to the reflected operators.
    _tracked_by_handle = False  # Whether `grad` counts every use of it, and not only those through an argument.

    def __init__(self, data: Array | Traced) -> None:
        if not isinstance(data, (Array, Traced)):
            raise ArgumentError("Make a tensor with pentad.asarray.")
        self._data = data

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._data.form.shape

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._data.form.dtype

    @property
    def device(self) -> Device:
        """Where its elements lie. A device equals its name, as in `x.device == "cpu"`."""
        return self._data.device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def mT(self) -> Tensor:
        """The last two axes exchanged."""
        return apply(views.matrix_transpose, (self,))

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim != 2:
            raise ShapeError(f".T needs two axes, but the shape is {self.shape}. Use .mT or permute_dims.")
        return self.mT

    @property
    def _is_number(self) -> bool:
        return isinstance(data := self._data, Traced) and data.is_number

    # Operators

    def _operate(self, name: str, *operands: Any) -> Any:
        if name == "pow" and type(exponent := operands[1]) in (int, float) and (type(exponent) is int or exponent == 2):
            return apply(_power, operands[:1], exponent, type(exponent))  # As an option, it is known: products will do.
        return apply(narrowing(OPERATORS[name]) if name == "matmul" else OPERATORS[name], _given(*operands))

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._operate("equal", self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._operate("not_equal", self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "subtract", "multiply", "divide"))
    __ifloordiv__, __imod__, __imatmul__ = map(_in_place, ("floor_divide", "remainder", "matmul"))
    __iand__, __ior__, __ixor__ = map(_in_place, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __ilshift__, __irshift__ = map(_in_place, ("bitwise_left_shift", "bitwise_right_shift"))

    def __ipow__(self, exponent: Any) -> Tensor:
        return self**exponent if self._is_number else assign(_stored, (self, self**exponent), "pow")

    def __getitem__(self, key: Any) -> Tensor:
        return subscripts.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        subscripts.write(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor without axes has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    # Elements on the host

    def _settled(self) -> Array:
        """The array that this handle has outside any trace."""
        if isinstance(data := self._data, Traced):
            if data.trace.compiling:
                raise TraceError(
                    "This tensor was made while `jit` traced a function, and has no elements. "
                    "Return it from that function, or assign it there to an existing tensor: old[...] = new."
                )
            data = self._data = eager.evaluate([data.reachable()], [data.device], keep=True)[0]
        return data

    def _elements(self) -> Array:
        trace = active.trace
        if trace is None:
            return self._settled()
        if trace.compiling:
            raise unknown_elements(trace)
        return eager.evaluate([trace.read(self)], [self.device], keep=True)[0]

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of the elements, on the host."""
        return row_major(self._elements()).download()

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"A tensor of shape {self.shape} is not one number. Reduce it first, as with any or all.")
        element = self.numpy().reshape(())
        return float(element) if self.dtype.is_float else element.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if not self.dtype.is_integer or self.shape:
            raise DTypeError(
                f"Only an integer without axes can serve as a Python index, not {self.dtype}{list(self.shape)}."
            )
        return int(self)

    def __format__(self, specification: str) -> str:
        return format(self.item() if specification else str(self), specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ArgumentError("A tensor reaches NumPy as a copy. To share its memory, use numpy.from_dlpack.")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """Shares the elements, marked read-only. They stay as they are when this tensor is written."""
        if dl_device is not None and tuple(dl_device) != self.device.dlpack:
            if copy is False or tuple(dl_device) != get_device("cpu").dlpack:
                raise BufferError(f"This tensor is on {self.device}. Move it with to_device first.")
            return self.to_device("cpu").__dlpack__(max_version=max_version, copy=True)
        array = self._elements()
        versioned = max_version is not None and max_version[0] >= 1
        # The older protocol cannot say read-only, and some importers cannot take negative strides.
        private = not versioned or min(array.form.strides, default=0) < 0 if copy is None else bool(copy)
        array = row_major_copy(array) if private else array
        array.synchronize()
        return dlpack.export(array, versioned, read_only=versioned and not private)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack

    def to_device(self, device: str | Device, /, *, stream: Any = None) -> Tensor:
        """The same elements on `device`."""
        if stream is not None:
            raise ArgumentError("to_device takes no stream. Call it in a `with` block on a pentad.Queue.")
        destination = get_device(device)
        if destination is self.device:
            return self.__copy__()
        if trace := active.trace:
            with origin.at(origin.caller(), trace.use(destination)):
                return Tensor(Traced(trace, Move()(trace.read(self)), destination))
        return Tensor(moved(self._settled(), destination))

    def _twin(self) -> Tensor:
        """Another handle to the very same array."""
        return (_TrackedTwin if self._tracked_by_handle else Tensor)(self._settled())

    def __copy__(self) -> Tensor:
        trace = active.trace
        return Tensor(Traced(trace, trace.read(self), self.device) if trace else eager.owned(self._settled()))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.__copy__()

    def __repr__(self) -> str:
        return printing.text(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The module `pentad`."""
        if api_version not in (None, *API_VERSIONS):
            raise ArgumentError(f"Pentad follows the array API up to {API_VERSIONS[-1]}, and not {api_version!r}.")
        return sys.modules["pentad"]

    # Writing

    def _is_only_holder(self) -> bool:
        """Whether no other tensor, export or trace can see this one's buffer."""
        return self._settled().buffer.pool is not None and _references(self) == _ALONE

    def _make_only_holder(self) -> None:
        if not self._is_only_holder():
            self._data = exact_copy(self._settled())

    # How `lang` hands over a launch. These three are its protocol `Launchable`.

    def _run_kernel(self, call: Call, grid: Triple, arrays: Sequence[Any], numbers: Sequence[float]) -> None:
        kernels.run(call, grid, arrays, numbers)

    def _trial_device(self) -> Device | None:
        return None if active.trace and active.trace.target else self.device

    def _for_trial(self, arrays: Sequence[Any]) -> list[Array]:
        return kernels.for_trial(arrays)


class _TrackedTwin(Tensor):
    """Stands in for a parameter that is an argument of a function under `jit`."""

    __slots__ = ()
    _tracked_by_handle = True


def _references(tensor: Any) -> tuple[int, int]:
    return sys.getrefcount(tensor._data), sys.getrefcount(tensor._data.buffer)


# What the counts are when nothing else holds on, measured so that it holds for every version of Python.
_ALONE = _references(Tensor(Array(None, object(), 0, None)))  # type: ignore[arg-type]


def _power(x: Node, exponent: float, kind: type) -> Node:
    """`kind` only keeps the plans of 2 and 2.0 apart, which would be one key."""
    return OPERATORS["pow"](x, exponent)


def _given(*operands: Any) -> tuple[Any, ...]:
    """To `apply`, None means an optional operand that was left out. An operator has none."""
    for x in operands:
        if x is None:
            raise DTypeError("Expected a tensor or a number, but got None.")
    return operands


def _is_operand(x: Any) -> bool:
    return isinstance(x, (Tensor, np.ndarray, np.generic, list, tuple, *_NUMBERS))


def from_host(data: Any, dtype: DType | None, device: Device) -> Tensor:
    """A tensor with a copy of NumPy or Python data."""
    # By way of the host, tensors would lose their gradients.
    if active.trace and isinstance(data, list | tuple) and any(isinstance(x, Tensor) for x in leaves_of(data)):
        raise TraceError("Under `jit` or `grad`, a list of tensors becomes one tensor with pentad.stack.")
    return wrap(host.upload(data, dtype, device))


def wrap(array: Array) -> Tensor:
    """Inside a trace, the result is a value of the function, and not state that outlives the call."""
    tensor = Tensor(array)
    return tensor.__copy__() if active.trace else tensor


def rebind(handle: Tensor, value: Tensor) -> None:
    """Gives `handle` the array of `value`, of any shape, dtype or device. No trace hears of it."""
    handle._data = value._data


def mark_constant(x: Tensor) -> None:
    """Promises that nobody can change its elements, so the library may prepare them once, as by packing them."""
    if not isinstance(array := x._settled(), Constant):
        x._data = Constant(array)


def is_traced(x: Any) -> bool:
    """Whether it is a tensor that was made inside a trace, and has no array yet."""
    return isinstance(x, Tensor) and isinstance(x._data, Traced)


def type_name(x: Any) -> str:
    """For messages. Another library's `Tensor` must not read as ours."""
    return f"{type(x).__module__}.Tensor" if type(x).__name__ == "Tensor" else type(x).__name__


def _normalized(operands: Sequence[Any], device: Device | None) -> list[Any]:
    """Tensors, plain Python numbers and None."""
    device = device or next((x.device for x in operands if isinstance(x, Tensor)), None)
    result = []
    for x in operands:
        if isinstance(x, np.generic) and x.dtype.kind in "biufcV":
            x = float(x) if x.dtype.kind in "fV" else x.item()
        elif isinstance(x, np.ndarray | list | tuple):
            x = from_host(x, None, device or get_device())
        elif not (x is None or isinstance(x, Tensor) or type(x) in _NUMBERS):
            raise DTypeError(f"Expected a tensor or a number, but got {type_name(x)}. Convert it with pentad.asarray.")
        result.append(x)
    return result


def apply(
    function: Callable[..., Node], operands: Sequence[Any], *options: Any, device: Device | None = None
) -> Tensor:
    """`function(*nodes, *options)` on the operands: recorded inside a trace, and otherwise run now.

    Operands are tensors, numbers or None. Options must be hashable, and each new one plans again.
    """
    if trace := active.trace:
        operands = _normalized(operands, device)
        nodes = [trace.read(x) if isinstance(x, Tensor) else x for x in operands]
        tensors = [x for x in operands if isinstance(x, Tensor)]
        others = [x for x in tensors if not x._is_number] if trace.stages else tensors
        device, placed = trace.locate(others or tensors[:1], device)
        has_numbers = len(others) < len(tensors) and (function in (_power, _updated) or numbers.is_arithmetic(function))
        with origin.at(origin.caller(), placed):
            if has_numbers:
                nodes = numbers.promoted(function, nodes, [isinstance(x, Tensor) and x._is_number for x in operands])
            node = function(*nodes, *options)
        trace.note(node)
        return Tensor(Traced(trace, node, device, has_numbers and not others))
    arrays, scalars, kinds = [], [], list[Any]()
    for x in operands:
        if isinstance(x, Tensor):
            arrays.append(array := x._data if type(x._data) is Array else x._settled())
            kinds.append(array.form)
            if array.device is not (device := device or array.device):
                raise different_devices(device, array.device)
        elif type(x) in _NUMBERS:
            scalars.append(x)
            kinds.append(type(x))
        elif x is None:
            kinds.append(None)
        else:
            return apply(function, _normalized(operands, device), *options, device=device)
    return Tensor(eager.compiled(function, device or get_device(), tuple(kinds), options).run(arrays, scalars)[0])


def assign(function: Callable[..., Node], operands: Sequence[Any], *options: Any) -> Any:
    """Like `apply`, but the result becomes the first operand's elements."""
    target, *others = operands = _normalized(operands, None)
    if trace := active.trace:
        trace.write(target, trace.read(apply(function, operands, *options)))
        return target
    tensors = [target, *(x for x in others if isinstance(x, Tensor))]
    if strangers := [x.device for x in tensors if x.device is not target.device]:
        raise different_devices(target.device, strangers[0])
    kinds = tuple(x._settled().form if isinstance(x, Tensor) else None if x is None else type(x) for x in operands)
    executable = eager.compiled(function, target.device, kinds, options, assigns=True)
    held = [x._settled() for x in tensors[1:]]  # In x[::-1] = x, holding the source makes the target copy.
    if executable.overwritten:
        target._make_only_holder()
    (result,) = executable.run([target._settled(), *held], [x for x in others if type(x) in _NUMBERS])
    target._data = eager.owned(result)
    return target
