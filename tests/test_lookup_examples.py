"""The examples that look up a private table at ids computed in secret."""

import pytest
from test_examples import run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["embedding_bag.py", "gpt2_generation.py"])
def test_the_private_result_is_the_plain_one(name, capsys):
    assert run(name)["error"] == 0
    assert "fable-shared" in capsys.readouterr().out


@pytest.mark.slow
def test_the_market_share_is_within_a_fifth_of_a_per_cent(capsys):
    assert run("market_share.py")["error"] < 0.2
    assert "fable-shared" in capsys.readouterr().out
