"""`grad`: its arguments and results, modules by handle, assignments, control flow and nesting."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, IndexingError, ShapeError, TraceError
from pentad.runtime import cache


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return pt.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def data(rng):
    return rng.standard_normal(7)


def test_gradients_have_the_structure_of_the_chosen_arguments(device, mode, data):
    def function(tree, count, y, *, shift):
        return pt.sum(tree["a"][0] * y * count + shift)

    x, y = pt.asarray(data), pt.asarray(data**2)
    value, (by_y, by_tree) = mode(pt.value_and_grad(function, (-1, 0)))({"a": [x, None], "unused": x}, 3, y, shift=1)
    assert_allclose(value, np.sum(3 * data**3 + 1))
    assert_allclose(by_y, 3 * data)
    assert_allclose(by_tree["a"][0], 3 * data**2)
    assert by_tree["a"][1] is None
    assert_array_equal(by_tree["unused"].numpy(), np.zeros(7), strict=True)


def test_has_aux_orders_its_results_as_jax_does(device, mode, data):
    def function(x):
        return pt.sum(x * x), {"double": 2 * x, "note": "text"}

    (value, aux), gradient = mode(pt.value_and_grad(function, has_aux=True))(pt.asarray(data))
    again, same = mode(pt.grad(function, has_aux=True))(pt.asarray(data))
    assert_allclose(value, data @ data)
    assert_array_equal(np.stack([gradient, again, aux["double"], same["double"]]), [2 * data] * 4)
    assert aux["note"] == "text"


def test_numbers_and_numpy_arrays_join_the_other_arguments_device(device, data, monkeypatch):
    x = pt.asarray(data)
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    by_number, by_array = pt.grad(lambda s, a, x: pt.sum(s * a * x), (0, 1))(2.0, data, x)
    assert (by_number.dtype, by_number.device) == (pt.float32, device)
    assert_allclose(by_number, data @ data, rtol=1e-6)
    assert_allclose(by_array, 2 * data)


def test_only_uses_of_the_argument_count(device, mode, data):
    x = pt.asarray(data)
    assert_array_equal(mode(pt.grad(lambda y: pt.sum(y * x)))(x), data)
    assert_array_equal(mode(pt.grad(lambda a, b: pt.sum(a * b * pt.stop_gradient(a))))(x, x), data * data)


def test_a_module_is_tracked_by_handle_and_keyed_as_its_state_dict(device, mode, rng):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm2d(2), nn.Linear(1, 1, bias=False))
    x, weight = rng.standard_normal((5, 3), np.float32), model[0].weight
    before = weight._data

    def loss(given):
        assert given is model and given[0].weight is weight
        return pt.sum(model[0](pt.asarray(x)))  # Through the captured name.

    gradients = mode(pt.grad(loss))(model)
    assert list(gradients) == ["0.weight", "0.bias", "1.weight", "1.bias", "2.weight"]
    assert_allclose(gradients["0.weight"], [x.sum(0)] * 2, rtol=1e-5)
    assert_array_equal(gradients["2.weight"], [[0]])
    assert weight._data is before


def test_a_tied_parameter_appears_once_with_the_sum_of_its_uses(device, mode, rng):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight, tokens = model[0].weight, rng.integers(5, size=9)
    gradients = mode(pt.grad(lambda m, t: nn.functional.cross_entropy(m(t), t)))(model, pt.asarray(tokens))
    table = torch.tensor(model[0].weight.numpy(), dtype=torch.float64, requires_grad=True)
    torch.nn.functional.cross_entropy(table[tokens] @ table.T, torch.tensor(tokens)).backward()
    assert list(gradients) == ["0.weight"]
    assert_allclose(gradients["0.weight"], table.grad, atol=1e-5)


def test_two_modules_that_share_a_layer_each_get_its_whole_gradient(device, mode):
    shared = nn.Linear(1, 1, bias=False)
    pair = [nn.Sequential(shared), shared]
    first, second = mode(pt.grad(lambda p: pt.sum(p[0](pt.ones(1)) + 2 * p[1](pt.ones(1)))))(pair)
    assert (float(first["0.weight"]), float(second["weight"])) == (3, 3)


def test_frozen_parameters_are_left_out_and_still_pass_gradients(device, mode):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1).requires_grad_(False))
    gradient = mode(pt.grad(lambda m: pt.sum(m(pt.ones(1)))))
    assert {name: float(g) for name, g in gradient(model).items()} == {"0.weight": float(model[1].weight)}
    assert gradient(model.requires_grad_(False)) == {}


def test_a_batch_norms_statistics_persist(device, mode, rng):
    ours, theirs = nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3)
    gradient = mode(pt.grad(lambda m, x: pt.sum(m(x) ** 3)))
    for x in rng.standard_normal((3, 4, 3, 2, 2), np.float32):
        gradient(ours, pt.asarray(x))
        theirs(torch.tensor(x))
    for name, expected in theirs.state_dict().items():
        assert_allclose(ours.state_dict()[name], expected, atol=1e-6)


def test_assignments_are_differentiated_and_persist(device, mode, data):
    def function(x):
        x[0] = 3 * x[1]
        kept[...] = x * x
        return pt.sum(kept)

    x, kept, changed = pt.asarray(data), pt.asarray(data), np.array([3 * data[1], *data[1:]])
    assert_allclose(mode(pt.grad(function))(x), [0, 20 * data[1], *2 * data[2:]])
    assert_array_equal(x, changed)
    assert_array_equal(kept, changed**2)


def test_outside_jit_python_may_branch_and_loop_on_values(device):
    def function(x):
        while x < 100:
            x = x * x if float(x) > 4 else 3 * x
        return x

    assert [float(pt.grad(function)(start)) for start in (2.0, 11.0, 200.0)] == [81 * 4 * 2**3, 22, 1]


def test_a_tensor_kept_from_inside_has_the_elements_of_that_time(device, data):
    kept, x = [], pt.asarray(data)
    pt.grad(lambda x: kept.extend([x * 2, pt.exp(x)]) or pt.sum(kept[1] * x))(x)
    x += 1
    assert_array_equal(kept[0], data * 2)
    assert_allclose(kept[1], np.exp(data))


def test_a_second_call_with_other_numbers_plans_nothing(device, data):
    x, gradient = pt.asarray(data), pt.grad(lambda x, factor: pt.sum(pt.tanh(x * factor)))
    gradient(x, 2.0)
    planned = cache.counts["planned"]
    assert_allclose(gradient(x, 0.5), 0.5 / np.cosh(data / 2) ** 2)
    assert cache.counts["planned"] == planned


def test_grad_nests_to_any_order(device, mode):
    function, x = lambda x: pt.sin(x) * x, pt.asarray(0.7, dtype=pt.float64)
    assert_allclose(mode(pt.grad(pt.grad(pt.grad(function))))(x), -3 * np.sin(0.7) - 0.7 * np.cos(0.7))


def test_nested_gradients_do_not_confuse_their_variables(device, mode):
    assert float(mode(pt.grad(lambda x: x * pt.grad(lambda y: x + y)(x)))(pt.asarray(5.0))) == 1
    assert float(mode(pt.grad(lambda x: x * pt.grad(lambda y: x * y)(x)))(pt.asarray(5.0))) == 10


def test_a_penalty_on_a_modules_gradient_matches_pytorch(device, mode, rng):
    model, x = nn.Linear(3, 2, dtype=pt.float64), rng.standard_normal((4, 3))
    inner = pt.grad(lambda m: pt.sum(pt.tanh(m(pt.asarray(x)))))
    found = mode(pt.grad(lambda m: pt.sum(inner(m)["weight"] ** 2)))(model)
    weight, bias = (torch.tensor(p.numpy(), requires_grad=True) for p in model.parameters())
    (first,) = torch.autograd.grad(torch.tanh(torch.tensor(x) @ weight.T + bias).sum(), weight, create_graph=True)
    (first**2).sum().backward()
    assert_allclose(found["weight"], weight.grad, atol=1e-12)
    assert_allclose(found["bias"], bias.grad, atol=1e-12)


def test_jit_inside_grad_is_differentiated_and_keeps_its_assignments(device, mode, data):
    calls = pt.asarray(0)

    @pt.jit
    def inner(x):
        calls[...] += 1
        return pt.sum(x**3)

    inner(x := pt.asarray(data))
    assert_allclose(mode(pt.grad(lambda x: inner(x) + inner(2 * x)))(x), 27 * data**2)
    assert_allclose(inner(x), np.sum(data**3))
    assert int(calls) == 4


def test_a_list_of_tensors_does_not_lose_its_gradient_quietly(device):
    with pytest.raises(TraceError, match="stack"):
        pt.grad(lambda x: pt.sum(pt.asarray([x, x])))(1.0)


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: pt.grad(lambda x: x)(pt.ones(2)), ShapeError, r"\(2,\)"),
        (lambda: pt.grad(lambda x: 1.0)(1.0), DTypeError, "float tensor"),
        (lambda: pt.grad(lambda x: (x, x))(1.0), DTypeError, "has_aux"),
        (lambda: pt.grad(lambda x: x, has_aux=True)(1.0), ArgumentError, "pair"),
        (lambda: pt.grad(lambda x: x * 1.0)(1), DTypeError, "int64"),
        (lambda: pt.grad(lambda x: x)("text"), DTypeError, "str"),
        (lambda: pt.grad(lambda x: x, 1)(1.0), ArgumentError, "1 positional"),
        (lambda: pt.grad(lambda x: x, (0, -1))(1.0), ArgumentError, "twice"),
        (lambda: pt.grad(lambda x: x, "x"), ArgumentError, "argnums"),
        (lambda: pt.grad(pt.ones(())), ArgumentError, "takes a function"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


@pytest.mark.parametrize("fault, error", [(lambda y: y @ y, ShapeError), (lambda y: y[[9]], IndexingError)])
def test_a_failed_call_leaves_the_module_as_it_was(mode, fault, error):
    model, x = nn.Linear(2, 3, device="cpu"), pt.ones((1, 2), device="cpu")
    before = model(x).numpy()

    def loss(m):
        result = pt.sum(fault(m(x)))
        m.bias += result
        return result

    with pytest.raises(error):
        mode(pt.grad(loss))(model)
    assert_array_equal(model(x), before)
    assert_array_equal(pt.grad(lambda m: pt.sum(m(x)))(model)["bias"], [1, 1, 1])


def test_a_parameter_gets_the_gradient_of_its_uses_in_a_module(device, mode, rng):
    model, x = nn.Linear(3, 1), rng.standard_normal((5, 3), np.float32)
    gradients = mode(pt.grad(lambda given: pt.sum(model(x)) + pt.sum(given["bias"])))(dict(model.named_parameters()))
    assert_allclose(gradients["weight"], [x.sum(0)], rtol=1e-5)
    assert_array_equal(gradients["bias"], [6])


def test_a_pytorch_tensor_is_named_as_such(device):
    for call in (pt.grad(pt.sum), lambda x: pt.ones(2) + x):
        with pytest.raises(DTypeError, match=r"torch\.Tensor"):
            call(torch.ones(2))


def test_one_function_tells_a_modules_parameter_from_other_tensors(device, mode):
    model = nn.Linear(1, 1)
    gradient = mode(pt.grad(lambda bias: pt.sum(model(pt.ones(1)) + 2 * bias)))
    given = [pt.asarray(model.bias), nn.Parameter(model.bias), model.bias]
    assert [float(gradient(bias)) for bias in given * 2] == [2, 2, 3] * 2
