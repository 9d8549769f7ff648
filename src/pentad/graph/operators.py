"""Python's operators, for nodes and tensors alike, by the names that the array API gives them."""

from collections.abc import Callable
from typing import Any, Self


def _pair(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def operator(self: Any, other: Any) -> Any:
        return self._operate(name, self, other)

    def reflected(self: Any, other: Any) -> Any:
        return self._operate(name, other, self)

    return operator, reflected


class Operators:
    __slots__ = ()

    def _operate(self, name: str, *operands: Any) -> Self:
        raise NotImplementedError

    __add__, __radd__ = _pair("add")
    __sub__, __rsub__ = _pair("subtract")
    __mul__, __rmul__ = _pair("multiply")
    __truediv__, __rtruediv__ = _pair("divide")
    __floordiv__, __rfloordiv__ = _pair("floor_divide")
    __mod__, __rmod__ = _pair("remainder")
    __pow__, __rpow__ = _pair("pow")
    __matmul__, __rmatmul__ = _pair("matmul")
    __and__, __rand__ = _pair("bitwise_and")
    __or__, __ror__ = _pair("bitwise_or")
    __xor__, __rxor__ = _pair("bitwise_xor")
    __lshift__, __rlshift__ = _pair("bitwise_left_shift")
    __rshift__, __rrshift__ = _pair("bitwise_right_shift")
    __lt__, __gt__ = _pair("less")
    __le__, __ge__ = _pair("less_equal")

    def __neg__(self) -> Self:
        return self._operate("negative", self)

    def __pos__(self) -> Self:
        return self._operate("positive", self)

    def __abs__(self) -> Self:
        return self._operate("abs", self)

    def __invert__(self) -> Self:
        return self._operate("bitwise_invert", self)
