"""Runs the code of the README and the guide, and follows every link of the manual."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import tiny
from support.decoders import save_decoder
from support.image_models import picture, save_image_model
from support.servers import OBLIQ, cli

ROOT = Path(__file__).parents[1]
GUIDE = [ROOT / "README.md", *sorted(ROOT.glob("docs/guide/*.md"))]
MANUAL = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ADDRESS = re.compile(r"(models\.example\.org|0\.0\.0\.0|127\.0\.0\.1):7433")


class Reader:
    """Follows one page, with a port on loopback in place of the page's address."""

    def __init__(self, servers):
        self.servers, self.address, self.names = servers, None, {}

    def python(self, code):
        # test_score_ray.py runs this, where Ray can reach no other machine.
        if "import ray" in code:
            return
        exec(ADDRESS.sub(str(self.address), code), self.names)

    def sh(self, code):
        if "openssl" in code:
            subprocess.run(["bash", "-euc", code], check=True)
            return
        for line in code.splitlines():
            # CI itself installs, tests and runs the demo with these lines. Ray has its own test.
            if line.startswith("pip install") or " --ray " in line:
                continue
            serves = " serve " in line
            line = ADDRESS.sub("127.0.0.1:0" if serves else str(self.address), line)
            program, *arguments = shlex.split(line, comments=True)
            assert program == "obliq"
            if serves:
                self.serve(arguments)
            else:
                cli(*arguments)

    def serve(self, arguments):
        server = subprocess.Popen([*OBLIQ, *arguments], stdout=subprocess.PIPE, text=True)
        self.servers.enter_context(server)
        self.servers.callback(server.kill)
        self.address = server.stdout.readline().removeprefix("listening on ").strip()
        assert self.address.startswith("127.0.0.1:")


def blocks(page):
    return BLOCK.findall(page.read_text())


@pytest.fixture
def files_of_a_user(tmp_path, monkeypatch, text_bundle):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny.mlp_model(), "model.onnx")
    np.savez("samples.npz", x=tiny.rows(50))
    np.savez("x.npz", x=tiny.rows())
    Path("customers.txt").write_text("ada\ngrace\n")
    Path("accounts.csv").write_text("name,city\nada,London\ngrace,New York\n")
    Path("new.txt").write_text("alan\n")
    Path("gone.txt").write_text("ada\n")
    Path("mine.txt").write_text("grace\nalan\n")
    tiny.save_text_model(Path("my-text-model"))
    save_image_model(Path("my-image-model"), "vit")
    save_decoder(Path("my-language-model"), "gpt2", num_hidden_layers=1)
    picture().save("photo.jpg")
    shutil.copytree(text_bundle, "bundle")
    (certificates,) = [code for page in GUIDE for _, code in blocks(page) if "openssl" in code]
    Reader(None).sh(certificates)


@pytest.mark.parametrize("page", GUIDE, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, files_of_a_user):
    assert blocks(page)
    with ExitStack() as servers:
        reader = Reader(servers)
        for language, code in blocks(page):
            getattr(reader, language)(code)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    folders = "benchmarks|compiler|converters|core|examples|frontend|ir|kernels|plan|runtime|tests"
    paths = re.findall(rf"`((?:{folders})/[\w./]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")}
    assert {page for page in pages if f"({page})" not in index} == {"README.md"}


def test_the_python_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/python_reference.py"], text=True)
    assert (ROOT / "docs/reference/python.md").read_text() == made, "its third line says how"
