"""Where the runtime tells a profiler what it does. While there is none, a launch pays one comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pentad.runtime.device import Device, Plan, Queue


class Observer(Protocol):
    def run(self, plan: Plan, queue: Queue, bindings: Sequence[int]) -> None:
        """Gives the plan's launches to the queue, in place of the plan itself."""

    def span(self, category: str, name: str) -> AbstractContextManager[Any]: ...

    def paused(self) -> AbstractContextManager[Any]: ...

    def copy(self, name: str, device: Device, queue: Queue, nbytes: int) -> AbstractContextManager[Any]: ...


active: Observer | None = None
_NOTHING = nullcontext()


def span(category: str, name: str) -> AbstractContextManager[Any]:
    """Surrounds work of the host."""
    return active.span(category, name) if active else _NOTHING


@contextmanager
def as_one(category: str, name: str) -> Iterator[None]:
    """Like `span`, and the launches inside it are left out."""
    with span(category, name), active.paused() if active else _NOTHING:
        yield


def copy(name: str, device: Device, queue: Queue, nbytes: int) -> AbstractContextManager[Any]:
    """Surrounds the giving of a copy to `queue`."""
    return active.copy(name, device, queue, nbytes) if active else _NOTHING
