"""Each library's way to run a case. A function here loads the model, and gives what to call for one result."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pentad as pt
from pentad.bench.models.cases import Case
from pentad.bench.timing import installed, torch_for
from pentad.models.generation import generate
from pentad.runtime.device import Device

Run = Callable[[], Any]  # For decoding, it gives an iterator over the tokens.
# The modules that each peer needs.
NEEDS = {"ONNX Runtime": ["onnxruntime"], "ONNX Runtime unsaturated": ["onnxruntime"], "OpenVINO": ["openvino"]}
_MODES = {"torch.compile": "default", "torch.compile with CUDA graphs": "reduce-overhead"}
NEEDS |= {name: ["torch", "transformers"] for name in (*_MODES, "PyTorch eager", "PyTorch in a CUDA graph")}
_RATE = 1e-4


def prepare(library: str, case: Case, folder: Path, device: Device, x: Any) -> Run:
    if library == "Pentad":
        return _pentad(case, folder, device, x)
    if library.startswith("ONNX Runtime"):
        options = (runtime := installed("onnxruntime")).SessionOptions()
        options.intra_op_num_threads = device.units
        if library.endswith("unsaturated"):  # Without VNNI, its default is an int8 product whose sums can saturate.
            options.add_session_config_entry("session.x64quantprecision", "1")
        session = runtime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        return lambda: session.run(None, {"x": x})[0]
    if library == "OpenVINO":  # Left alone, it would run float32 as bfloat16 where the CPU has that.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": device.units}
        request = installed("openvino").Core().compile_model(folder / "model.onnx", "CPU", settings)
        return lambda: request(x)[0]
    return _torch(library, case, folder, device, x)


def _pentad(case: Case, folder: Path, device: Device, x: Any) -> Run:
    if case.task == "onnx":
        session = pt.onnx.load(folder / "model.onnx", device=device)
        return lambda: session.run(None, {"x": x})[0]
    dtype = getattr(pt, case.dtype)
    model: Any = pt.models.load(folder / "model", device=device, dtype=None if case.task == "train" else dtype)
    if case.task == "decode":
        return lambda: generate(model, x[0].tolist(), case.length + 1)
    if case.task == "infer":
        infer, images = pt.jit(model), pt.asarray(x, dtype=dtype, device=device)
        return lambda: infer(images)
    optimizer, tokens = pt.optim.AdamW(model.train(), _RATE), pt.asarray(x, device=device)

    def loss_of(model: Any) -> pt.Tensor:
        logits, following = model(tokens[:, :-1]), pt.reshape(tokens[:, 1:], (-1,))
        return pt.nn.functional.cross_entropy(pt.reshape(logits, (following.size, -1)), following)

    @pt.jit
    def step() -> pt.Tensor:
        with pt.autocast(dtype):
            loss, gradients = pt.value_and_grad(loss_of)(model)
        optimizer.update(gradients)
        return loss

    return step


def greedy_tokens(torch: Any, model: Any, prompt: Any) -> Iterator[int]:
    """A bare loop over a model of `transformers`, which is quicker than the library's own `generate`."""
    latest, cache = prompt, None
    while True:
        with torch.inference_mode():
            output = model(latest, past_key_values=cache, use_cache=True, logits_to_keep=1)
            latest, cache = output.logits.argmax(-1), output.past_key_values
        yield int(latest)


def _torch(library: str, case: Case, folder: Path, device: Device, x: Any) -> Run:
    torch, transformers = torch_for(device), installed("transformers")
    kind = transformers.AutoModelForImageClassification if case.task == "infer" else transformers.AutoModelForCausalLM
    dtype, x = getattr(torch, case.dtype), torch.from_numpy(x).to(device.name)
    model = kind.from_pretrained(folder / "model", dtype=torch.float32 if case.task == "train" else dtype)
    model = model.to(device.name)
    wrap = torch.compile(mode=_MODES[library]) if library in _MODES else lambda function: function
    if case.task == "decode":
        return lambda: itertools.islice(greedy_tokens(torch, model, x), case.length + 1)
    if case.task == "infer":
        torch.backends.cudnn.benchmark = True
        torch.set_grad_enabled(False)
        model, x = model.to(memory_format=torch.channels_last), x.to(dtype, memory_format=torch.channels_last)
        infer = wrap(lambda: model(x).logits)
        return _in_a_graph(torch, infer) if library == "PyTorch in a CUDA graph" else infer
    optimizer = torch.optim.AdamW(model.train().parameters(), _RATE, fused=True)

    def loss_of() -> Any:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=dtype is torch.bfloat16):
            logits = model(x[:, :-1], use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), x[:, 1:].flatten())

    forward = wrap(loss_of)

    def step() -> Any:
        (loss := forward()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _in_a_graph(torch: Any, function: Run) -> Run:
    function()  # cuDNN chooses its kernels.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function()
    return lambda: (graph.replay(), result)[1]
