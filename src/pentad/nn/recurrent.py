"""Recurrent layers and their cells, with PyTorch's gates in PyTorch's order.

A layer multiplies all its inputs by their weights in one product. Only the state's product is left in the loop over
time, which runs in Python: under `jit` it is unrolled, so each length is traced once.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.ir.types import DType, Shape
from pentad.nn import defaults, functional
from pentad.nn.activations import chunks
from pentad.nn.functional import linear, sigmoid, tanh
from pentad.nn.layers import fraction
from pentad.nn.module import Module
from pentad.tensor.arguments import integer, tensors
from pentad.tensor.creation import DeviceLike, arange, zeros
from pentad.tensor.functions import concat, permute_dims, stack, where
from pentad.tensor.handle import Tensor

State = Sequence[Tensor]  # The output, and for an LSTM the memory too.


class _Recurrence(Module):
    """What a cell and a layer share. The weights of one layer in one direction have one suffix in their names."""

    _gates: ClassVar[int]
    _has_memory: ClassVar[bool] = False
    _adds_products: ClassVar[bool] = True  # Whether a step needs only the sum of the input's and the state's.
    input_size: int
    hidden_size: int
    proj_size = 0

    def _advance(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        """One step, given both products."""
        raise NotImplementedError

    def _set_sizes(self, **sizes: int) -> None:
        for what, size in sizes.items():
            if integer(type(self).__name__, what, size) < 1:
                raise ArgumentError(f"{type(self).__name__}: {what} is a positive integer, not {size}.")
            setattr(self, what, size)

    def _add_weights(self, suffix: str, inputs: int, bias: bool, device: DeviceLike, dtype: DType | None) -> None:
        self.bias = bool(bias)
        rows = self._gates * self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self._widths()[0])}
        shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
        shapes |= {"weight_hr": (self.proj_size, self.hidden_size)} if self.proj_size else {}
        for name, shape in shapes.items():
            setattr(self, name + suffix, defaults.uniform(shape, self.hidden_size, device, dtype))

    def _widths(self) -> list[int]:
        return [self.proj_size or self.hidden_size, *[self.hidden_size] * self._has_memory]

    def _from_input(self, x: Tensor, suffix: str) -> Tensor:
        bias = getattr(self, f"bias_ih{suffix}", None)
        if bias is not None and self._adds_products:  # Then the state's bias leaves the loop too.
            bias = bias + getattr(self, f"bias_hh{suffix}")
        return linear(x, getattr(self, f"weight_ih{suffix}"), bias)

    def _step(self, from_input: Tensor, state: State, suffix: str) -> State:
        bias = None if self._adds_products else getattr(self, f"bias_hh{suffix}", None)
        output, *memory = self._advance(from_input, linear(state[0], getattr(self, f"weight_hh{suffix}"), bias), state)
        return [linear(output, getattr(self, f"weight_hr{suffix}")) if self.proj_size else output, *memory]

    def _checked_input(self, input: Tensor, rank: int) -> Tensor:
        name = type(self).__name__
        x, _ = tensors(name, input, next(self.parameters()))
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{name} takes {rank} axes, or {rank - 1} without a batch, of which the last has "
                f"{self.input_size} features. It got the shape {x.shape}."
            )
        return x

    def _first_state(self, hx: Any, leading: Shape) -> State:
        name, weight = type(self).__name__, next(self.parameters())
        shapes = [(*leading, width) for width in self._widths()]
        if hx is None:
            return [zeros(shape, dtype=weight.dtype, device=weight.device) for shape in shapes]
        if self._has_memory and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise ArgumentError(f"{name} takes its state as a pair (h, c), not {type(hx).__name__}.")
        _, *state = tensors(name, weight, *(hx if self._has_memory else [hx]))
        for x, shape in zip(state, shapes, strict=True):
            if x.shape != shape:
                raise ShapeError(f"For this input, {name} needs a state of shape {shape}, not {x.shape}.")
        return state

    def _returned(self, state: State) -> Any:
        return tuple(state) if self._has_memory else state[0]


class _Plain(_Recurrence):
    _gates = 1

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ArgumentError(f"{type(self).__name__}: nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity

    def _advance(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        return [getattr(functional, self.nonlinearity)(from_input + from_state)]


class _LongShortTerm(_Recurrence):
    _gates, _has_memory = 4, True

    def _advance(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        admit, keep, candidate, show = chunks(from_input + from_state, 4)
        memory = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(candidate)
        return [sigmoid(show) * tanh(memory), memory]


class _Gated(_Recurrence):
    _gates, _adds_products = 3, False

    def _advance(self, from_input: Tensor, from_state: Tensor, state: State) -> State:
        (reset, keep, new), (old_reset, old_keep, old) = chunks(from_input, 3), chunks(from_state, 3)
        candidate = tanh(new + sigmoid(reset + old_reset) * old)
        return [candidate + sigmoid(keep + old_keep) * (state[0] - candidate)]


class _Cell(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_sizes(input_size=input_size, hidden_size=hidden_size)
        self._add_weights("", input_size, bias, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, for an input of (batch, features). A state of None is zeros."""
        x = self._checked_input(input, 2)
        return self._returned(self._step(self._from_input(x, ""), self._first_state(hx, x.shape[:-1]), ""))


