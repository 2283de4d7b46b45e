import pytest

from munchausen.sweeps import variants


@pytest.fixture
def no_rehearsal(monkeypatch):
    """Spares a test the rehearsal's process. It holds what would have been rehearsed."""
    asked = []

    def outcomes(requests):
        asked.extend(requests)
        return ({"footprint": {}} for _ in requests)

    monkeypatch.setattr(variants, "worker_outcomes", outcomes)
    return asked
