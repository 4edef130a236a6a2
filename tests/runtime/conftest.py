import obliq
import pytest
from support import tiny
from support.servers import serving


@pytest.fixture
def server(mlp_program):
    with serving(mlp_program) as running:
        yield running


@pytest.fixture(scope="session")
def clean_stats(mlp_program):
    """Of a session's first query."""
    with serving(mlp_program) as running, obliq.connect(running.address) as session:
        return session.run(tiny.rows()).stats


@pytest.fixture
def still_serves():
    def check(address, **options):
        x = tiny.rows(seed=99)
        with obliq.connect(address, **options) as session:
            assert tiny.is_right(session.run(x).outputs["y"], x)

    return check
