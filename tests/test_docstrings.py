"""What `help` shows of the public names: all is documented, and the examples run."""

import doctest
import inspect
import pydoc
import re
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import byt5, edit, ops
from lazyonnx.ir.internals import fields_of
from lazyonnx.ir.proto.message import Field, Message

TINY = Path(__file__).parent.parent / "docs" / "examples" / "tiny.onnx"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (lx, edit, ops, byt5)
    for name in module.__all__
}
CLASSES = {name: each for name, each in PUBLIC.items() if inspect.isclass(each)}
MESSAGES = [kind for kind in dict.fromkeys(CLASSES.values()) if issubclass(kind, Message)]
# Each operator answers the same two hooks, which the manual describes once.
EXEMPT = "_|input_types|output_types"


def public_functions():
    """Each function and method once, under one of its names."""
    found = {each: name for name, each in PUBLIC.items() if inspect.isfunction(each)}
    for name, kind in CLASSES.items():
        for key, member in inspect.getmembers(kind):
            member = getattr(member, "__func__", member)
            ours = inspect.isfunction(member) and member.__module__.startswith("lazyonnx")
            if ours and not re.match(EXEMPT, key):
                found.setdefault(member, f"{name}.{key}")
    return {name: each for each, name in found.items()}


FUNCTIONS = public_functions()
EXAMPLES = {name: each.__doc__ for name, each in (CLASSES | FUNCTIONS).items()}


def test_each_class_and_property_has_a_docstring():
    lacking = [name for name, kind in CLASSES.items() if not kind.__doc__]
    for name, kind in CLASSES.items():
        properties = inspect.getmembers(kind, lambda member: isinstance(member, property))
        lacking += [f"{name}.{key}" for key, p in properties if key[0] != "_" and not p.__doc__]
    assert lacking == []


def test_each_function_has_an_example():
    # A visitor's methods are for the user to write.
    lacking = [name for name in FUNCTIONS if ">>>" not in (EXAMPLES[name] or "")]
    assert [name for name in lacking if ".Visitor." not in name] == []


def test_each_function_names_its_arguments():
    lacking = []
    for name, function in FUNCTIONS.items():
        prose = (function.__doc__ or "").partition(">>>")[0]
        arguments = inspect.signature(function).parameters.keys() - {"self", "cls", "model"}
        lacking += [f"{name}: {each}" for each in arguments if not re.search(rf"`{each}\b", prose)]
    assert lacking == []


@pytest.mark.parametrize("name", [name for name, text in EXAMPLES.items() if ">>>" in (text or "")])
def test_the_example_runs(name, tmp_path, monkeypatch):
    shutil.copy(TINY, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    vars(module).update(lx=lx, np=np, edit=edit, ops=ops, byt5=byt5)
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], vars(module), name, None, None)
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed, report


@pytest.mark.parametrize("kind", MESSAGES, ids=lambda kind: kind.__name__)
def test_each_field_has_its_own_doc_and_a_place_in_the_constructor(kind):
    shown = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert "<lazyonnx." not in shown and "_source" not in shown
    for name in (name for name in fields_of(kind) if name[0] != "_"):
        member = getattr(kind, name)
        text = vars(member)["__doc__"] if isinstance(member, Field) else inspect.getdoc(member)
        assert f" |  {name}\n |      {text}\n" in shown
        assert kind is lx.Type or name in inspect.signature(kind).parameters
