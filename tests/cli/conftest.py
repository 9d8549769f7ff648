import pytest
import torch

from pentad.bench import timing


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    """No test judges a benchmark's times. A benchmark also sets PyTorch's threads."""
    monkeypatch.setattr(timing, "_TURN_SECONDS", 0.001)
    monkeypatch.setattr(timing, "REST_SECONDS", 0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
