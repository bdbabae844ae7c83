"""The manual's examples run, and what it points to exists."""

import re
import runpy
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

import lazyonnx as lx

ROOT = Path(__file__).parent.parent
TINY = ROOT / "docs" / "examples" / "tiny.onnx"
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def pages(paths):
    return pytest.mark.parametrize("page", sorted(paths), ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def folder_with_a_model(tmp_path, monkeypatch):
    shutil.copy(TINY, tmp_path / "model.onnx")
    shutil.copytree(TINY.parent, tmp_path / "docs" / "examples")
    monkeypatch.chdir(tmp_path)


@pages(page for page in PAGES if blocks(page, "python"))
def test_the_python_of_a_page_runs(page, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for block in blocks(page, "python"):
        for peer in re.findall(
            r"^(?:import|from) (onnx\w*|torch|dask|pyarrow|sklearn)", block, re.MULTILINE
        ):
            pytest.importorskip(peer)
        exec(compile(block, page.name, "exec"), vars(module))


def test_the_commands_of_the_command_line_page_run_and_print_what_it_shows(cli):
    page = ROOT / "docs" / "command-line.md"
    for block in blocks(page, "console"):
        command, shown = block.split("\n", 1)
        assert cli(*shlex.split(command)[2:]) == (0, shown, "")
    for line in "".join(blocks(page, "sh")).splitlines():
        assert cli(*shlex.split(line, comments=True)[1:]).status == 0


@pages(PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_each_promise_has_its_test():
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    named = re.findall(r"`(test_\w+)`", PAGES[ROOT / "docs" / "promises.md"])
    assert named and [name for name in named if f"def {name}(" not in sources] == []


def test_the_example_model_is_what_its_script_writes():
    runpy.run_path(str(ROOT / "docs" / "make_tiny.py"))["write"]("again.onnx")
    assert lx.open("again.onnx") == lx.open(TINY)
