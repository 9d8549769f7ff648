"""Several threads at once, from the first compilation on. The interpreter switches between them as often as it can."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pentad as pt
from pentad.errors import IndexingError
from support.comparing import assert_close, normal, wide
from support.onnx_models import parse
from support.processes import output_of

THREADS = 4


def together(work):
    def run(number):
        start.wait()
        return work(number, np.random.default_rng(number))

    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def test_threads_share_ops_a_function_and_a_module(device, rng):
    layer = pt.nn.Linear(7, 7, bias=False)
    weight, compiled = wide(layer.weight.numpy()), pt.jit(lambda x: pt.tanh(layer(x)))

    def work(number, rng):
        for step in range(12):
            x = pt.asarray(given := normal(rng, (2 + (number + step) % 2, 7)))
            assert_close(compiled(x), np.tanh(given @ weight.T))
            assert_close(pt.grad(lambda m: pt.sum(m(x)))(layer)["weight"], np.tile(wide(given).sum(0), (7, 1)))

    together(work)


def test_threads_share_a_session(device, rng):
    weight = normal(rng, (9, 9))
    session = pt.onnx.load(parse("g (float[n, 9] x) => (y) { product = MatMul(x, w) y = Relu(product) }", w=weight))

    def work(number, rng):
        for step in range(12):
            x = normal(rng, (2 + (number + step) % 2, 9))
            np.testing.assert_allclose(session.run(None, {"x": x})[0], np.maximum(wide(x) @ weight, 0), atol=1e-5)

    together(work)


def test_no_two_threads_draw_the_same_numbers(device):
    def work(number, _):
        def draw():
            return pt.random.integers(0, 1 << 62, ())

        draw = pt.jit(draw) if number % 2 else draw
        return [int(draw()) for _ in range(50)]

    assert len({number for numbers in together(work) for number in numbers}) == 50 * THREADS


@pytest.mark.parametrize("wrap", [lambda f: f, pt.checkpoint], ids=["plain", "in a body"])
def test_no_two_threads_draw_the_same_numbers_under_grad(device, wrap):
    def draw():
        return pt.random.uniform((4,), dtype=pt.float64)

    def loss(x):
        first = wrap(draw)()
        all_have_drawn.wait(60)
        return pt.sum(x * pt.concat([first, draw()]))

    def work(number, _):
        if number:
            return [*pt.grad(loss)(pt.ones(8, dtype=pt.float64)).numpy(), *draw().numpy()]
        first = draw()
        all_have_drawn.wait(60)
        return pt.concat([first, pt.jit(draw)(), draw()]).numpy()

    all_have_drawn = threading.Barrier(THREADS)
    assert len({number for numbers in together(work) for number in numbers}) == 12 * THREADS


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu), "opencl"], indirect=True)
def test_another_threads_wait_does_not_hide_a_failure(device):
    x = pt.asarray([10.0, 20, 30])
    x.device.synchronize()
    with ThreadPoolExecutor(1) as other:
        spoiled = other.submit(pt.take, x, pt.asarray([3])).result()
        with pytest.raises(IndexingError):
            x.numpy()
        with pytest.raises(IndexingError):
            other.submit(spoiled.numpy).result()
        assert other.submit(x.numpy).result().tolist() == x.numpy().tolist() == [10, 20, 30]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_finds_a_function_free_that_another_thread_was_in():
    function, is_inside, may_leave = pt.jit(lambda x: x), threading.Event(), threading.Event()

    def stay_inside():
        with function._lock:
            is_inside.set()
            may_leave.wait()

    threading.Thread(target=stay_inside).start()
    is_inside.wait()
    if not (child := os.fork()):
        os._exit(0 if function._lock.acquire(blocking=False) else 1)
    may_leave.set()
    assert os.waitpid(child, 0)[1] == 0


OUTLIVES = """
import threading
import pentad as pt

def work():
    threading.main_thread().join()
    names = "abs ceil floor negative sign square sqrt trunc".split()
    results = pt.jit(lambda x: [getattr(pt, name)(x) for name in names])(pt.asarray([2.25]))
    print(*(float(x[0]) for x in results))

threading.Thread(target=work).start()
"""


def test_a_thread_compiles_after_the_main_one_has_ended():
    assert output_of(OUTLIVES, PENTAD_DEVICE="cpu") == "2.25 3.0 2.0 -2.25 1.0 5.0625 1.5 2.0\n"
