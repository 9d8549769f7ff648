"""`pl.autotune`: launches a kernel with the fastest of several configurations, and remembers which that is."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.lang import borrowed
from pentad.lang.launcher import OPTIONS, Kernel
from pentad.lang.trials import Trial
from pentad.runtime import cache, observer
from pentad.targets import host_device

_MOST_CHOICES = 4096


class Config:
    """Values for some of a kernel's parameters, and the options of a tile kernel's launch. All stay attributes."""

    def __init__(self, kwargs: Mapping[str, Any], num_warps: int | None = None, num_stages: int | None = None) -> None:
        if not isinstance(kwargs, Mapping):
            raise KernelError(f'A Config takes a dictionary, as in pl.Config({{"TILE": 128}}), not {kwargs!r}.')
        self.kwargs = dict(kwargs)
        self.num_warps = num_warps
        self.num_stages = num_stages
        options = {"num_warps": num_warps, "num_stages": num_stages}
        self._arguments = self.kwargs | {name: value for name, value in options.items() if value is not None}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={_lasting(value)}' for name, value in self._arguments.items())})"


def _lasting(x: Any) -> str:
    """A text for `x` that is the same in the next process."""
    return f"({', '.join(map(_lasting, x))})" if isinstance(x, tuple) else getattr(x, "__qualname__", None) or str(x)


class Tuned:
    """A kernel under `autotune`. `best_config` is the configuration of its latest launch."""

    def __init__(self, kernel: Kernel, configs: Sequence[Config], key: Sequence[str] | None) -> None:
        if not isinstance(kernel, Kernel):
            raise KernelError("@pl.autotune goes above @pl.kernel or @pl.thread_kernel.")
        template = kernel._template
        functools.update_wrapper(self, template.function)
        self._kernel = kernel
        self._configs = configs
        self._key = key
        self._names = template.names
        self._constant = {name for name, is_const in kernel._parameters if is_const}
        self._tuned = {name for config in configs for name in config._arguments}
        known = [*self._names, *(OPTIONS if kernel._is_tile else ())]
        if unknown := [name for name in (*self._tuned, *(key or ())) if name not in known]:
            raise KernelError(f"autotune names `{unknown[0]}`, but {template.function.__name__} has {known}.")
        self._chosen: dict[Any, Config] = {}
        self.best_config: Config | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._kernel(*args, **kwargs)

    def __getitem__(self, sizes: Any) -> Callable[..., None]:
        return functools.partial(self._launch, *self._kernel._sizes(sizes))

    def _launch(self, grid: Any, block: Any, /, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._names, args, strict=False), **kwargs)
        if not self._tuned.isdisjoint(given):
            raise KernelError(f"autotune chooses `{min(self._tuned & given.keys())}`, so the launch cannot give it.")
        key = (host_device().name, *[(name, self._describe(name, x)) for name, x in given.items()])
        config = self.best_config = self._chosen.get(key) or self._choose(key, grid, block, args, kwargs)
        self._kernel._launch(grid, block, *args, **kwargs, **config._arguments)

    def _describe(self, name: str, x: Any) -> Any:
        """What of an argument bears on the choice."""
        counts = name in self._key if self._key is not None else hasattr(x, "__dlpack__")
        if hasattr(x, "__dlpack__"):
            return x.dtype, str(getattr(x, "device", "")), tuple(x.shape) if counts else len(x.shape)
        if isinstance(x, tuple | list):
            return tuple(self._describe(name, item) for item in x)
        is_number = isinstance(x, int | float) or hasattr(x, "dtype")
        if is_number and not (counts or isinstance(x, bool) or name in self._constant):
            return type(x)
        return x if isinstance(x, Hashable) else type(x)  # The launch says what is wrong with such an argument.

    def _choose(self, key: Any, grid: Any, block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        def read(config: Config) -> tuple[Any, ...]:
            return self._kernel._read(grid, block, args, kwargs | config._arguments)

        one = (1, 1, 1)  # Only the arguments matter here, so neither the grid nor the block is computed.
        call, _, arrays, _ = self._kernel._read(one, block and one, args, kwargs | self._configs[0]._arguments)
        if not call.on_tensors and borrowed.refused.get():
            raise borrowed.under_jit(call)
        device = arrays[0]._trial_device() if call.on_tensors else borrowed.device_of(arrays)
        if device is None or len(self._configs) == 1:
            return self._configs[0]
        source = inspect.getsource(self._kernel._template.function)
        hardware = f"{device.description} {device.instruction_set} {device.units}"
        entry = f"autotune {hardware} {self._configs} {_lasting(key)}\n{source}"

        def tune() -> bytes:
            with observer.as_one("compile", f"autotune {call.name}"):
                return b"%d" % self._fastest(Trial(device, arrays, call.on_tensors), read)

        if len(self._chosen) >= _MOST_CHOICES:  # They are still on the disk.
            self._chosen.clear()
        chosen = self._chosen[key] = self._configs[int(cache.cached(entry, tune))]
        return chosen

    def _fastest(self, trial: Trial, read: Callable[[Config], tuple[Any, ...]]) -> int:
        """A configuration that cannot be compiled, or that fails, is passed over."""
        seconds, failures = [], []
        for config in self._configs:
            try:
                call, grid, _, numbers = read(config)
                seconds.append(trial.seconds(call, grid, numbers))
            except KernelError as error:
                seconds.append(math.inf)
                failures.append(str(error))  # The error itself would keep the trial's arrays alive.
        if len(failures) == len(seconds):
            raise KernelError(f"No configuration works. With {self._configs[0]}: {failures[0]}") from None
        return seconds.index(min(seconds))


def autotune(configs: Sequence[Config], key: Sequence[str] | None = None) -> Callable[[Kernel], Tuned]:
    """Goes above a kernel's decorator. It tunes again for each new shape or value of the parameters in `key`.

    Without a `key`, those are the arrays. Tuning runs on copies, and its choice is kept in the kernel cache. The
    kernel's `best_config` is that of its latest launch.
    """
    if not (isinstance(configs, Sequence) and configs and all(isinstance(config, Config) for config in configs)):
        raise KernelError('autotune takes a list of one or more configurations, such as pl.Config({"TILE": 128}).')
    names = [key] if isinstance(key, str) else key
    return lambda kernel: Tuned(kernel, list(configs), names)
