"""`jit`: when it traces, how it follows captured state and modules, and what a failed call leaves behind."""

import collections
import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, IndexingError, ShapeError, TraceError

OFFSET = None


def counted(function):
    """The function under `jit`, and a list that grows each time that it is traced."""
    traces = []
    return pt.jit(lambda *args, **kwargs: (traces.append(0), function(*args, **kwargs))[1]), traces


class Scale(nn.Module):
    def __init__(self, factor):
        self.weight = nn.Parameter(float(factor))

    def forward(self, x):
        return x * self.weight


# Arguments and results


def test_it_traces_once_for_each_shape_dtype_and_python_value(device):
    function, traces = counted(lambda x, factor=2: x * factor)
    calls = [([1.0], 2), ([5.0], 2), ([1.0, 2.0], 2), ([1], 2), ([1], 2.0), ([1.0], 0.0), ([1.0], -0.0), ([7.0], 2)]
    for data, factor in calls:
        x = pt.asarray(data)
        assert function(x, factor=factor).numpy().tobytes() == (x * factor).numpy().tobytes()
    assert len(traces) == 6


def test_nested_arguments_and_results_keep_their_structure(device):
    Pair = collections.namedtuple("Pair", "a b")

    @pt.jit
    def function(tree):
        return collections.OrderedDict(total=Pair(tree["x"][0] + tree["x"][1].a, None), rest=["text", 3])

    result = function({"x": [pt.asarray(1), Pair(np.array(2), None)]})
    assert type(result) is collections.OrderedDict and result["rest"] == ["text", 3]
    assert type(result["total"]) is Pair and (int(result["total"].a), result["total"].b) == (3, None)


def test_arguments_of_any_layout_give_the_same_result(device, rng):
    data, function = rng.standard_normal((5, 5), np.float32), pt.jit(lambda x: x + x[0])
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x[1:]):
        assert_array_equal(function(view(pt.asarray(data))), view(data) + view(data)[0])


def test_one_tensor_under_two_names_is_one_tensor(device):
    state, other = pt.asarray(1), pt.asarray(10)

    @pt.jit
    def function(a, b):
        a += 1
        return b + 100 * state

    calls = [(other, other), (state, other), (other, state), (state, state), (other, pt.asarray(0))]
    assert [int(function(*pair)) for pair in calls] == [111, 211, 202, 303, 300]


def test_a_write_to_a_numpy_argument_is_refused_and_not_lost(device):
    with pytest.raises(TraceError, match="NumPy"):
        pt.jit(lambda x: x.__setitem__(0, 1))(np.zeros(2))


def test_a_method_keeps_its_instance_also_in_a_copy(device):
    class Model(Scale):
        def __init__(self, factor):
            super().__init__(factor)
            self.bound = pt.jit(self.forward)

        @pt.jit
        def decorated(self, x):
            return self(x)

    first = Model(2)
    second = copy.deepcopy(first)
    second.weight[...] = 3
    assert [float(f(pt.ones(()))) for m in (first, second) for f in (m.bound, m.decorated)] == [2, 2, 3, 3]


def test_inside_another_trace_it_treats_arguments_and_results_the_same(device):
    inner = pt.jit(lambda x, host: (x, pt.sum(x) * host.to_device(x.device)))

    def outer(x):
        same, total = inner(x, np.array(2, np.float32))
        same += 1
        return total

    x = pt.ones(3)
    assert [float(outer(x)), float(pt.jit(outer)(x)), float(pt.value_and_grad(outer)(x)[0])] == [6, 6, 6]
    assert_array_equal(x, [1, 1, 1])


# Captured state


def test_captured_tensors_are_read_afresh_and_written_back(device):
    weight, total = pt.asarray(2.0), pt.asarray(0.0)

    def accumulate(x):
        total[...] += weight * x

    step, traces = counted(accumulate)
    step(pt.asarray(1.0))
    weight[...] = 10
    step(pt.asarray(1.0))
    total *= 2
    step(pt.asarray(3.0))
    assert (float(total), len(traces)) == (54, 1)


