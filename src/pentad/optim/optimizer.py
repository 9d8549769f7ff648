"""`Optimizer`: all of a step but its formula. It finds each parameter's settings and state, and stores the results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pentad.errors import ArgumentError
from pentad.ir.types import accumulator, float64
from pentad.nn.module import Module, Parameter
from pentad.nn.shards import mesh_of
from pentad.nn.states import converted, require_names
from pentad.optim.groups import Group, checked_setting, make_groups
from pentad.optim.schedules import Schedule, factor_at
from pentad.optim.state import (
    ByParameter,
    Kept,
    Stateful,
    by_parameter,
    checked_model,
    loaded_numbers,
    saved_numbers,
    within,
)
from pentad.tensor.creation import asarray, astype
from pentad.tensor.functions import broadcast_to, where
from pentad.tensor.handle import Tensor

Groups = Sequence[Mapping[str, Any]]
Moments = Callable[[str], Tensor]  # One parameter's, by name.


class Optimizer(Stateful):
    """The base of the optimizers, which take the model itself.

    Read and set `lr` and the dictionaries in `param_groups` between steps, outside `jit`.
    """

    # The names of the moments that every parameter has after a step, and of those that depend on the settings.
    _always_kept: ClassVar[tuple[str, ...]]
    _maybe_kept: ClassVar[tuple[str, ...]]

    def __init__(self, model: Module, param_groups: Groups, schedule: Schedule | None, **defaults: Any) -> None:
        if schedule is not None and not callable(schedule):
            raise ArgumentError(f"A schedule is a function of the step, not {type(schedule).__name__}.")
        self._model, self._schedule = checked_model("An optimizer", model), schedule
        described = list(param_groups)
        self.param_groups, self._chosen = make_groups(model, described, defaults)
        self._following = [
            group for group, own in zip(self.param_groups, [*described, {}], strict=True) if "lr" not in own
        ]
        self._steps, self._moments = Kept(), ByParameter()
        # Where ranks share out the state: the parameters that others move, and what then exchanges the weights.
        self._elsewhere: frozenset[Parameter] = frozenset()
        self._exchange: Callable[[list[Parameter]], None] | None = None

    @property
    def lr(self) -> float:
        """The rate of every group that was not given its own. Compiled steps follow a new one without compiling."""
        return self.param_groups[-1]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        for group in self._following:
            group["lr"] = value

    @property
    def steps(self) -> int:
        """How many it has taken."""
        return int(self._steps.number)

    def _group_of(self, parameter: Parameter) -> Group:
        return self._chosen.get(parameter, self.param_groups[-1])

    @property
    def model(self) -> Module:
        """Internal: the one that it trains."""
        return self._model

    @property
    def is_sharded(self) -> bool:
        """Internal: whether `share_out` has been called."""
        return self._exchange is not None

    def share_out(self, elsewhere: frozenset[Parameter], exchange: Callable[[list[Parameter]], None]) -> None:
        """Internal: leaves those parameters to other ranks, and calls `exchange` after each step."""
        self._elsewhere, self._exchange = elsewhere, exchange
        for parameter in elsewhere:
            self._moments.drop(parameter)

    # A step

    def update(self, gradients: Mapping[str, Tensor]) -> None:
        """Takes one step, for the parameters that `gradients` names and that are not frozen. It checks all first."""
        self.step_if(None, by_parameter("update", self._model, gradients))

    def step_if(self, allowed: Tensor | None, gradients: Mapping[Parameter, Tensor]) -> None:
        """Internal: takes a step, unless `allowed` turns out false. Then everything stays as it is."""
        # A frozen stage of a pipeline counts its steps too, since a checkpoint may take the count from it.
        if not (gradients or mesh_of(self._model.parameters())):
            return

        def store(state: Tensor, value: Tensor) -> None:
            state[...] = value if allowed is None else where(allowed.to_device(state.device), value, state)

        steps = self._steps.on(next(iter(gradients or self._model.parameters())).device)
        factor = None if self._schedule is None else factor_at(self._schedule, steps)
        store(steps, steps + 1)
        for group in self.param_groups:
            for members, counts in group.counts.vectors(p for p in gradients if self._group_of(p) is group):
                moving = [parameter in gradients for parameter in members]
                store(counts, counts + (1 if all(moving) else asarray(moving, dtype=float64, device=counts.device)))
                rate = group.rate(counts.device) * (1 if factor is None else factor.to_device(counts.device))
                wide = self._coefficients(group, broadcast_to(rate, counts.shape), counts)
                dtypes = {accumulator(parameter.dtype) for parameter in members}
                rounded = {dtype: [astype(x, dtype) for x in wide] for dtype in dtypes}
                for i, parameter in enumerate(members):
                    if moving[i] and parameter not in self._elsewhere:
                        own = [x[i].to_device(parameter.device) for x in rounded[accumulator(parameter.dtype)]]
                        self._move(group, parameter, gradients[parameter], own, store)
        if self._exchange:
            self._exchange(list(gradients))

    def _move(
        self,
        group: Group,
        parameter: Parameter,
        gradient: Tensor,
        coefficients: list[Tensor],
        store: Callable[[Tensor, Tensor], None],
    ) -> None:
        def moments(name: str) -> Tensor:
            return self._moments.get(parameter, name)

        wide = accumulator(parameter.dtype)
        weights, changed = self._next(group, astype(parameter, wide), astype(gradient, wide), moments, *coefficients)
        for name, value in changed.items():
            store(moments(name), value)
        store(parameter, weights)

    def _coefficients(self, group: Group, rate: Tensor, count: Tensor) -> list[Tensor]:
        """What `_next` needs that follows from the rate, and from the count of steps with this one, in float64."""
        raise NotImplementedError

    def _next(self, *args: Any, **kwargs: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """From the group, weights, gradient, moments and coefficients: the new weights, and the new moments."""
        raise NotImplementedError

    # Saving

    def _settings(self) -> dict[str, tuple[Group, str]]:
        groups = enumerate(self.param_groups)
        return {f"param_groups.{i}.{name}": (group, name) for i, group in groups for name in group.settings}

    def state_dict(self) -> dict[str, Tensor]:
        """The count of steps, each group's settings, and each parameter's moments and own count."""
        numbers = {"steps": self.steps} | {key: group[name] for key, (group, name) in self._settings().items()}
        counts = {parameter: n for group in self.param_groups for parameter, n in group.counts.read().items()}
        moments = dict[str, Tensor]()
        for name, parameter in self._model.named_parameters():
            if counts.get(parameter) and parameter not in self._elsewhere:
                numbers[f"state.{name}.step"] = counts[parameter]
                moments |= {f"state.{name}.{kind}": asarray(x) for kind, x in self._moments.of(parameter).items()}
        return saved_numbers(numbers) | moments

    def is_spread(self) -> bool:
        return self.is_sharded or mesh_of(self._model.parameters()) is not None

    def held(self, keys: Iterable[str]) -> dict[str, Parameter | None]:
        own = {f"state.{name}": x for name, x in self._model.named_parameters() if x not in self._elsewhere}
        found: dict[str, Parameter | None] = {}
        for key in keys:
            subject, _, kind = key.rpartition(".")
            if subject in own:
                found[key] = None if kind == "step" else own[subject]
            elif not key.startswith("state."):
                found[key] = None
        return found

    def loader(self, state: Mapping[str, Any]) -> Callable[[], None]:
        settings, parameters = self._settings(), dict(self._model.named_parameters())
        kinds = (*self._always_kept, *self._maybe_kept)
        missing, known = [key for key in ("steps", *settings) if key not in state], {"steps", *settings}
        for name in parameters:
            keys = [f"state.{name}.{kind}" for kind in ("step", *kinds)]
            known.update(keys)
            if any(key in state for key in keys):
                missing += [key for key in keys[: 1 + len(self._always_kept)] if key not in state]
        require_names(type(self).__name__, missing, [str(key) for key in state if key not in known])

        steps = within("steps", loaded_numbers(state, "steps"))
        values = {key: checked_setting(name, loaded_numbers(state, key)) for key, (_, name) in settings.items()}
        counts = {}
        moments: dict[Parameter, dict[str, Tensor]] = {parameter: {} for parameter in parameters.values()}
        for name, parameter in parameters.items():
            if parameter in self._elsewhere:
                continue
            if (key := f"state.{name}.step") in state:
                counts[parameter] = within(key, loaded_numbers(state, key))
            for kind in kinds:
                if (key := f"state.{name}.{kind}") in state:
                    moments[parameter][kind] = converted(key, state[key], parameter, accumulator(parameter.dtype))

        def load() -> None:
            self._steps.number = steps
            for key, (group, name) in settings.items():
                group[name] = values[key]
            for group in self.param_groups:
                group.counts.write({p: n for p, n in counts.items() if self._group_of(p) is group})
            for parameter, own in moments.items():
                self._moments.replace(parameter, own)

        return load
