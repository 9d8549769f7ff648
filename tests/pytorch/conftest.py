import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_start():
    """Dynamo stops compiling a function that it has compiled eight times, and would leave it to PyTorch."""
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def randn(device):
    return lambda *shape, dtype=None: torch.randn(shape, dtype=dtype).to(device)
