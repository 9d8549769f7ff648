"""`Module`, which holds parameters and other modules as attributes, and `Parameter`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from pentad.errors import ArgumentError, DTypeError, TraceError
from pentad.ir.types import DType, as_dtype
from pentad.nn import tally
from pentad.nn.shards import Placement
from pentad.nn.states import converted, require_names
from pentad.targets import get_device
from pentad.tensor.creation import DeviceLike, asarray
from pentad.tensor.handle import Tensor, is_traced, rebind
from pentad.tensor.trace import active
from pentad.tensor.watch import Watched

# The modules whose `train` is under way, since a layer may refer back to its owner.
_switching = ContextVar[tuple[int, ...]]("switching", default=())
# Those that `grad` has been given, by id, with the latest last. Gradients do not say whose they are.
differentiated = weakref.WeakValueDictionary[int, "Module"]()


class _Switch(Watched):
    on: bool


class Parameter(Tensor):
    """A tensor that a module trains. Give one object to two modules to tie their weights."""

    __slots__ = ("_placement", "_trains")
    _tracked_by_handle = True

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        rebind(self, asarray(data))
        self._trains, self._placement = _Switch(), Placement()
        self.requires_grad = requires_grad

    @property
    def requires_grad(self) -> bool:
        """Set it to False to freeze the parameter: `grad` then leaves it out."""
        return self._trains.on

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if value and not self.dtype.is_float:
            raise DTypeError(f"Only floats can be trained, not {self.dtype}. Pass requires_grad=False, or convert it.")
        self._trains.on = bool(value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        new = Parameter(self, self.requires_grad)
        new._placement = self._placement
        return new


class Unmatched(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Watched):
    """The base of layers and models. Define `forward`, and keep parameters and layers as attributes.

    Lists, tuples and dictionaries of them count too, under their indices or keys.
    """

    training: bool
    _buffers: tuple[str, ...] = ()
    _unsaved: tuple[str, ...] = ()  # The buffers that `state_dict` leaves out.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.training = True  # Here, so that a subclass need not call __init__.
        return self

    def __init__(self) -> None:
        super().__init__()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call of the module computes. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if old is value and name in vars(self):
            return  # As after `self.count += 1`, which has already changed the tensor.
        if isinstance(old, Parameter) and not isinstance(value, Parameter | None):
            raise ArgumentError(f"`{name}` is a parameter. Write {name}[...] = value, or assign a Parameter.")
        if name in self._buffers and not isinstance(value, Tensor | None):  # It would drop out of `state_dict`.
            raise ArgumentError(f"`{name}` is a buffer. Write {name}[...] = value, or assign a tensor.")
        if is_traced(value) and active.trace and active.trace.compiling and isinstance(old, Tensor):
            raise TraceError(f"Under jit, state is updated in place: write self.{name}[...] = value.")
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keeps a tensor that is not trained, such as a running mean. If `persistent`, it is part of `state_dict`."""
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"{name!r} cannot name a buffer. A name is text without dots.")
        setattr(self, name, None if tensor is None else asarray(tensor))
        self._buffers = (*self._buffers, name)
        self._unsaved = (*(other for other in self._unsaved if other != name), *[name] * (not persistent))

    def _members(self) -> Iterator[tuple[str, Any]]:
        def expand(name: str, value: Any) -> Iterator[tuple[str, Any]]:
            if isinstance(value, list | tuple | dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    yield from expand(f"{name}.{key}", item)
            elif isinstance(value, Module | Parameter) or (name in self._buffers and value is not None):
                yield name, value

        for name, value in list(vars(self).items()):
            yield from expand(name, value)

    def _walk(self, prefix: str = "", above: tuple[int, ...] = (), saved: bool = False) -> Iterator[tuple[str, Any]]:
        """Every tensor and module under each of its names, in PyTorch's order. With `saved`, not every buffer."""
        members, above = list(self._members()), (*above, id(self))
        for name, member in sorted(
            members, key=lambda pair: (isinstance(pair[1], Module), not isinstance(pair[1], Parameter))
        ):
            # A layer may refer back to its owner.
            if id(member) not in above and not (saved and name in self._unsaved):
                yield prefix + name, member
                if isinstance(member, Module):
                    yield from member._walk(f"{prefix}{name}.", above, saved)

    def _distinct(self, kind: type) -> dict[str, Any]:
        found: dict[int, tuple[str, Any]] = {}
        for name, member in self._walk():
            if isinstance(member, kind):
                found.setdefault(id(member), (name, member))
        return dict(found.values())

    def _trainable(self) -> dict[str, Tensor]:
        tally.start_gradient()
        differentiated.pop(id(self), None)
        differentiated[id(self)] = self
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def modules(self) -> Iterator[Module]:
        """This module and every one inside it."""
        return iter([self, *self._distinct(Module).values()])

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """Each of `modules` with its name. This module's own is empty."""
        return iter([("", self), *self._distinct(Module).items()])

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each of `children` with its name."""
        found: dict[int, tuple[str, Module]] = {}
        for name, member in self._members():
            if isinstance(member, Module):
                found.setdefault(id(member), (name, member))
        return iter(found.values())

    def children(self) -> Iterator[Module]:
        """Each module that this one holds itself, once."""
        return (child for _, child in self.named_children())

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Calls `fn` once on each module inside, and then on the one that holds it."""
        seen = set()

        def visit(module: Module) -> None:
            seen.add(id(module))
            for child in module.children():
                if id(child) not in seen:
                    visit(child)
            fn(module)

        visit(self)
        return self

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, under the first of its names."""
        return (pair for pair in self._distinct(Tensor).items() if not isinstance(pair[1], Parameter))

    def buffers(self) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under the first of its names."""
        return iter(self._distinct(Parameter).items())

    def parameters(self) -> Iterator[Parameter]:
        """Each parameter once."""
        return iter(self._distinct(Parameter).values())

    def _saved(self) -> dict[str, Tensor]:
        return {name: member for name, member in self._walk(saved=True) if isinstance(member, Tensor)}

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers as they are now, by PyTorch's names. Later training does not change it."""
        return {name: asarray(member) for name, member in self._saved().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Unmatched:
        """Copies in tensors, also PyTorch's, or NumPy arrays. It keeps this module's dtypes and device.

        On an error nothing changes. A tied parameter may be given under any of its names. Unless `strict`, it only
        returns the `missing_keys` and `unexpected_keys`.
        """
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(f"load_state_dict takes a dictionary of tensors, not {type(state_dict).__name__}.")
        own = self._saved()
        given = {id(own[name]) for name in state_dict if name in own}
        # PyTorch's older files have no such counts, and it loads them without a word.
        given |= {id(x) for name, x in own.items() if name.rpartition(".")[2] == "num_batches_tracked"}
        missing = [name for name in own if id(own[name]) not in given]
        unknown = [str(name) for name in state_dict if name not in own]
        if strict:
            require_names(type(self).__name__, missing, unknown)
        # In the module's order, so that a tied parameter keeps the same one of its entries as in PyTorch.
        new = {name: converted(name, state_dict[name], like) for name, like in own.items() if name in state_dict}
        for name, value in new.items():
            own[name][...] = value
        return Unmatched(missing, unknown)

    def train(self, mode: bool = True) -> Self:
        """Switches dropout and batch statistics on or off, here and in every module inside. `training` says which."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train takes True or False, not {type(mode).__name__}.")
        self.training = mode
        token = _switching.set((*_switching.get(), id(self)))
        try:
            for _, member in self._members():
                if isinstance(member, Module) and id(member) not in _switching.get():
                    member.train(mode)  # A subclass may have its own, as to keep a batch norm frozen.
        finally:
            _switching.reset(token)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws every parameter that is a float."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad and parameter.dtype.is_float
        return self

    def to(self, device: DeviceLike | DType = None, dtype: DType | None = None) -> Self:
        """Moves the parameters and buffers to `device`, and converts those that are floats to `dtype`.

        It changes the module itself. `to(dtype)` works too.
        """
        if isinstance(device, DType):
            device, dtype = None, device
        if active.trace:
            raise TraceError("A module cannot be moved or converted under `jit` or `grad`. Do it before the call.")
        if dtype is not None and not as_dtype(dtype).is_float:
            raise DTypeError(f"A module converts to a float dtype, not to {as_dtype(dtype)}.")
        device = None if device is None else get_device(device)
        for tensor in self._distinct(Tensor).values():
            rebind(tensor, asarray(tensor, dtype=dtype if tensor.dtype.is_float else None, device=device))
        return self

    def __repr__(self) -> str:
        lines = [
            f"{name}: " + (f"{x.dtype}{list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__)
            for name, x in self._walk()
        ]
        return "\n  ".join([type(self).__name__, *lines])
