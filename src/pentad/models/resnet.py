"""ResNet (He et al., 2015), with the parameter names of `transformers`."""

import dataclasses
from collections.abc import Collection
from typing import Annotated

from pentad import nn
from pentad.errors import ModelError, ShapeError
from pentad.models import settings
from pentad.models.model import Features, Model
from pentad.nn import functional
from pentad.runtime.device import Device
from pentad.tensor.arguments import tensors
from pentad.tensor.creation import astype
from pentad.tensor.handle import Tensor

_NARROWING = 4  # Of the channels inside a bottleneck.


@dataclasses.dataclass(frozen=True)
class Config(settings.WithLabels):
    num_channels: settings.Count = 3
    embedding_size: settings.Count = 64
    hidden_sizes: settings.Counts = (256, 512, 1024, 2048)
    depths: settings.Counts = (3, 4, 6, 3)
    layer_type: Annotated[str, settings.one_of("basic", "bottleneck")] = "bottleneck"
    hidden_act: settings.Activation = "relu"
    downsample_in_first_stage: settings.Flag = False
    downsample_in_bottleneck: settings.Flag = False

    def __post_init__(self) -> None:
        if len(self.hidden_sizes) != len(self.depths):
            raise ModelError(f"hidden_sizes has {len(self.hidden_sizes)} stages, but depths has {len(self.depths)}.")
        if self.layer_type == "bottleneck" and min(self.hidden_sizes) < _NARROWING:
            raise ModelError(f"hidden_sizes must be at least {_NARROWING} for bottlenecks, not {self.hidden_sizes}.")


class _Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, device: Device) -> None:
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False, device=device)
        self.normalization = nn.BatchNorm2d(outputs, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return self.normalization(self.convolution(x))


class _Block(nn.Module):
    def __init__(self, config: Config, inputs: int, outputs: int, stride: int, device: Device) -> None:
        self.activation = settings.ACTIVATIONS[config.hidden_act]
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if keeps_shape else _Convolution(inputs, outputs, 1, stride, device)
        if config.layer_type == "basic":
            shapes = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        else:
            inner = outputs // _NARROWING
            first, second = (stride, 1) if config.downsample_in_bottleneck else (1, stride)
            shapes = [(inputs, inner, 1, first), (inner, inner, 3, second), (inner, outputs, 1, 1)]
        self.layer = nn.ModuleList(_Convolution(*shape, device) for shape in shapes)

    def forward(self, x: Tensor) -> Tensor:
        (*inner, last), branch = self.layer, x
        for convolution in inner:  # In `transformers` too, hidden_act applies only after the sum.
            branch = functional.relu(convolution(branch))
        return self.activation(last(branch) + self.shortcut(x))


class _Stage(nn.Module):
    def __init__(self, config: Config, index: int, device: Device) -> None:
        inputs, outputs = (config.embedding_size, *config.hidden_sizes)[index : index + 2]
        self.layers = nn.Sequential(
            _Block(config, inputs, outputs, 2 if index or config.downsample_in_first_stage else 1, device),
            *(_Block(config, outputs, outputs, 1, device) for _ in range(config.depths[index] - 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class _Stem(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.activation = settings.ACTIVATIONS[config.hidden_act]
        self.embedder = _Convolution(config.num_channels, config.embedding_size, 7, 2, device)

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(self.activation(self.embedder(x)), 3, 2, 1)


class _ResNet(Model):
    _SETTINGS = Config
    _BODY, _HEADS = "resnet.", ("classifier.",)

    def _draw_weights(self, names: Collection[str]) -> None:
        for name, parameter in self.named_parameters():
            if name in names and parameter.ndim == 4:
                nn.init.kaiming_normal_(parameter, mode="fan_out", nonlinearity="relu")
            elif name in names and name.startswith(self._HEADS):
                bound = self._config.hidden_sizes[-1] ** -0.5
                nn.init.uniform_(parameter, -bound, bound)


class ResNetModel(_ResNet):
    _HAS_HEAD = False

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.embedder = _Stem(config, device)
        stages = nn.Sequential(*(_Stage(config, index, device) for index in range(len(config.depths))))
        self.encoder = nn.Sequential({"stages": stages})

    def forward(self, pixel_values: Tensor) -> Features:
        """Images are (batch, channels, height, width), already scaled as they were in training."""
        x, weight = tensors("ResNet", pixel_values, self.embedder.embedder.convolution.weight)
        if x.ndim != 4 or x.shape[1] != weight.shape[1]:
            raise ShapeError(f"ResNet takes images of (batch, {weight.shape[1]}, height, width), not {x.shape}.")
        x = self.encoder(self.embedder(astype(x, weight.dtype, copy=False) if x.dtype.is_float else x))
        return Features(x, functional.adaptive_avg_pool2d(x, 1))


class ResNetForImageClassification(_ResNet):
    _CLASSIFIES = True

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.resnet = ResNetModel(config, device)
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(config.hidden_sizes[-1], config.labels, device=device))

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.classifier(self.resnet(pixel_values).pooler_output)
