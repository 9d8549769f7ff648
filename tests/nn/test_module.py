"""`Module` and its containers: names, order, ties, loading, copying, converting and modes."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, IndexingError, ShapeError


def build(nn, ones):
    """A model with every kind of member, from our `nn` or PyTorch's."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(2, 3)
            self.register_buffer("count", ones(1))
            self.register_buffer("absent", None)
            self.register_buffer("unsaved", ones(2), persistent=False)
            self.scale = nn.Parameter(ones(3))
            self.plain = ones(4)
            self.blocks = nn.ModuleList([nn.BatchNorm2d(3), nn.Linear(2, 3, bias=False)])
            self.blocks[1].weight = self.first.weight
            self.again = self.first

    return Model()


@pytest.fixture
def model(device):
    return build(nn, pt.ones)


def on_host(module):
    return {name: x.numpy() for name, x in module.state_dict().items()}


def test_members_have_pytorchs_names_and_order(model):
    theirs = build(torch.nn, torch.ones)
    assert list(model.state_dict()) == list(theirs.state_dict())
    assert list(dict(model.named_parameters())) == list(dict(theirs.named_parameters()))
    assert [p.shape for p in model.parameters()] == [p.shape for p in theirs.parameters()]
    assert [type(m).__name__ for m in model.modules()] == [type(m).__name__ for m in theirs.modules()]
    for method in ("named_modules", "named_children", "named_buffers"):
        assert list(dict(getattr(model, method)())) == list(dict(getattr(theirs, method)()))
    visits = [], []
    for module, visited in zip((model, theirs), visits, strict=True):
        assert module.apply(lambda m: visited.append(type(m).__name__)) is module
    assert visits[0] == visits[1]


def test_plain_containers_count_and_a_layer_may_refer_to_its_owner():
    model = nn.Module()
    model.parts = {"a": [nn.Linear(1, 1, bias=False), (nn.Parameter(1.0), 5)]}
    model.parts["a"][0].owner = model
    assert list(model.state_dict()) == ["parts.a.1.0", "parts.a.0.weight"]
    assert [module.training for module in model.eval().modules()] == [False, False]


def test_a_state_dict_is_a_snapshot_that_restores_the_model(model):
    state, before, weight = model.state_dict(), on_host(model), model.first.weight
    for _ in range(2):
        for parameter in model.parameters():
            parameter += 1
        model.load_state_dict(state)
        np.testing.assert_equal(on_host(model), before)
    assert model.first.weight is weight is model.blocks[1].weight


def test_state_goes_to_pytorch_and_back_and_keeps_the_modules_dtypes(model):
    theirs = build(torch.nn, torch.ones).double()
    theirs.load_state_dict({name: torch.from_dlpack(x) for name, x in model.state_dict().items()})
    other = build(nn, pt.zeros)
    other.load_state_dict(theirs.state_dict())
    for name, x in on_host(model).items():
        assert_array_equal(on_host(other)[name], x, strict=True)


def test_loading_copies_even_borrowed_memory(device):
    layer, owner = nn.Linear(2, 1, bias=False), torch.ones((1, 2), device=device)
    layer.load_state_dict({"weight": pt.from_dlpack(owner)})
    owner.zero_()
    assert_array_equal(layer.weight, [[1, 1]])


def test_a_tied_parameter_loads_under_any_one_of_its_names(model):
    state = on_host(model)
    del state["first.weight"], state["again.weight"]
    model.load_state_dict(state | {"blocks.1.weight": np.full((3, 2), 7)})
    assert_array_equal(model.first.weight, np.full((3, 2), 7))


@pytest.mark.parametrize(
    "spoil, error, message",
    [
        (lambda state: {k: v for k, v in state.items() if k != "count"}, ArgumentError, "Missing: count"),
        (lambda state: state | {"extra": 1, 2: 3}, ArgumentError, "Unknown: extra, 2"),
        (lambda state: state | {"again.bias": np.ones(1)}, ShapeError, r"again.bias.*\(3,\).*\(1,\)"),
        (lambda state: state | {"again.bias": None}, DTypeError, "again.bias"),
        (lambda state: "weights.safetensors", ArgumentError, "dictionary"),
    ],
)
def test_a_state_that_does_not_fit_is_named_and_changes_nothing(model, spoil, error, message):
    before = on_host(model)
    with pytest.raises(error, match=message):
        model.load_state_dict(spoil({name: x + 1 for name, x in before.items()}))
    np.testing.assert_equal(on_host(model), before)


def test_a_deep_copy_is_independent_and_keeps_ties_freezing_and_mode(model):
    model.eval().scale.requires_grad = False
    twin, before = copy.deepcopy(model), on_host(model)
    assert twin.first.weight is twin.blocks[1].weight and not twin.training and not twin.scale.requires_grad
    twin.first.weight += 1
    twin.count += 1
    twin.requires_grad_()
    np.testing.assert_equal(on_host(model), before)
    assert not model.scale.requires_grad


def test_to_converts_floats_in_their_own_handles(model, device):
    weight, before = model.first.weight, on_host(model)
    assert model.to("cpu").to(pt.float16).to(device) is model and model.blocks[1].weight is weight
    for name, x in model.state_dict().items():
        assert x.device == device
        assert_array_equal(x.numpy(), before[name].astype(np.int64 if "batches" in name else np.float16), strict=True)
    with pytest.raises(DTypeError, match="int8"):
        model.to(pt.int8)


def test_a_layers_own_train_method_is_called():
    class Frozen(nn.BatchNorm2d):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Sequential(Frozen(1), nn.Dropout())).eval().train()
    assert [module.training for module in model.modules()] == [True, True, False, True]


