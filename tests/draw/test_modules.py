import re
import shutil
import subprocess

import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.draw.test_drawing import HOSTILE, boxes
from tests.edit.models import branch, graph, layers, matrix, model, value

SIZE = "16 parameters, 64 B"


def stack(count=3):
    """`embed`, then `count` layers with two residual blocks and a cache each, then `head`."""
    nodes, weights = [], []

    def add(scope, op_type, *inputs, output=None):
        name = f"{scope}/{op_type}_{len(nodes)}"
        nodes.append(Node(op_type, inputs, [output or name], name=name))
        return output or name

    def linear(scope, source, output=None):
        weights.append(lx.Tensor.from_array(matrix(0), scope[1:].replace("/", ".") + ".weight"))
        return add(scope, "MatMul", source, weights[-1].name, output=output)

    x = linear("/embed", "x")
    shape = add("/embed", "Shape", x)
    for n in range(count):
        mixed = linear(f"/h.{n}/attn/proj", x)
        mixed = add(f"/h.{n}/attn", "Mul", mixed, f"past.{n}.key", output=f"present.{n}.key")
        x = add(f"/h.{n}", "Add", x, add(f"/h.{n}/attn", "Reshape", mixed, shape))
        x = add(f"/h.{n}", "Add", x, linear(f"/h.{n}/mlp", x))
    linear("/head", x, "y")
    inputs = ["x", *(f"past.{n}.key" for n in range(count))]
    return model(nodes, inputs, ["y", *(f"present.{n}.key" for n in range(count))], weights)


def frames(text):
    return [title.split("\\l")[:-1] for title in re.findall(r'cluster_\d+ \{ label="(.*)"', text)]


def arrows(text):
    """Each arrow by the first words of its ends. A dashed one has a `~`."""
    titles = dict(re.findall(r'^ *(n\d+) \[label="([\w.*/-]+)', text, re.MULTILINE))
    found = re.findall(r"(n\d+) -> (n\d+)(.*)", text)
    return sorted(f"{titles[a]} {'~' if 'dashed' in c else '>'} {titles[b]}" for a, b, c in found)


def test_equal_layers_are_drawn_once_with_their_residual_connections():
    text = edit.draw(stack(), modules=True, depth=3)
    assert frames(text) == [
        ["(model)", "128 parameters, 512 B"],
        ["h.0-2 x3", "32 parameters, 128 B each"],
    ]
    assert sorted(boxes(text)) == [
        ["Add"],
        ["Add"],
        ["attn", SIZE],
        ["embed", SIZE],
        ["head", SIZE],
        ["mlp", SIZE],
        ["past.*.key x3", "FLOAT [N, 4]"],
        ["present.*.key x3", "FLOAT [N, 4]"],
        ["x", "FLOAT [N, 4]"],
        ["y", "FLOAT [N, 4]"],
    ]
    through = ["x > embed", "embed > attn", "attn > Add", "Add > mlp", "mlp > Add", "Add > head"]
    others = ["head > y", "embed > Add", "Add > Add", "past.*.key > attn", "attn > present.*.key"]
    assert arrows(text) == sorted([*through, *others, "Add ~ attn"])
    # The computed shape, of two numbers, is on no arrow.
    assert set(re.findall(r'label=" (.*)"', text)) == {"[N, 4]"}


def test_the_depth_is_chosen_or_else_fits_a_page(monkeypatch):
    shut = ["h.0-2 x3", "32 parameters, 128 B each"]
    assert shut in boxes(edit.draw(stack(), modules=True, depth=2))
    assert ["proj", SIZE] in boxes(edit.draw(stack(), modules=True))
    monkeypatch.setattr("lazyonnx.draw.modules._CARDS_ON_A_PAGE", 9)
    assert shut in boxes(edit.draw(stack(), modules=True))


def test_the_modules_inside_one_layer_are_not_folded_with_its_siblings():
    text = edit.draw(stack(), modules=True, module="h.1", depth=1)
    assert frames(text) == [["h.1", "32 parameters, 128 B"]]
    assert {"past.1.key > attn", "/h.0/Add_7 > attn", "Add > /h.1/Add_13"} <= {*arrows(text)}


def test_the_nodes_of_a_module_come_with_the_values_that_enter_and_leave():
    text = edit.draw(stack(), module="*.0.attn")
    assert frames(text) == [["h.0.attn"], ["proj"]]
    assert arrows(text) == [
        "/embed/MatMul_0 > MatMul",
        "/embed/Shape_1 > Reshape",
        "MatMul > Mul",
        "Mul > Reshape",
        "Mul > present.0.key",
        "Reshape > /h.0/attn/Reshape_4",
        "past.0.key > Mul",
    ]


def test_modules_are_found_inside_the_branches_of_an_if():
    def side(end):
        first = Node("MatMul", ["x", "a.weight"], [f"{end}1"], name="/a/MatMul")
        return graph([first, Node("Relu", [f"{end}1"], [end], name="/b/Relu")], [], [end])

    inputs = ["x", value("c", (), lx.DataType.BOOL)]
    weights = [lx.Tensor.from_array(matrix(0), "a.weight")]
    merged = model([branch("c", "y", side("t"), side("e"))], inputs, weights=weights)
    text = edit.draw(merged, modules=True)
    assert arrows(text) == ["If > y", "a > b", "b > If", "c > If", "x > a"]
    assert ["b", "Relu"] in boxes(text)
    assert arrows(edit.draw(merged, module="b")).count("Relu > t") == 1


def test_refusals_name_the_cause():
    with pytest.raises(KeyError, match=r"no module named 'h\.1\.atn'; did you mean 'h\.1\.attn'"):
        edit.draw(stack(), module="h.1.atn")
    with pytest.raises(edit.EditError, match="show no modules"):
        edit.draw(layers(), modules=True)
    with pytest.raises(edit.EditError, match=r"module 'h' is too large.*modules=True"):
        edit.draw(stack(), module="h", max_nodes=5)
    with pytest.raises(ValueError, match="cannot be combined"):
        edit.draw(stack(), "x", modules=True)


def test_mermaid_has_the_same_cards_and_arrows():
    dot, mermaid = (edit.draw(stack(), modules=True, format=each) for each in ("dot", "mermaid"))
    found = re.findall(r"(n\d+) -[-.]+>(?:\|.*\|)? (n\d+)", mermaid)
    assert found == re.findall(r"(n\d+) -> (n\d+)", dot)
    assert '["h.0-2 x3: 32 parameters, 128 B each"]' in mermaid


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_takes_any_name_as_the_title_of_a_frame():
    names = [name for name in HOSTILE if ";" not in name]  # it would end a node's own name
    nodes = [Node("Relu", ["x"], [f"v{n}"], name=f"/{name}/Relu") for n, name in enumerate(names)]
    text = edit.draw(model(nodes, outputs=[]), module="*")
    done = subprocess.run(["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True)
    assert (done.stdout.count(b'class="cluster"'), done.stderr) == (len(names), b"")


def test_nodes_that_are_out_of_order_give_the_same_arrows():
    start = stack()
    backwards = start.replace(graph=start.graph.replace(nodes=start.graph.nodes[::-1]))
    expected, found = (edit.draw(each, modules=True, depth=3) for each in (start, backwards))
    assert arrows(found) == arrows(expected)
