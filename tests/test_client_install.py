"""A client works with no more packages than the install page names."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import obliq
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import tiny
from support.servers import serving

PAGE = (Path(__file__).parents[1] / "docs/guide/install.md").read_text()
LIBRARY = re.search(r"pip install (.*)\npip install --no-deps", PAGE)[1].split()


def also_for(purpose):
    return re.search(rf"\| {purpose} \| `(.*)` \|", PAGE)[1].split()


def with_dependencies(names):
    found = set()
    for name in names:
        needs = map(Requirement, metadata.requires(name) or [])
        always = [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
        found |= {canonicalize_name(name), *with_dependencies(always)}
    return found


def run_with_only(packages, code, *arguments):
    """Runs the code where every other installed package fails to import."""
    allowed = with_dependencies(packages) | {"obliq"}
    hidden = [
        module
        for module, owners in metadata.packages_distributions().items()
        if allowed.isdisjoint(map(canonicalize_name, owners))
        and module not in sys.stdlib_module_names
    ]
    assert "onnx" in hidden
    hide = f"import sys; sys.modules.update(dict.fromkeys({hidden}))\n"
    done = subprocess.run(
        [sys.executable, "-c", hide + code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_library_and_the_command(mlp_program, tmp_path):
    x, given, answer = tiny.rows(), tmp_path / "x.npz", tmp_path / "y.npz"
    np.savez(given, x=x)
    library = """import numpy, obliq
with obliq.connect(sys.argv[1]) as session:
    numpy.savez(sys.argv[3], **session.run(**numpy.load(sys.argv[2])).outputs)"""
    with serving(mlp_program) as server:
        run_with_only(LIBRARY, library, server.address, given, answer)
        assert tiny.is_right(np.load(answer)["y"], x)
        answer.unlink()
        run_with_only(
            LIBRARY + also_for("the command `obliq query`"),
            "from obliq.cli.main import main; main()",
            *("query", server.address, "--input", given, "--output", answer),
        )
        assert tiny.is_right(np.load(answer)["y"], x)


def test_a_text_model(text_bundle):
    code = """import obliq
with obliq.connect(sys.argv[1]) as session:
    print(session.predict("a charming journey")[0]["label"])"""
    program = obliq.load(text_bundle)
    with serving(program) as server:
        label = run_with_only(LIBRARY + also_for("a text model"), code, server.address)
    assert label.strip() == program.predict("a charming journey", simulate=True)[0]["label"]
