"""The examples that look up a private table at ids computed in secret. Their results are exact."""

import pytest
from test_examples import run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["embedding_bag.py", "gpt2_generation.py"])
def test_the_private_result_is_the_plain_one(name, capsys):
    assert run(name)["error"] == 0
    assert "fable-shared" in capsys.readouterr().out
