import obliq
import pytest
from obliq.cli.convert import convert
from support.decoders import TOKENS, save_decoder


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="package")
def bundle(folder, tmp_path_factory):
    """With hidden rounding, and two capacities of the cache."""
    path = tmp_path_factory.mktemp("generator")
    convert(str(folder), path, task="text-generation", tokens=str(TOKENS))
    return path


@pytest.fixture(scope="package")
def program(bundle):
    return obliq.load(bundle)
