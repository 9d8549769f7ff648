"""The convolutions of ResNet-50, channels last, as one sum."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pentad as pt
from pentad.bench.ops import Case, for_torch, on_host, random
from pentad.bench.timing import torch_for
from pentad.nn import functional
from pentad.runtime.device import Device

_CHECKED = (14, 256, 256, 3, 1)


def resnet50() -> list[tuple[int, int, int, int, int]]:
    """Each layer's input side, inputs, outputs, taps a side and stride."""
    layers, side, channels = [(224, 3, 64, 7, 2)], 56, 64
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers.append((side, channels, 4 * width, 1, stride))
        for step in [stride] + [1] * (blocks - 1):
            layers += [
                (side, channels, width, 1, 1),
                (side, width, width, 3, step),
                (side // step, width, 4 * width, 1, 1),
            ]
            side, channels = side // step, 4 * width
    return layers


def _channels_last(device: Device, shape: tuple[int, ...], dtype: Any) -> pt.Tensor:
    return pt.permute_dims(random(device, shape, dtype), (0, 3, 1, 2))


def convolution(device: Device) -> Iterator[Case]:
    batch, dtype, torch = *((1, pt.float32) if device == "cpu" else (64, pt.float16)), torch_for(device)
    made, work = dict[Any, Any](), 0.0
    for layer in (layers := resnet50()):
        side, inputs, outputs, taps, stride = layer
        work += 2e-9 * batch * (side // stride) ** 2 * inputs * outputs * taps**2
        if layer not in made:
            shapes = (batch, side, side, inputs), (outputs, taps, taps, inputs)
            made[layer] = (*(_channels_last(device, shape, dtype) for shape in shapes), None, stride, taps // 2)

    def run(convolve: Any, arguments: Any) -> Any:
        for layer in layers:
            result = convolve(*arguments[layer])
            if layer == _CHECKED:
                checked = result
        return checked

    libraries = {"Pentad": lambda: run(functional.conv2d, made)}
    if torch:
        torch.backends.cudnn.benchmark = True
        theirs = {layer: (for_torch(x), for_torch(weight), *rest) for layer, (x, weight, *rest) in made.items()}
        libraries["PyTorch" if device == "cpu" else "cuDNN"] = lambda: run(torch.conv2d, theirs)
    x, weight = made[_CHECKED][:2]
    windows = sliding_window_view(np.pad(on_host(x[0]), ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    exact = np.einsum("chwij,ocij->ohw", windows, on_host(weight), optimize=True)
    yield Case(f"ResNet-50, batch {batch}", dtype, work, "GFLOP/s", libraries, exact, lambda out: out[0])
