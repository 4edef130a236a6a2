import subprocess
import sys

import obliq


def test_a_client_and_the_command_line_import_neither_torch_nor_onnx():
    code = (
        "import sys, obliq, obliq.cli.main, obliq.models.cache as cache\n"
        "obliq.connect, obliq.load, cache.compiler_digest()\n"
        "print(*sorted({'torch', 'transformers', 'onnx', 'onnxruntime'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "\n"


def test_every_public_name_resolves():
    assert all(callable(getattr(obliq, name)) for name in obliq.__all__)
    assert not hasattr(obliq, "no_such_name")
