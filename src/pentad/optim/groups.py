"""Parameter groups: which parameters share which settings, and how many steps each of them has taken."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pentad.errors import ArgumentError
from pentad.nn.module import Module, Parameter
from pentad.optim.state import Kept, refuse_under_jit, within
from pentad.runtime.device import Device
from pentad.tensor.handle import Tensor
from pentad.tensor.watch import Watched


def checked_setting(name: str, value: Any) -> Any:
    if name == "betas":
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise ArgumentError(f"betas is a pair of numbers, not {value!r}.")
        return within("betas[0]", value[0], 1), within("betas[1]", value[1], 1)
    if name in ("amsgrad", "nesterov"):
        if value not in (False, True):
            raise ArgumentError(f"{name} is True or False, not {value!r}.")
        return bool(value)
    return within(name, value)


class _Rate:
    """The learning rate, on each device that needs it. It is not watched, so a new one traces nothing."""

    def __init__(self) -> None:
        self.value, self.copies = 0.0, dict[Device, Kept]()


class Counts:
    """Each parameter's number of steps, as an element of a vector.

    Parameters that took their first step together share one. So what follows from the counts is computed by one
    kernel, and not by one for each parameter.
    """

    def __init__(self) -> None:
        self._vectors: list[tuple[list[Parameter], Kept]] = []

    def vectors(self, parameters: Iterable[Parameter]) -> Iterator[tuple[list[Parameter], Tensor]]:
        """Those that count any of `parameters`, each with all that it counts."""
        wanted = dict.fromkeys(parameters)
        known = {parameter for members, _ in self._vectors for parameter in members}
        if new := [parameter for parameter in wanted if parameter not in known]:
            self._vectors.append((new, Kept((len(new),))))
        for members, kept in self._vectors:
            if devices := [parameter.device for parameter in members if parameter in wanted]:
                yield members, kept.on(devices[0])

    def read(self) -> dict[Parameter, float]:
        vectors = ((members, kept.on(members[0].device).numpy().tolist()) for members, kept in self._vectors)
        return {parameter: n for members, counts in vectors for parameter, n in zip(members, counts, strict=True)}

    def write(self, counts: Mapping[Parameter, float]) -> None:
        for members, vector in self.vectors([*self.read(), *counts]):
            vector[...] = [counts.get(parameter, 0) for parameter in members]


class Group(Watched):
    """Settings by name, as in `group["lr"]`. Setting any but the rate makes a compiled step trace again."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.counts, self._rate, self.settings = Counts(), _Rate(), dict.fromkeys(settings)
        for name, value in settings.items():
            self[name] = value

    def _require(self, name: str) -> None:
        if name not in self.settings:
            raise ArgumentError(f"This optimizer has no setting {name!r}. It has {', '.join(self.settings)}.")

    def __getitem__(self, name: str) -> Any:
        self._require(name)
        if name != "lr":
            return self.settings[name]
        refuse_under_jit("Under jit, the learning rate would be fixed at tracing. Use it outside the function.")
        return self._rate.value

    def __setitem__(self, name: str, value: Any) -> None:
        self._require(name)
        if isinstance(value, Tensor) and not value.shape:  # Such as what a schedule returns.
            refuse_under_jit("Set an optimizer's settings between calls, outside the function under jit.")
            value = value.item()
        value = checked_setting(name, value)
        if name != "lr":
            self.settings[name] = value
            return
        refuse_under_jit("Set the learning rate between calls, outside the function under jit, or use a schedule.")
        self._rate.value = value
        for copy in self._rate.copies.values():
            copy.number = value

    def __iter__(self) -> Iterator[str]:
        return iter(self.settings)

    def keys(self) -> list[str]:
        return list(self)

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.settings else default

    def rate(self, device: Device) -> Tensor:
        return self._rate.copies.setdefault(device, Kept(first=self._rate.value)).on(device)

    def __repr__(self) -> str:
        return repr(self.settings | {"lr": self._rate.value})


def _members(model: Module, given: Any) -> list[Parameter]:
    """The parameters that a group's "params" stands for."""
    if isinstance(given, Module):
        return list(given.parameters())
    if isinstance(given, str):
        if not isinstance(found := dict(model._walk()).get(given), Module | Parameter):
            raise ArgumentError(f"A group names `{given}`, which is no parameter or layer of this model.")
        return _members(model, found)
    if isinstance(given, Parameter):
        return [given]
    if isinstance(given, Tensor) or not isinstance(given, Iterable):
        raise ArgumentError(f"A group holds parameters, layers or their names, not {type(given).__name__}.")
    return [parameter for item in given for parameter in _members(model, item)]


def make_groups(
    model: Module, described: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]
) -> tuple[tuple[Group, ...], dict[Parameter, Group]]:
    """The groups, with a last one for all other parameters; and the group of each parameter that has its own."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    groups, chosen = [], dict[Parameter, Group]()
    for description in described:
        if not isinstance(description, Mapping) or "params" not in description:
            raise ArgumentError('param_groups is a list of dictionaries, each with "params" and its own settings.')
        groups.append(group := Group(defaults))
        for name in description.keys() - {"params"}:
            group[name] = description[name]
        for parameter in _members(model, description["params"]):
            if parameter not in names:
                raise ArgumentError(f"A group holds a parameter of shape {parameter.shape} that is not this model's.")
            if chosen.setdefault(parameter, group) is not group:
                raise ArgumentError(f"`{names[parameter]}` is in more than one group.")
    return (*groups, Group(defaults)), chosen
