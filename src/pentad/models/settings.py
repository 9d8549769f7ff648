"""Reads the settings of config.json into a family's dataclass, and refuses those that Pentad would not honour."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self, get_type_hints

from pentad import limits
from pentad.errors import ModelError
from pentad.nn import functional
from pentad.tensor.handle import Tensor

_DEPTHS = ("n_layer", "num_hidden_layers", "depths")
_TANH_GELU = functools.partial(functional.gelu, approximate="tanh")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}


class Kind(NamedTuple):
    """What a setting may hold."""

    wanted: str
    fits: Callable[[Any], bool]
    counts: bool = False  # Whether it sizes the model.

    def checked(self, name: str, value: Any) -> Any:
        if not self.fits(value):
            raise ModelError(f"{name} must be {self.wanted}, not {value!r}.")
        most = limits.LAYERS if name in _DEPTHS else limits.SIZE
        if isinstance(value, list | tuple):
            limits.require(ModelError, len(value), limits.LAYERS, f"{name} has {{}} entries.")
        if self.counts and value is not None:
            counts = value if isinstance(value, list | tuple) else [value]
            limits.require(ModelError, sum(counts), most, f"{name} comes to {{}}.")
        return tuple(value) if isinstance(value, list) else value


def one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(names)}", lambda x: x in names)


COUNT = Kind("a positive integer", lambda x: type(x) is int and x > 0, True)
FRACTION = Kind("a number from 0 to 1", lambda x: type(x) in (int, float) and 0 <= x <= 1)
POSITIVE = Kind("a positive number", lambda x: type(x) in (int, float) and 0 < x < math.inf)
_COUNTS = Kind(
    "a list of positive integers", lambda x: type(x) in (list, tuple) and all(map(COUNT.fits, x or [0])), True
)


def _or_null(kind: Kind) -> Kind:
    return kind._replace(fits=lambda x: x is None or kind.fits(x))


Count = Annotated[int, COUNT]
Counts = Annotated[tuple[int, ...], _COUNTS]
Fraction = Annotated[float, FRACTION]
Positive = Annotated[float, POSITIVE]
Flag = Annotated[bool, Kind("true or false", lambda x: isinstance(x, bool))]
Activation = Annotated[str, one_of(*ACTIVATIONS)]
OptionalCount = Annotated[int | None, _or_null(COUNT)]
OptionalFraction = Annotated[float | None, _or_null(FRACTION)]
OptionalToken = Annotated[int | None, _or_null(Kind("an integer", lambda x: type(x) is int))]
OptionalObject = Annotated[dict[str, Any] | None, _or_null(Kind("an object", lambda x: isinstance(x, dict)))]

# With any of these, the weights belong to another computation than the one that the family's name stands for.
_NEVER = ("quantization_config", "auto_map", "pruned_heads", "add_cross_attention", "per_layer_config")


@dataclasses.dataclass(frozen=True)
class Settings:
    """A family's subclass has the settings that make its model, with the names and defaults of `transformers`."""

    ALIASES: ClassVar[Mapping[str, str]] = {}  # Second names, which `transformers` prefers.
    ONLY: ClassVar[Mapping[str, Any]] = {}  # Settings of which one value is implemented.

    @classmethod
    def names(cls) -> list[str]:
        return [*(field.name for field in dataclasses.fields(cls)), *cls.ALIASES.values()]

    @classmethod
    def of(cls, settings: Mapping[str, Any], source: str = "In config.json") -> Self:
        kinds, given = get_type_hints(cls, include_extras=True), {}
        try:
            for name, value in settings.items():
                if (name in _NEVER and value) or (name in cls.ONLY and value not in (None, cls.ONLY[name])):
                    raise ModelError(f"{name} is {value!r}, which Pentad does not implement.")
            for field in dataclasses.fields(cls):
                for name in (field.name, cls.ALIASES.get(field.name, field.name)):
                    if name in settings:
                        given[field.name] = kinds[field.name].__metadata__[0].checked(name, settings[name])
            return cls(**given)
        except ModelError as error:
            raise ModelError(f"{source}, {error}") from None

    def require_divides(self, part: str, whole: str) -> None:
        if (divisor := getattr(self, part)) and getattr(self, whole) % divisor:
            raise ModelError(f"{part} ({divisor}) must divide {whole} ({getattr(self, whole)}).")


@dataclasses.dataclass(frozen=True)
class WithLabels(Settings):
    num_labels: OptionalCount = None
    id2label: OptionalObject = None

    @property
    def labels(self) -> int:
        return self.num_labels or len(self.id2label or ()) or 2
