import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import branching, constant, layers, model, value

HOSTILE = [
    'a"b\\',
    "x\ny\r",
    "]; n9 [",
    "<b>&amp;</b>",
    "\\N {|}",
    "\x1b[2J\udcff",
    "`*_a_` $$#35;",
    "é",
]


def boxes(text):
    """The lines of each box of a DOT drawing, by its first."""
    labels = re.findall(r'^ *n\d+ \[label="(.*?)", style', text, re.MULTILINE)
    return [label.split("\\n") for label in labels]


def arrows(text):
    titles = dict(re.findall(r'^ *(n\d+) \[label="(\w+)', text, re.MULTILINE))
    return [f"{titles[a]}>{titles[b]}" for a, b in re.findall(r"(n\d+) -> (n\d+)", text)]


def row(count):
    return model(
        [Node("Relu", [f"v{n}"], [f"v{n + 1}"], name=f"n{n}") for n in range(count)], [], []
    )


def spelled(name):
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


def test_weights_fold_into_nodes_and_shapes_label_edges():
    text = edit.draw(layers())
    assert boxes(text) == [
        ["x", "FLOAT [N, 4]"],
        ["MatMul", "first", "w1: FLOAT [4, 4]"],
        ["Relu", "relu"],
        ["MatMul", "second", "w2: FLOAT [4, 4]"],
        ["Softmax", "softmax", "axis = -1"],
        ["y", "FLOAT [N, 4]"],
    ]
    assert arrows(text) == ["x>MatMul", "MatMul>Relu", "Relu>MatMul", "MatMul>Softmax", "Softmax>y"]
    assert re.findall(r'(n\d -> n\d) \[label=" (.*)"', text) == [
        (edge, "FLOAT [N, 4]") for edge in ("n1 -> n2", "n2 -> n3", "n3 -> n4")
    ]


def test_edges_show_inferred_dims_and_not_declared_placeholders():
    nodes = [Node("Relu", ["x"], ["a"]), Node("Mystery", ["a"], ["b"]), Node("Neg", ["b"], ["y"])]
    text = edit.draw(model(nodes, value_info=[value("a", ["unk__1", "unk__2"]), value("b", [7])]))
    assert re.findall(r'label=" (.*)"', text) == ["FLOAT [N, 4]", "FLOAT [7]"]


def test_small_constants_and_computed_shapes_show_their_values():
    nodes = [
        constant("half", np.float16(0.5)),
        Node("Shape", ["x"], ["shape"]),
        Node(
            "Op",
            ["half", "axes", "long", "shape"],
            ["y"],
            attributes={"t": lx.Tensor.from_array(np.float32([0.1]))},
        ),
    ]
    weights = [lx.Tensor.from_array(np.arange(n), name) for name, n in [("axes", 2), ("long", 9)]]
    text = edit.draw(model(nodes, weights=weights))
    assert boxes(text)[2][1:] == [
        "half: FLOAT16 [] = 0.5",
        "axes: INT64 [2] = [0, 1]",
        "long: INT64 [9]",
        "t = FLOAT [1] = [0.1]",
    ]
    assert '" INT64 [2] = [N, 4]"' in text


def test_subgraphs_and_functions_are_frames_and_captures_are_arrows():
    text = edit.draw(branching())
    frames = re.findall(r'cluster_\d+ \{ label="(.*)\\l"', text)
    assert frames == ["else_branch of If", "then_branch of If", "function Twice"]
    assert arrows(text).count("Twice>MatMul") == 2
    assert {"e>If", "t>If", "c>If", "in>Add"} <= set(arrows(text))
    assert ["MatMul", "k: FLOAT [4, 4]"] in boxes(text)


@pytest.mark.parametrize(
    ("name", "depth", "titles"),
    [
        ("relu", 0, ["Relu"]),
        ("relu", 1, ["MatMul", "Relu", "MatMul"]),
        ("h2", 1, ["Relu", "MatMul", "Softmax"]),
        ("w1", 1, ["x", "MatMul", "Relu"]),
        ("x", 10**12, ["x", "MatMul", "Relu", "MatMul", "Softmax", "y"]),
    ],
)
def test_around_takes_a_node_a_value_or_a_weight(name, depth, titles):
    assert [box[0] for box in boxes(edit.draw(layers(), name, depth=depth))] == titles


def test_around_reaches_into_subgraphs_and_marks_where_the_graph_goes_on():
    text = edit.draw(branching(), "k", depth=1)
    assert [box[0] for box in boxes(text)] == ["Twice", "MatMul", "e"]
    assert text.count("dashed") == 2


def test_a_graph_too_large_to_read_asks_for_around():
    with pytest.raises(edit.EditError, match="around="):
        edit.draw(row(501))
    with pytest.raises(edit.EditError, match="lower depth="):
        edit.draw(row(501), "n9", depth=600)
    assert len(boxes(edit.draw(row(501), "n9"))) == 5
    assert len(boxes(edit.draw(row(501), max_nodes=501))) == 501


def test_a_missing_name_suggests_near_ones():
    with pytest.raises(KeyError, match="did you mean 'softmax'"):
        edit.draw(layers(), "sofmax")


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_any_name_as_its_text():
    text = edit.draw(model([Node("Op", ["x"], [], name=name) for name in HOSTILE], outputs=[]))
    done = subprocess.run(["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True)
    shown = [element.text for element in ElementTree.fromstring(done.stdout).findall(".//{*}text")]
    assert set(shown) == {"x", "FLOAT [N, 4]", "Op", *map(spelled, HOSTILE)}
    assert not done.stderr


@pytest.mark.parametrize("name", HOSTILE, ids=ascii)
def test_mermaid_gets_any_name_without_markup(name):
    text = edit.draw(model([Node("Op", name=name)], [], []), format="mermaid")
    (label,) = re.findall(r'n0\["Op<br/>([^"<>&`*$\\|{}\n]*)"\];', text)
    assert html.unescape(re.sub(r"#(\d+;)", r"&#\1", label)) == spelled(name)


def test_mermaid_has_the_same_boxes_frames_and_arrows():
    dot, mermaid = edit.draw(branching()), edit.draw(branching(), format="mermaid")
    assert re.findall(r"(n\d+) -[-.]+>(?:\|.*\|)? (n\d+)", mermaid) == re.findall(
        r"(n\d+) -> (n\d+)", dot
    )
    assert mermaid.count("subgraph") == len(re.findall(r"^ +end$", mermaid, re.MULTILINE)) == 3
    assert mermaid.count("; style") == len(boxes(dot))


def test_a_drawing_that_mermaid_would_refuse_is_refused():
    nodes = [Node("Sum", [f"v{at}" for at in range(n)], [f"v{n}"]) for n in range(1, 40)]
    dense = model(nodes, ["v0"], ["v39"])
    assert edit.draw(dense).count(" -> ") == 781
    with pytest.raises(edit.EditError, match="Mermaid refuses more than 500 edges"):
        edit.draw(dense, format="mermaid")
