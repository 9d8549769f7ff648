import pytest

from pentad.bench import timing


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    """No test judges a benchmark's times."""
    monkeypatch.setattr(timing, "_TURN_SECONDS", 0.001)
    monkeypatch.setattr(timing, "_REST_SECONDS", 0)