class _Layer(_Recurrence):
    num_layers: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        self.batch_first, self.bidirectional = bool(batch_first), bool(bidirectional)
        self.dropout = fraction(type(self).__name__, "dropout", dropout)
        for layer in range(num_layers):
            for suffix in (suffixes := self._suffixes(layer)):
                self._add_weights(
                    suffix, len(suffixes) * self._widths()[0] if layer else input_size, bias, device, dtype
                )

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Tensor, hx: Any = None, *, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and the final state of each layer and direction.

        With `lengths`, each sequence ends after its own number of steps, and its later outputs are zeros.
        """
        x = self._checked_input(input, 3)
        order = (1, 0, 2) if self.batch_first and x.ndim == 3 else range(x.ndim)
        x = permute_dims(x, order)
        if not len(x):
            raise ShapeError(
                f"{type(self).__name__} needs at least one step, not the shape {permute_dims(x, order).shape}."
            )
        firsts = zip(*self._first_state(hx, (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])), strict=True)
        running = None if lengths is None else self._running(x, lengths)
        x = x if running is None else where(running, x, 0)  # Padding that is NaN would reach the weights' gradient.
        lasts = []
        for layer in range(self.num_layers):
            x = functional.dropout(x, self.dropout, self.training) if layer else x
            sweeps = [self._sweep(x, next(firsts), running, suffix) for suffix in self._suffixes(layer)]
            x = concat([outputs for outputs, _ in sweeps], axis=-1) if self.bidirectional else sweeps[0][0]
            lasts += [state for _, state in sweeps]
        return permute_dims(x, order), self._returned([stack(part) for part in zip(*lasts, strict=True)])

    def _running(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Whether each sequence has each step, in a shape that broadcasts to that of `x`."""
        name = type(self).__name__
        _, lengths = tensors(name, x, lengths)
        if not lengths.dtype.is_integer:
            raise DTypeError(f"{name} takes lengths that are integers, not {lengths.dtype}.")
        if lengths.shape != x.shape[1:-1]:
            raise ShapeError(f"For this input, {name} needs lengths of shape {x.shape[1:-1]}, not {lengths.shape}.")
        return arange(len(x), device=x.device)[:, *[None] * (x.ndim - 1)] < lengths[..., None]

    def _sweep(self, x: Tensor, state: State, running: Tensor | None, suffix: str) -> tuple[Tensor, State]:
        from_inputs, outputs = self._from_input(x, suffix), {}
        for t in range(len(x))[:: -1 if suffix.endswith("reverse") else 1]:
            old, state = state, self._step(from_inputs[t], state, suffix)
            if running is not None:
                state = [where(running[t], *pair) for pair in zip(state, old, strict=True)]
            outputs[t] = state[0]
        stacked = stack([outputs[t] for t in range(len(x))])
        return stacked if running is None else where(running, stacked, 0), state


class RNNCell(_Plain, _Cell):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device=device, dtype=dtype)


class LSTMCell(_LongShortTerm, _Cell):
    """One step of an `LSTM`. Its state is a pair (h, c)."""


class GRUCell(_Gated, _Cell):
    """One step of a `GRU`."""


class RNN(_Plain, _Layer):
    """Elman's recurrent network, over (length, batch, features)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, device=device, dtype=dtype)


class LSTM(_LongShortTerm, _Layer):
    """Long short-term memory, over (length, batch, features). Its state is a pair (h, c)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if proj_size and not 0 < integer("LSTM", "proj_size", proj_size) < hidden_size:
            raise ArgumentError(f"LSTM: proj_size is 0, or less than the hidden_size {hidden_size}, not {proj_size}.")
        self.proj_size = proj_size
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, device=device, dtype=dtype)


class GRU(_Gated, _Layer):
    """Gated recurrent units, over (length, batch, features)."""
