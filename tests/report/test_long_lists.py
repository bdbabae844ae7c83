"""Long list attributes and string tensors are shown and compared without being held whole."""

import json

import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.ir.display.text import attribute_text
from tests.assemble import attribute, initializer, model, nested, node, number, single
from tests.memory import peak_mib

COUNT = 30_000
LISTS = {
    "floats": [*(at / 4 for at in range(COUNT - 1)), float("inf")],
    "ints": [*range(-5, COUNT - 5)],
    "short": [1, 2],
    "strings": [f"é{at}" for at in range(COUNT)],
}


def built(**changes):
    tree = lx.Node("Tree", ["x"], ["y"], attributes=LISTS | changes)
    return lx.Model(lx.Graph("g", [tree]), opsets={"": 21})


def opened(**changes):
    return lx.decode_model(lx.encode_model(built(**changes)))


@pytest.mark.parametrize("make", [built, opened])
def test_a_long_list_is_shown_by_its_first_values_and_its_count(make):
    attributes = make().graph.nodes[0].attributes
    assert attribute_text(attributes["ints"]) == "[-5, -4, -3, -2, -1, 0, 1, 2 and 29,992 more]"
    assert attribute_text(attributes["strings"]).endswith("'é6', 'é7' and 29,992 more]")
    assert (
        repr(attributes["floats"]) == "Attribute('floats', (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, ...))"
    )


def test_json_holds_every_value_of_a_long_list(cli, tmp_path):
    lx.save(built(), tmp_path / "m.onnx")
    line = cli("nodes", tmp_path / "m.onnx", "--json").out
    row = json.loads(line)
    assert row["attributes"] == LISTS | {"floats": [*LISTS["floats"][:-1], "inf"]}
    assert line == json.dumps(row) + "\n"


@pytest.mark.parametrize("make", [built, opened])
@pytest.mark.parametrize(("name", "other"), [("floats", 0.5), ("ints", 1), ("strings", "x")])
def test_long_lists_are_compared_to_their_last_value(make, name, other):
    assert opened() == make() and not list(edit.diff(opened(), make()))
    changed, shorter = make(**{name: [*LISTS[name][:-1], other]}), make(**{name: LISTS[name][:-1]})
    assert changed != opened() != shorter
    assert [each.differing for each in edit.diff(opened(), changed)] == [1]
    assert [each.differing for each in edit.diff(opened(), shorter)] == [None]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two models that differ in the last value of each list. As objects, each takes 400 MiB."""
    folder, count = tmp_path_factory.mktemp("large"), 2_500_000
    for last in (1, 2):
        lists = [
            attribute("ints", number(8, 1000) * count, number(8, last), number(20, 7)),
            attribute("floats", single(7, 0.5) * count, single(7, last), number(20, 6)),
            attribute(
                "modes", nested(9, "BRANCH_LEQ") * count, nested(9, str(last)), number(20, 8)
            ),
        ]
        texts = nested(6, "é" * 50) * 600_000, nested(6, str(last))
        strings = initializer("w", lx.DataType.STRING, [600_001], *texts)
        (folder / f"{last}.onnx").write_bytes(model(node("Tree", *lists), strings))
    return folder


@pytest.mark.parametrize("command", ["nodes", "nodes --json", "draw"])
def test_showing_long_lists_keeps_memory_flat(large, command):
    assert peak_mib("-m", "lazyonnx", *command.split(), large / "1.onnx") < 130


def test_comparing_long_lists_and_strings_keeps_memory_flat(large):
    assert peak_mib("-m", "lazyonnx", "diff", large / "1.onnx", large / "2.onnx", status=1) < 150