def test_a_name_that_is_given_a_new_tensor_is_followed(device, monkeypatch):
    class Shift(nn.Module):
        def forward(self, x):
            return x + OFFSET

    monkeypatch.setitem(globals(), "OFFSET", pt.asarray(1))
    local, table, model = pt.asarray(10), {"x": pt.asarray(100)}, nn.Sequential(Shift())
    function = pt.jit(lambda: model(local + table["x"]))
    assert int(function()) == 111
    local = pt.asarray(20)
    assert int(function()) == 121
    table["x"] = pt.asarray(200)
    assert int(function()) == 221
    globals()["OFFSET"] = pt.asarray(2)
    assert int(function()) == 222


def test_other_captured_values_are_fixed_at_tracing(device):
    factor = 2
    function = pt.jit(lambda x: x * factor)
    function(pt.asarray(1))
    factor = 3
    assert int(function(pt.asarray(1))) == 2


def test_a_tensor_made_inside_starts_afresh_at_each_call(device):
    @pt.jit
    def function(x):
        made = pt.asarray(np.array([1, 2]))
        made += x
        return made

    assert [function(pt.asarray(i)).numpy().tolist() for i in (1, 1, 5)] == [[2, 3], [2, 3], [6, 7]]


def test_random_state_advances_and_follows_the_seed_as_without_jit(device):
    def draws(function):
        pt.random.seed(7)
        return np.stack([function(), function(), pt.random.uniform(9), function()])

    compiled = pt.jit(lambda: pt.random.uniform(9))
    expected = draws(lambda: pt.random.uniform(9))
    assert len(np.unique(expected)) == expected.size
    assert_array_equal(draws(compiled), expected)
    assert_array_equal(draws(compiled), expected)


def test_calls_from_several_threads_lose_no_update(device):
    total = pt.asarray(0)
    step = pt.jit(lambda x: total.__iadd__(x))
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: int(step(pt.asarray(1))), range(200)))
    assert sorted(seen) == list(range(1, 201))


# Modes


def test_train_and_eval_are_followed_and_each_is_traced_once(device):
    model = nn.Sequential(nn.Sequential(nn.Dropout(1.0)))
    function, traces = counted(model)
    results = [float(function(pt.ones(())))]
    for mode in (False, True, False, True):
        model.train(mode)
        results.append(float(function(pt.ones(()))))
    assert (results, len(traces)) == ([0, 1, 0, 1, 0], 2)


def test_freezing_is_followed(device):
    model = nn.Sequential(Scale(2), Scale(3))
    gradients = pt.jit(lambda: pt.grad(lambda m: m(pt.ones(())))(model))
    assert {name: float(g) for name, g in gradients().items()} == {"0.weight": 3, "1.weight": 2}
    model[0].weight.requires_grad = False
    assert list(gradients()) == ["1.weight"]
    model.requires_grad_()
    assert list(gradients()) == ["0.weight", "1.weight"]


@pytest.mark.parametrize("as_argument", [False, True])
def test_replaced_layers_parameters_and_settings_are_followed(device, as_argument):
    model, x = nn.Sequential(Scale(2), nn.Dropout(0.0)), pt.ones(())
    compiled = pt.jit(lambda m: m(x)) if as_argument else pt.jit(lambda m: model(x))
    results = []
    for change in (
        lambda: None,
        lambda: model.__setitem__(0, Scale(3)),
        lambda: model.append(Scale(5)),
        lambda: setattr(model[0], "weight", nn.Parameter(7.0)),
        lambda: model.load_state_dict({"0.weight": 1, "2.weight": 11}),
        lambda: setattr(model[1], "p", 1.0),
    ):
        change()
        results.append(float(compiled(model if as_argument else None)))
    assert results == [2, 3, 15, 35, 11, 0]


def test_a_layer_replaced_deep_in_plain_containers_is_followed(device):
    class Model(nn.Module):
        def __init__(self):
            self.stages = ({"blocks": [Scale(2)]},)

        def forward(self, x):
            return sum(block(x) for block in self.stages[0]["blocks"])

    function = pt.jit(model := Model())
    assert float(function(pt.ones(()))) == 2
    model.stages[0]["blocks"][0] = Scale(3)
    assert float(function(pt.ones(()))) == 3
    model.stages[0]["blocks"].append(Scale(4))
    assert float(function(pt.ones(()))) == 7


def test_a_converted_model_is_followed(device):
    function = pt.jit(model := Scale(2))
    assert function(pt.ones(())).dtype == pt.float32
    model.to(pt.float64)
    assert function(pt.ones(())).dtype == pt.float64


