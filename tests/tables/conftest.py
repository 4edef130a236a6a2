import pytest
from support.tables import loans


@pytest.fixture(scope="session")
def known():
    return loans(300)


@pytest.fixture(scope="session")
def unseen():
    return loans(400, seed=1)[0]


@pytest.fixture
def short_ladder(monkeypatch):
    """Each further batch size compiles the same model once more."""
    monkeypatch.setattr("obliq.frontend.tables.compiling._LADDER", (64,))
