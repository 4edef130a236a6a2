import gc
import os
import signal
from collections import Counter

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests import onnxruntime before obliq does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# torch and transformers make millions of objects, which the default would walk again and again.
gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            if seen[item.function] % sampled.args[0]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


@pytest.fixture(scope="session")
def mlp_bundle(tmp_path_factory):
    """The folder of `support.tiny`'s MLP, compiled for a batch of one."""
    from support import tiny

    folder = tmp_path_factory.mktemp("mlp")
    tiny.compile_mlp().save(folder)
    return folder


@pytest.fixture(scope="session")
def mlp_program(mlp_bundle):
    import obliq

    return obliq.load(mlp_bundle)


@pytest.fixture(scope="session")
def text_bundle(tmp_path_factory):
    """The folder of `support.tiny`'s text model, with buckets of 4 and 8 tokens."""
    from support import tiny
    from support.servers import cli

    source = tiny.save_text_model(tmp_path_factory.mktemp("text-source"))
    folder = tmp_path_factory.mktemp("text")
    cli("convert", source, "-o", folder, "--tokens", "4,8")
    return folder
