"""The models that Pentad has, by the `model_type` and the `architectures` of config.json."""

from typing import Any

from pentad.errors import ModelError
from pentad.ir.types import DType, as_dtype, float32
from pentad.models import bert, gpt2, llama, resnet
from pentad.models.model import Model, Origin
from pentad.nn import defaults
from pentad.runtime.device import Device
from pentad.tensor.creation import zeros
from pentad.tensor.functions import broadcast_to
from pentad.tensor.handle import rebind

# The first of each family is its default, and the first that classifies is the default for a number of labels.
_FAMILIES: dict[str, dict[str, type[Model]]] = {
    "gpt2": {"GPT2LMHeadModel": gpt2.GPT2},
    "llama": {"LlamaForCausalLM": llama.LlamaForCausalLM, "LlamaModel": llama.LlamaModel},
    "bert": {
        "BertModel": bert.BertModel,
        "BertForMaskedLM": bert.BertForMaskedLM,
        "BertForSequenceClassification": bert.BertForSequenceClassification,
        "BertForTokenClassification": bert.BertForTokenClassification,
    },
    "resnet": {"ResNetModel": resnet.ResNetModel, "ResNetForImageClassification": resnet.ResNetForImageClassification},
}
_OTHER_NAMES = {"GPT2Model": "GPT2LMHeadModel", "LLaMAForCausalLM": "LlamaForCausalLM"}


def pick(model_type: Any, asked: Any, named: Any, with_labels: bool) -> tuple[str, type[Model]]:
    """The architecture that was `asked` for, or else the one that config.json has `named`, or else the default."""
    if not isinstance(model_type, str) or model_type not in _FAMILIES:
        raise ModelError(f"Pentad has no model of type {model_type!r}. It has {', '.join(_FAMILIES)}.")
    family = _FAMILIES[model_type]
    classifiers = [name for name, kind in family.items() if kind._CLASSIFIES]
    if asked is None and with_labels and classifiers and named not in classifiers:
        asked = classifiers[0]
    name = next(x for x in (asked, named, *family) if x is not None)
    name = _OTHER_NAMES.get(name, name) if isinstance(name, str) else repr(name)
    if name not in family:
        raise ModelError(f"Pentad does not implement the architecture {name}. It has {', '.join(family)}.")
    if with_labels and name not in classifiers:
        raise ModelError(f"{name} has no classifier, so it takes no num_labels.")
    return name, family[name]


def float_dtype(dtype: DType | None) -> DType:
    chosen = float32 if dtype is None else as_dtype(dtype)
    if not chosen.is_float:
        raise ModelError(f"A model's dtype is float16, bfloat16, float32 or float64, not {chosen}.")
    return chosen


def blank(kind: type[Model], origin: Origin, device: Device, dtype: DType, source: str = "In config.json") -> Model:
    """A model whose matrices are zeros that take no memory, until they are loaded or drawn."""
    config = kind._SETTINGS.of(origin.settings, source)
    with defaults.skipped():
        model = kind(config, device)
    for parameter in model.parameters():
        if parameter.ndim > 1:  # Converting them would give them memory.
            rebind(parameter, broadcast_to(zeros((), dtype=dtype, device=device), parameter.shape))
    model._origin = origin
    return model.to(dtype)