def test_a_parameter_is_not_replaced_by_something_that_would_not_train():
    layer = nn.Linear(2, 2)
    for value in (pt.ones((2, 2)), np.ones((2, 2)), 0.0):
        with pytest.raises(ArgumentError, match="is a parameter"):
            layer.weight = value
    with pytest.raises(ArgumentError, match="is a parameter"):
        layer.register_buffer("weight", pt.ones(1))
    layer.bias = None
    assert list(dict(layer.named_parameters())) == ["weight"]


def test_only_floats_train():
    with pytest.raises(DTypeError, match="int64"):
        nn.Parameter([1, 2])
    model = nn.Module()
    model.codes = nn.Parameter([1, 2], requires_grad=False)
    assert not model.requires_grad_().codes.requires_grad


@pytest.mark.parametrize("make", [nn.ModuleList, lambda layers: nn.Sequential(*layers)])
def test_containers_behave_as_lists(make):
    layers = [nn.ReLU() for _ in range(12)]
    container = make(layers[:11]).append(layers[11])
    container[-2] = layers[-2] = nn.GELU()
    assert (len(container), list(container), container[-1], container[np.int64(3)]) == (12, layers, *layers[11::-8])
    assert type(container[1::2]) is type(container) and list(container[1::2]) == layers[1::2]
    assert isinstance(container, nn.ModuleList) != isinstance(container, nn.Sequential)
    for index in (12, -13, "0"):
        with pytest.raises(IndexingError, match="12 modules"):
            container[index]
    with pytest.raises(ArgumentError, match="holds modules"):
        container.append(pt.tanh)


def test_a_sequential_runs_layers_that_are_set_by_name(device, rng):
    ours, theirs = (library.Sequential(library.Linear(2, 3), library.ReLU()) for library in (nn, torch.nn))
    for model, library in ((ours, nn), (theirs, torch.nn)):
        model.head = library.Linear(3, 4)
        model.append(library.Linear(4, 5))
        delattr(model, "1")
    ours.load_state_dict(theirs.state_dict())
    x = rng.standard_normal((7, 2), np.float32)
    np.testing.assert_allclose(ours(x), theirs(torch.tensor(x)).detach(), atol=1e-6)
    assert ours[1] is ours.head and len(ours.append(nn.ReLU())) == 4


def test_loading_a_part_of_the_state_returns_the_names_that_did_not_match(device):
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": [3], "other": 1}, strict=False) == (["weight"], ["other"])
    assert float(layer.bias) == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pytorchs_safetensors_files_load_as_they_are(device, tmp_path, dtype):
    def named(nn):
        layers = OrderedDict(norm=nn.BatchNorm1d(3), lstm=nn.LSTM(3, 4, bidirectional=True))
        return nn.ModuleDict({"body": nn.Sequential(layers), "attention": nn.MultiheadAttention(4, 2)})

    ours, theirs = named(nn), named(torch.nn).to(dtype)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    ours.load_state_dict(safetensors.numpy.load_file(tmp_path / "model.safetensors"))
    np.testing.assert_equal(on_host(ours), {name: x.double().numpy() for name, x in theirs.state_dict().items()})


def test_a_module_dict_behaves_as_a_dictionary():
    first, second = nn.ReLU(), nn.Tanh()
    modules = nn.ModuleDict([("a", first)])
    modules["b"] = second
    assert (len(modules), dict(modules), "b" in modules, "c" in modules) == (2, {"a": first, "b": second}, True, False)
    for name in ("train", "training", "a.b", 3):
        with pytest.raises(ArgumentError, match="cannot name a module"):
            modules[name] = first


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_an_edited_container_has_pytorchs_names(kind):
    def edited(nn):
        layers = [nn.Linear(2, 3, bias=False) for _ in range(6)]
        model = nn.Sequential(*layers[:4]) if kind == "Sequential" else nn.ModuleList(layers[:4])
        tail = model[2:]
        del model[1]
        model.insert(1, layers[4])
        model += type(model)().append(layers[5])
        by_name = nn.ModuleDict({"first": model.pop(0), "second": layers[1]})
        del by_name["second"]
        by_name.update({"third": layers[2]})
        return [[(name, layers.index(x)) for name, x in each.named_children()] for each in (tail, model, by_name)]

    assert edited(nn) == edited(torch.nn)


def test_a_tied_parameter_keeps_the_entry_that_pytorchs_does():
    state = {"1.weight": torch.ones(3, 2), "0.weight": torch.zeros(3, 2)}
    ours, theirs = (x.Sequential(x.Linear(2, 3, bias=False), x.Linear(2, 3, bias=False)) for x in (nn, torch.nn))
    for model in (ours, theirs):
        model[1].weight = model[0].weight
        model.load_state_dict(state)
    assert_array_equal(ours[0].weight, theirs[0].weight.detach())


def test_a_buffer_cannot_drop_out_of_the_state():
    with pytest.raises(ArgumentError, match="`running_mean` is a buffer"):
        nn.BatchNorm1d(3).running_mean = np.ones(3, np.float32)


def test_pytorchs_bfloat16_parameters_load_without_a_count_of_batches():
    ours, theirs = nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3, dtype=torch.bfloat16)
    torch.nn.init.normal_(theirs.weight)
    state = dict(theirs.state_dict(keep_vars=True))
    del state["num_batches_tracked"]
    assert ours.load_state_dict(state) == theirs.load_state_dict(state)
    expected = theirs.weight.detach().float()
    torch.nn.init.zeros_(theirs.weight)
    assert_array_equal(ours.weight, expected)