def test_modules_made_inside_do_not_trace_again(device):
    model = nn.Sequential(Scale(2), Scale(3), Scale(5))
    function, traces = counted(lambda x: nn.Dropout(0.0)(model[:2](x)))
    assert ([float(function(pt.ones(()))) for _ in range(3)], len(traces)) == ([6, 6, 6], 1)


def test_a_function_that_changes_a_module_does_so_at_each_call(device):
    model = nn.Dropout(1.0)
    function = pt.jit(lambda x: model.eval()(x))
    for _ in range(2):
        model.train()
        assert (float(function(pt.ones(()))), model.training) == (1, False)


# Faults


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x if x[0] > 0 else -x, "where"),
        (lambda x: x.numpy(), "inside `jit`"),
        (lambda x: x[x[0] :], "arange"),
        (lambda x: pt.asarray([x[0], x[1]]), "stack"),
    ],
)
def test_asking_for_elements_while_tracing_says_what_to_do(device, function, message):
    with pytest.raises(TraceError, match=message):
        pt.jit(function)(pt.asarray([1, 2]))


def test_a_tensor_that_escapes_the_trace_has_no_elements(device):
    escaped = []
    pt.jit(lambda x: escaped.append(x + 1))(pt.ones(2))
    assert "traced" in repr(escaped[0])
    with pytest.raises(TraceError, match="Return it"):
        escaped[0] + 1


def test_rebinding_a_modules_state_is_refused_and_keeps_it(device):
    model = nn.Module()
    model.register_buffer("count", pt.asarray(4))
    with pytest.raises(TraceError, match=r"self.count\[...\]"):
        pt.jit(lambda: setattr(model, "count", model.count + 1))()
    assert int(model.count) == 4


def test_what_cannot_be_compiled_or_passed_is_named():
    with pytest.raises(ArgumentError, match="int"):
        pt.jit(3)
    with pytest.raises(ArgumentError, match="set"):
        pt.jit(lambda x: x)({1})


def test_a_call_that_fails_in_tracing_changes_nothing_and_the_next_works(device):
    total = pt.ones(2)

    @pt.jit
    def step(x):
        total[...] += pt.random.uniform(2)
        x += 1
        return total @ x

    pt.random.seed(1)
    expected = pt.random.uniform(2).numpy()
    pt.random.seed(1)
    with pytest.raises(ShapeError):
        step(bad := pt.ones(3))
    assert_array_equal(bad, [1, 1, 1])
    assert_array_equal(total, [1, 1])
    step(pt.ones(2))
    assert_allclose(total, 1 + expected, rtol=1e-6)


def test_on_the_cpu_nothing_after_a_bad_index_takes_effect():
    table, total = pt.asarray([1.0, 2.0], device="cpu"), pt.ones(1, device="cpu")

    @pt.jit
    def step(index):
        total[...] = total * 2 + table[index]

    with pytest.raises(IndexingError):
        step(pt.asarray([2], device="cpu"))
    step(pt.asarray([1], device="cpu"))
    assert float(total) == 4


def test_a_pytorch_argument_is_read_at_each_call(device):
    total, traces = counted(pt.sum)
    batch = torch.ones(3)
    assert [float(total(batch)), float(total(batch.add_(1))), float(total(torch.zeros(3)))] == [3, 6, 0]
    assert len(traces) == 1


def test_numpy_zeros_of_two_signs_are_two_arguments(device):
    divide = pt.jit(lambda zero: pt.ones(()) / zero)
    assert [float(divide(np.float32(zero))) for zero in (0.0, -0.0)] == [np.inf, -np.inf]


@pytest.mark.parametrize("outer", [lambda f: f, lambda f: pt.jit(lambda state: f(state))])
def test_a_change_to_an_arguments_container_is_never_lost(device, outer):
    def replace(state):
        state["w"] = state["w"] + 1

    state = {"w": pt.ones(()), "cache": []}
    with pytest.raises(TraceError, match="changes a dict among its arguments"):
        outer(pt.jit(replace))(state)
    with pytest.raises(TraceError, match="changes a list among its arguments"):
        outer(pt.jit(lambda state: state["cache"].append(state["w"])))(state)
    returning = outer(pt.jit(lambda state: replace(state) or state))
    assert float(returning(returning(state))["w"]) == 3
