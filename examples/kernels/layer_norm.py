"""A fused layer norm with its backward pass, inside `torch.autograd.Function` and inside `pt.custom_vjp`.

With n = (x - mean) / deviation along each row, the layer gives n × weight + bias. If g is the gradient of that result
and h = g × weight, then

    the gradient of x        (h - mean(h) - n × mean(h × n)) / deviation, which needs only its own row
    the gradient of weight   the sum of g × n over all rows, and that of bias the sum of g

A kernel takes PyTorch's tensors where they lie, and runs on PyTorch's current stream. So the same two kernels serve
both frameworks.
"""

import argparse

import numpy as np
import torch

import pentad as pt
from pentad import lang as pl

EPSILON, GROUPS = 1e-5, 8


def normalized(x, row, width):
    """The row's n, and 1 / deviation. The mean comes off before squaring, or a large one would swamp the variance."""
    v = pl.load(x, (row, 0), (width,)).to(pl.float32)
    centred = v - pl.sum(v) / width
    scale = pl.rsqrt(pl.sum(centred * centred) / width + EPSILON)
    return centred * scale, scale


@pl.kernel
def forward(x, weight, bias, out, WIDTH: pl.const):
    row = pl.program_id(0)
    n, _ = normalized(x, row, WIDTH)
    pl.store(out, (row, 0), n * pl.load(weight, 0, (WIDTH,)) + pl.load(bias, 0, (WIDTH,)))


@pl.kernel
def backward(x, weight, gradient, of_x, partial, WIDTH: pl.const):
    """Each program sums over its own rows, and the caller sums over the programs. Unlike atomics, that gives the same
    bits at each run. Computing n again costs less than storing it would.
    """
    group, weights = pl.program_id(0), pl.load(weight, 0, (WIDTH,))
    of_weight, of_bias = pl.zeros((WIDTH,)), pl.zeros((WIDTH,))
    for row in range(group, x.shape[0], pl.num_programs(0)):
        n, scale = normalized(x, row, WIDTH)
        g = pl.load(gradient, (row, 0), (WIDTH,)).to(pl.float32)
        h = g * weights
        pl.store(of_x, (row, 0), (h - pl.sum(h) / WIDTH - n * (pl.sum(h * n) / WIDTH)) * scale)
        of_weight, of_bias = of_weight + g * n, of_bias + g
    pl.store(partial, (0, group, 0), of_weight)
    pl.store(partial, (1, group, 0), of_bias)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias):
        out = torch.empty_like(x)
        forward[(x.shape[0],)](x, weight, bias, out, WIDTH=x.shape[1])
        context.save_for_backward(x, weight)
        return out

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        of_x, partial = torch.empty_like(x), torch.empty((2, GROUPS, x.shape[1]), device=x.device)
        backward[(GROUPS,)](x, weight, gradient, of_x, partial, WIDTH=x.shape[1])  # `gradient` has any strides.
        return of_x, *partial.sum(1)


@pt.custom_vjp
def layer_norm(x, weight, bias):
    out = pt.zeros_like(x)
    forward[(x.shape[0],)](x, weight, bias, out, WIDTH=x.shape[1])
    return out


def layer_norm_backward(saved, gradient):
    x, weight = saved
    of_x, partial = pt.zeros_like(x), pt.zeros((2, GROUPS, x.shape[1]), device=x.device)
    backward[(GROUPS,)](x, weight, gradient, of_x, partial, WIDTH=x.shape[1])
    return of_x, pt.sum(partial[0], axis=0), pt.sum(partial[1], axis=0)


layer_norm.defvjp(lambda x, weight, bias: (layer_norm(x, weight, bias), (x, weight)), layer_norm_backward)


def torch_gradients(function, arrays, **place):
    leaves = [torch.tensor(array, requires_grad=True, **place) for array in arrays]
    function(*leaves).sin().sum().backward()
    return [leaf.grad.cpu().numpy() for leaf in leaves]


def main(device: str) -> None:
    rng, width = np.random.default_rng(0), 300
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((21, width), width, width)]
    exact = torch_gradients(lambda x, *rest: torch.layer_norm(x, (width,), *rest, EPSILON), arrays, dtype=torch.float64)

    tensors = [pt.asarray(array, device=device) for array in arrays]
    ours = pt.grad(lambda operands: pt.sum(pt.sin(layer_norm(*operands))))(tensors)
    # A kernel runs where its arrays lie, and PyTorch has only two of Pentad's devices.
    place = "cuda" if tensors[0].device == "cuda" else "cpu"
    theirs = torch_gradients(LayerNorm.apply, arrays, device=place)

    for name, gradients in ((f"Pentad on {tensors[0].device}", ours), (f"PyTorch on {place}", theirs)):
        error = max(abs(np.asarray(found) - wanted).max() for found, wanted in zip(gradients, exact, strict=True))
        assert error < 2e-5
        print(f"Inside {name}, the gradients' largest error is {error:.0e}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
