"""A kernel never runs stale code: whatever it reads from Python, a change gives the new result."""

import functools
import runpy
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from pentad import lang as pl
from pentad.runtime import cache
from support.kernels import launch

SCALE = 1
x = None  # Only its name is like that of the attribute that a kernel below reads.


def result(kernel, *arguments):
    kernel[1](out := np.zeros(1), *arguments)
    return out[0]


def test_kernels_that_differ_in_a_closure(device):
    def storing(number):
        @pl.kernel
        def store(out):
            out[0] = number

        return store

    assert [launch(storing(n)[1], device, np.zeros(1))[0][0] for n in (1, 2, 1)] == [1, 2, 1]


def test_a_closure_that_is_assigned_again():
    @pl.kernel
    def store(out):
        out[0] = number

    for number in (1, 2, 0.0, -0.0):
        assert repr(float(result(store))) == repr(float(number))


def scale():
    return SCALE


class Settings:
    shared = 1

    def __init__(self):
        self.own = 1

    def method(self):
        return SCALE

    @property
    def doubled(self):
        return 2 * self.own

    def __call__(self):
        return self.own


class Slotted:
    __slots__ = ("own",)


@pl.kernel
def call(out, function):
    out[0] = function()


def read_own(settings):
    return settings.own


@pytest.mark.parametrize(
    "function",
    [scale, pl.function(scale), functools.partial(scale), Settings().method, lambda helper=scale: helper()],
    ids=["plain", "marked", "partial", "method", "default"],
)
def test_a_global_that_a_helper_reads(monkeypatch, function):
    for number in (1, 2):
        monkeypatch.setitem(globals(), "SCALE", number)
        assert result(call, function) == number


def test_a_helper_in_an_imported_module():
    module = ModuleType("helpers")

    @pl.kernel
    def store(out):
        out[0] = module.helper()

    for number in (1, 2):
        module.helper = lambda number=number: number
        assert result(store) == number


@pytest.mark.parametrize("kind", [Settings, Slotted, SimpleNamespace])
def test_an_attribute_that_only_a_helper_names(kind):
    settings = kind()

    def function():
        return read_own(settings)

    for settings.own in (1, 2):
        assert result(call, function) == settings.own


def test_an_object_passed_as_an_argument(monkeypatch):
    @pl.kernel
    def store(out, settings):
        out[0] = settings.doubled + settings.shared

    settings = Settings()
    assert (result(store, settings), result(call, settings)) == (3, 1)
    settings.own = 2
    assert (result(store, settings), result(call, settings)) == (5, 2)
    monkeypatch.setattr(Settings, "shared", 2)
    assert result(store, settings) == 6


def test_containers_that_change_in_place():
    items, table, array, members = [], {"a": [0]}, np.zeros(2), set()

    def total():
        return sum(items) + table["a"][0] + array[1] + len(members)

    assert result(call, total) == 0
    items.append(1)
    assert result(call, total) == 1
    table["a"][0] = 1
    assert result(call, total) == 2
    array[1] = 1
    assert result(call, total) == 3
    members.add(0)
    assert result(call, total) == 4


@dataclass(frozen=True)
class Box:
    number: float


def test_constants_that_python_calls_equal():
    @pl.kernel
    def describe(out, CONSTANT: pl.const):
        out[0] = len(repr(CONSTANT))

    for constant in (1, 1.0, True, 0.0, -0.0, (1,), (1.0,), Box(0.0), Box(-0.0), np.int8(1), np.float32(1)):
        assert result(describe, constant) == len(repr(constant))


def test_editing_the_file_does_not_change_a_kernel_that_is_defined(tmp_path):
    source = "@pl.kernel\ndef store(out):\n    out[0] = {}\n"
    (path := tmp_path / "edited.py").write_text(source.format(1))
    first = runpy.run_path(str(path), {"pl": pl})["store"]
    path.write_text(source.format(22))
    second = runpy.run_path(str(path), {"pl": pl})["store"]
    assert (result(first), result(second)) == (1, 22)


def test_nothing_is_planned_again_while_nothing_that_it_reads_changes(monkeypatch):
    point = SimpleNamespace(x=5)

    @pl.kernel
    def store(out, n):
        out[0] = point.x + SCALE + n

    assert result(store, 1) == 7
    before = cache.counts.copy()
    monkeypatch.setitem(globals(), "x", 1)
    assert result(store, 2) == 8
    assert cache.counts == before
