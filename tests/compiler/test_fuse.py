import numpy as np
import pytest

import pentad as pt
from pentad.nn import functional as F
from pentad.targets import get_device
from pentad.targets.cuda.architectures import cuda_target
from support.comparing import both_ways, check, normal, wide
from support.programs import program


@pytest.fixture(params=["cpu", "sm_90a"])
def launches(request, monkeypatch):
    """Counts the launches of a function of float32 tensors of some shapes."""
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    target = get_device("cpu").target if request.param == "cpu" else cuda_target(request.param)
    return lambda function, *shapes: len(program(target, function, *map(pt.zeros, shapes)).schedule.launches)


ONE_LAUNCH = {
    "chain": (lambda x, y: pt.where(x > 0, pt.exp(x.T[::-1].T), y) * 2, (8, 64), (64,)),
    "two outputs": (lambda x: ((y := pt.exp(x)), y + 1), (8, 64)),
    "sum of a chain": (lambda x, y: pt.sum((x - y) ** 2, axis=0), (8, 64), (64,)),
    "softmax": (lambda x: F.softmax(x * 0.5, -1), (3, 8, 1000)),
    "log_softmax": (lambda x: F.log_softmax(x, -1), (8, 1000)),
    "layer norm of a sum": (lambda x, y, w, b: F.layer_norm(x + y, 768, w, b), (8, 768), (8, 768), (768,), (768,)),
    "gradient of a softmax": (pt.grad(lambda x, y: pt.sum(F.softmax(x, -1) * y)), (8, 1000), (8, 1000)),
    "gradient of a layer norm": (pt.grad(lambda x, y: pt.sum(F.layer_norm(x, 768) * y)), (8, 768), (8, 768)),
    "sum of a transpose": (lambda x: pt.sum(x.T * 2, axis=1), (8, 64)),
    "argmax": (lambda x: pt.argmax(x, axis=1, keepdims=True), (8, 1000)),
}


@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_one_launch(launches, name):
    assert launches(*ONE_LAUNCH[name]) == 1


@pytest.mark.parametrize("shape", [(1, 64), (256, 64), (4, 64, 64)], ids=str)
def test_bias_and_activation_cost_a_linear_layer_no_launch(launches, shape):
    fused = launches(lambda x, w, b: F.gelu(F.linear(x, w, b)), shape, (128, 64), (128,))
    assert fused == launches(F.linear, shape, (128, 64))


def test_bias_and_activation_cost_a_convolution_no_launch(launches):
    fused = launches(lambda x, w, b: F.relu(F.conv2d(x, w, b)), (2, 3, 9, 9), (4, 3, 3, 3), (4,))
    assert fused == launches(F.conv2d, (2, 3, 9, 9), (4, 3, 3, 3))


def test_a_converted_bias_costs_no_launch(launches):
    assert launches(lambda x, b: pt.astype(x, pt.bfloat16) + pt.astype(b, pt.bfloat16), (8, 64), (64,)) == 1


@pytest.mark.parametrize("activation", [F.silu, F.gelu, lambda x: x * pt.tanh(x + 0.1 * x**3)])
def test_a_gradient_keeps_only_an_activations_input(activation):
    x, w = pt.zeros((64, 8), device="cpu"), pt.zeros((8, 96), device="cpu")
    step = program(cuda_target("sm_90a"), pt.grad(lambda w, v: pt.sum((activation(x @ w) @ v) ** 2), (0, 1)), w, +w.T)
    # The input, the result and the input's gradient.
    assert sum(node.shape == (64, 96) for each in step.steps for node in each.outputs) == 3


def test_views_and_unused_results_launch_nothing(launches):
    assert launches(lambda x: (pt.exp(x), pt.reshape(x, (4, -1)).T[::2])[1], (8, 64)) == 0


def test_equal_nodes_are_computed_once(launches):
    assert launches(lambda x: (x @ x, x @ x), (8, 8)) == launches(lambda x: x @ x, (8, 8))


@pytest.mark.parametrize("make", [pt.optim.AdamW, lambda model: pt.optim.SGD(model, momentum=0.9)])
def test_an_optimizer_updates_a_parameter_and_its_state_in_one_launch(monkeypatch, make):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    model = pt.nn.Linear(64, 32)
    optimizer, gradients = make(model), {"weight": pt.zeros((32, 64)), "bias": pt.zeros(32)}
    step = program(get_device("cpu").target, optimizer.update, gradients)
    for size in (32 * 64 * 4, 32 * 4):
        writers = [x for x in step.schedule.launches if any(memory.nbytes == size for memory in x.memories())]
        assert len(writers) == 1


@pytest.mark.optimized
@pytest.mark.parametrize("dtype", [pt.float16, pt.float32], ids=str)
def test_fused_results_have_the_bits_of_eager_ones(device, rng, dtype):
    def function(x, weight, bias):
        y = F.gelu(F.linear(x, weight, bias)) * x + x
        return F.softmax(F.layer_norm(y, 37) * 3, -1)

    eager, fused = both_ways(function, *(normal(rng, shape, dtype) for shape in [(13, 37), (37, 37), (37,)]))
    assert eager.numpy().tobytes() == fused.numpy().tobytes()


@pytest.mark.parametrize("length", [0, 5, 7, 2**20 + 1])
def test_a_rows_result_spreads_over_rows_of_any_other_length(device, rng, length):
    def function(x, y):
        total = pt.sum(x, axis=1, keepdims=True) * 2
        return pt.concat([total, total + y], axis=1)

    x, y = normal(rng, (2, 5)), normal(rng, (2, length))
    total = wide(x).sum(1, keepdims=True) * 2
    check(function, np.concatenate([total, total + y], 1), x, y)


def test_a_rows_result_is_stored_though_its_other_user_is_empty(device):
    def function(x, y):
        total = pt.sum(x, axis=1, keepdims=True) * 2
        return total, total + y

    assert pt.jit(function)(pt.ones((2, 5)), pt.ones((2, 0)))[0].numpy().tolist() == [[10], [10]]


def test_a_chain_longer_than_pythons_stack(device):
    def function(x):
        for _ in range(1500):
            x = x + 1
        return x

    check(function, [1500, 1501], np.int32([0, 1]))
