"""Tensor Cores, the third way: one call of the library, as with cuBLAS.

A product of float16 or bfloat16 tensors runs on Tensor Cores, with sums in float32. The library picks the kernel and
its sizes for the GPU and the shape, and takes transposed factors as they lie. Under `jit`, the elementwise ops that
follow become its epilogue.
"""

import argparse

import numpy as np

import pentad as pt


@pt.jit
def layer(x, weight, bias):
    return pt.maximum(pt.matmul(x, weight.T) + bias, 0)


def main(device: str) -> None:
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape).astype(np.float16) for shape in ((150, 200), (136, 200), 136)]
    tensors = [pt.asarray(operand, device=device) for operand in operands]
    x, weight, bias = (operand.astype(np.float64) for operand in operands)

    np.testing.assert_allclose(layer(*tensors).numpy(), np.maximum(x @ weight.T + bias, 0), rtol=1e-3, atol=4e-3)

    for target, instruction in (("sm_90a", "wgmma.mma_async"), ("sm_80", "mma.sync")):  # This needs no GPU.
        (kernel,) = pt.explain(layer, *tensors, target=target, layers="ptx").kernels
        line = next(line for line in kernel.layers["ptx"].splitlines() if instruction in line)
        print(f"On {target}, {kernel.name} is one kernel, around {line.split()[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
