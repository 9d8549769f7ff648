"""The workloads, and the files from which every library loads the same random weights and inputs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import pentad as pt
from pentad.bench.timing import installed
from pentad.models.loading import create
from pentad.runtime.device import Device

_NO_DROPOUT = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0)
_TINY_GPT2 = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 99}
# For each model: its family, its settings, and those that make it tiny.
_MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "gpt2": ("gpt2", _NO_DROPOUT, _TINY_GPT2),
    "gpt2 with dropout": ("gpt2", {}, _TINY_GPT2),
    "resnet50": ("resnet", {"num_labels": 1000}, {"depths": [1], "hidden_sizes": [32], "embedding_size": 16}),
    "minilm": (
        "bert",
        {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
        {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 32, "vocab_size": 99},
    ),
}
PROMPT_TOKENS = 8


@dataclass(frozen=True)
class Case:
    name: str
    task: Literal["onnx", "infer", "decode", "train"]
    model: str
    dtype: str
    batch: int
    length: int  # Tokens, or an image's side.
    peers: tuple[str, ...]
    tiny: bool = False

    @property
    def shape(self) -> str:
        return f"{self.length} tokens" if self.task == "decode" else f"{self.batch}×{self.length}"


_RUNTIMES, _TORCH = ("ONNX Runtime", "OpenVINO"), ("torch.compile", "PyTorch eager")
_TORCH_ON_GPU = (*_TORCH, "torch.compile with CUDA graphs")
_ON_CPU = (
    Case("resnet", "onnx", "resnet50", "float32", 1, 224, _RUNTIMES),
    Case("minilm", "onnx", "minilm", "float32", 8, 128, _RUNTIMES),
    Case("resnet-int8", "onnx", "resnet50", "int8", 1, 224, (*_RUNTIMES, "ONNX Runtime unsaturated")),
    Case("decode", "decode", "gpt2", "float32", 1, 32, ("PyTorch eager",)),
    Case("train", "train", "gpt2", "float32", 4, 64, _TORCH),
)
_ON_GPU = (
    Case("train", "train", "gpt2", "bfloat16", 8, 1024, _TORCH_ON_GPU),
    Case("train-dropout", "train", "gpt2 with dropout", "bfloat16", 8, 1024, ("torch.compile",)),
    Case("train-float32", "train", "gpt2", "float32", 8, 1024, ("PyTorch eager",)),
    Case("resnet", "infer", "resnet50", "float16", 64, 224, _TORCH_ON_GPU),
    Case("resnet-1", "infer", "resnet50", "float16", 1, 224, ("PyTorch in a CUDA graph",)),
    Case("decode", "decode", "gpt2", "bfloat16", 1, 128, ("PyTorch eager",)),
)


def cases_for(device: Device, batch: int | None, length: int | None, tiny: bool) -> dict[str, Case]:
    return {
        case.name: replace(case, batch=batch or case.batch, length=length or case.length, tiny=tiny)
        for case in (_ON_CPU if device.shares_host_memory else _ON_GPU)
    }


def write_files(case: Case, folder: Path) -> None:
    """`input.npy`, and the model as `model.onnx` or as the folder `model`."""
    family, settings, tiny = _MODELS[case.model]
    pt.random.seed(0)
    model, rng = create(family, device="cpu", **settings | (tiny if case.tiny else {})).eval(), np.random.default_rng(0)
    if family == "resnet":
        x: Any = rng.standard_normal((case.batch, 3, case.length, case.length), np.float32)
        for name, parameter in model.named_parameters():
            if name.endswith("normalization.weight"):  # No trained statistics hold the activations within float16.
                parameter[...] = 0.6
    else:
        shape = (1, PROMPT_TOKENS) if case.task == "decode" else (case.batch, case.length + (case.task == "train"))
        x = rng.integers(model._config.vocab_size, size=shape)
    np.save(folder / "input.npy", x)
    if case.task != "onnx":
        return pt.models.save(model, folder / "model")
    function = model if family == "resnet" else lambda tokens: model(tokens).last_hidden_state
    pt.onnx.export(function, pt.asarray(x, device="cpu"), folder / "model.onnx", input_names=["x"])
    return _quantize(folder / "model.onnx", x) if case.dtype == "int8" else None


def _quantize(path: Path, x: Any) -> None:
    """By the peer's own tool, in the form that it runs the fastest."""
    tools, feeds = installed("onnxruntime.quantization"), iter([{"x": x}])
    samples = type("Samples", (tools.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    tools.quant_pre_process(path, path, skip_symbolic_shape=True)
    tools.quantize_static(path, path, samples, per_channel=True, activation_type=tools.QuantType.QUInt8)
