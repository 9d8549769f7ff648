"""`check_grads`: compares derivatives with central differences along random directions.

It is a tool for tests, so it compares on the host, in NumPy.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pentad.errors import ArgumentError, GradientError
from pentad.tensor.arguments import integer, number, require_functions
from pentad.tensor.creation import asarray
from pentad.tensor.functions import finfo
from pentad.tensor.grad import jvp, vjp
from pentad.tensor.handle import Tensor
from pentad.tensor.tree import flatten, leaves_of, unflatten
from pentad.tensor.watch import Watched

Flat = Callable[..., list[Tensor]]  # From float tensors to float tensors.
# By the bytes of the narrowest float: the step, and the relative tolerance.
_DEFAULTS = {2: (2**-3, 0.1), 4: (2**-8, 1e-2), 8: (2**-20, 1e-5)}


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype.part.is_float


def _flattened(f: Callable[..., Any], args: Sequence[Any]) -> tuple[Flat, dict[str, Tensor]]:
    """`f` as a function of its float tensors and its modules' parameters, and those by name."""
    structure, leaves, named, parameters = flatten(tuple(args), []), list[Any](), dict[str, Tensor](), []
    for i, arg in enumerate(args):
        for j, leaf in enumerate(own := leaves_of(arg)):
            leaves.append(x := asarray(leaf) if isinstance(leaf, float | complex | np.ndarray | np.inexact) else leaf)
            name = f"argument {i}" + f", tensor {j}" * (len(own) > 1)
            named |= {name: x} if _is_float(x) else {}
            trainable = x._trainable() or {} if isinstance(x, Watched) else {}
            parameters += [(f"{name}, {key}", parameter) for key, parameter in trainable.items()]
    count = len(named)

    def flat(*tensors: Tensor) -> list[Tensor]:
        own, before = iter(tensors), [asarray(x) for _, x in parameters]
        try:
            for (_, parameter), x in zip(parameters, tensors[count:], strict=True):
                parameter[...] = x
            result = f(*unflatten(structure, (asarray(next(own)) if _is_float(x) else x for x in leaves)))
            return [asarray(x) for x in leaves_of(result) if _is_float(x)]
        finally:
            for (_, parameter), x in zip(parameters, before, strict=True):
                parameter[...] = x

    return flat, {name: asarray(x) for name, x in [*named.items(), *parameters]}


def _host(tensors: Sequence[Tensor]) -> np.ndarray[Any, Any]:
    return np.concatenate([x.numpy().astype(np.complex128).ravel() for x in tensors])


class _Checker:
    def __init__(self, modes: Sequence[str], atol: float | None, rtol: float | None, eps: float | None) -> None:
        self._modes, self._atol, self._rtol, self._eps = modes, atol or 0, rtol, eps
        self._random = np.random.default_rng(0)  # Not Pentad's numbers, which the program may be using.

    def _like(self, x: Tensor, scale: float = 1) -> Tensor:
        real, imaginary = self._random.normal(0, scale, (2, *x.shape))
        values = np.asarray(real + 1j * imaginary if x.dtype.is_complex else real)
        return asarray(values, dtype=x.dtype, device=x.device)

    def check(self, f: Flat, named: dict[str, Tensor], order: int, path: str = "") -> None:
        args = list(named.values())
        if not (args and (results := f(*args))):
            raise ArgumentError("check_grads needs a function with a float argument and a float result.")
        narrowest = max((x.dtype.part for x in (*args, *results)), key=lambda dtype: finfo(dtype).eps)
        eps, rtol = _DEFAULTS[narrowest.itemsize]
        eps, rtol = self._eps or eps, rtol if self._rtol is None else self._rtol
        seeds = [self._like(y) for y in results]
        pulled = vjp(f, *args)[1](seeds) if "rev" in self._modes else ()
        # Differences cannot tell a slope from the rounding of the two values that they come from.
        noise = finfo(narrowest).eps * np.linalg.norm(_host(results)) / eps
        for i, (name, x) in enumerate(named.items()):
            step = self._like(x, eps)
            ends = x + step, x - step
            direction = (ends[0] - ends[1]) / (2 * eps)  # As it is after rounding.
            above, below = (_host(f(*args[:i], end, *args[i + 1 :])) for end in ends)
            slope = (above - below) / (2 * eps)
            errors = {}
            if "fwd" in self._modes:
                pushed = jvp(lambda x: f(*args[:i], x, *args[i + 1 :]), (x,), (direction,))[1]
                errors["forward"] = np.linalg.norm(_host(pushed) - slope)
            if pulled:  # The seeds have variance 1, so this sum is about as large as the norm.
                claimed, seen = np.vdot(_host([pulled[i]]), _host([direction])), np.vdot(_host(seeds), slope)
                errors["reverse"] = abs((claimed - seen).real)
            for mode, error in errors.items():
                if not error <= self._atol + rtol * (size := np.linalg.norm(slope)) + noise:
                    raise GradientError(
                        f"The {mode} derivative{path} by {name} is off by {error:.3g}, where finite differences "
                        f"have the size {size:.3g}."
                    )
        if order > 1 and "fwd" in self._modes:
            directions = tuple(map(self._like, args))
            self.check(lambda *xs: jvp(f, xs, directions)[1], named, order - 1, f" of the forward one{path}")
        if order > 1 and "rev" in self._modes:
            self.check(lambda *xs: list(vjp(f, *xs)[1](seeds)), named, order - 1, f" of the reverse one{path}")


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raises `GradientError` unless the derivatives of `f` at `args`, up to `order`, agree with finite differences.

    It checks by each float tensor and each trainable parameter among `args`. `eps` is the size of a step. Float64
    gives by far the sharpest test.
    """
    require_functions("check_grads", f)
    if not isinstance(args, tuple | list):
        raise ArgumentError("check_grads takes the function's arguments as a tuple, such as (x,).")
    if integer("check_grads", "order", order) < 1:
        raise ArgumentError(f"check_grads: order is at least 1, not {order}.")
    if not (isinstance(modes, tuple | list) and modes and set(modes) <= {"fwd", "rev"}):
        raise ArgumentError(f"check_grads: modes is a tuple of 'fwd', 'rev' or both, not {modes!r}.")
    given = {"atol": atol, "rtol": rtol, "eps": eps}
    limits = (None if x is None else number("check_grads", what, x) for what, x in given.items())
    _Checker(modes, *limits).check(*_flattened(f, args), order)
