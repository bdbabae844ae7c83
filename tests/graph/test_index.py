"""Producers, consumers and uses; and that numpy's path gives what the plain one does."""

import contextlib
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit, ints
from lazyonnx.errors import MissingNameError
from lazyonnx.graph.fresh_names import FreshNames
from lazyonnx.graph.scopes import walk
from lazyonnx.ir import devices
from lazyonnx.ir.bulk import columns
from lazyonnx.report.summary import summarize
from lazyonnx.wire import outline
from tests.edit.models import branch, branching, call, function, graph, layers, model, reread
from tests.random_models import random_model


def test_a_value_has_a_producer_and_consumers_on_opened_and_built_graphs():
    opened = branching().graph
    for body in (opened, lx.Graph("g", [*opened.nodes], opened.inputs, [], opened.initializers)):
        assert body.producer("h").op_type == "Twice"
        assert body.producer("x") is body.producer("w") is None
        assert body.consumers("h") == body.consumers("w") == (body.nodes[1],)
        assert body.consumers("y") == ()
    for name in ("t", "", "hh"):  # a subgraph's own value, an omitted one, a misspelling
        with pytest.raises(KeyError, match="no value named"):
            opened.producer(name)


def test_a_node_that_reads_a_value_twice_is_one_consumer():
    assert len(branching().functions[0].consumers("in")) == 1


def test_the_command_lists_what_reads_and_writes_a_value(cli, tmp_path):
    lx.save(branching(), path := tmp_path / "m.onnx")

    def numbers(*flags):
        return [line.split()[0] for line in cli("nodes", path, *flags).out.splitlines()]

    assert numbers("--reads", "w") == ["1", "1.then_branch.0"]
    assert numbers("--writes", "k") == ["1.else_branch.0"]
    assert numbers("--reads", "h", "--writes", "t") == ["1.then_branch.0"]
    assert cli("nodes", path, "--reads", "inn")[::2] == (
        2,
        "lazyonnx: no value named 'inn'; did you mean 'in'?\n",
    )


def test_a_default_graph_is_used_where_it_is_referred_to():
    default = graph([Node("Neg", ["late"], ["d"])], outputs=["d"])
    sides = [lx.Attribute(n, None, lx.AttributeType.GRAPH, ref_attr_name="g") for n in "ab"]
    nodes = [Node("If", ["in"], ["out"], attributes=sides), Node("Abs", ["in"], ["late"])]
    start = model(
        [call("F", "x", "y")], functions=[function("F", nodes, attribute_defaults={"g": default})]
    )
    assert edit.prune(start) is start
    assert [node.op_type for node in edit.sort(start).functions[0].nodes] == ["Abs", "If"]
    renamed = edit.rename(start, {"late": "early"}).functions[0]
    assert renamed.attribute_defaults["g"].value.nodes[0].inputs == ("early",)


def test_gradient_reads_the_values_that_its_attributes_name():
    names = {"xs": ["x"], "y": "loss"}
    gradient = Node("Gradient", ["x"], ["y"], domain="ai.onnx.preview.training", attributes=names)
    start = model([gradient, Node("Abs", ["x"], ["loss"])])
    assert edit.prune(start) is start and start.graph.consumers("loss") == (gradient,)
    assert edit.sort(start).graph.nodes[1] == gradient
    renamed = edit.rename(start, {"x": "a", "loss": "b"}).graph.nodes[0].attributes
    assert (renamed["xs"].value, renamed["y"].value) == (("a",), "b")


def test_a_sharding_spec_of_an_output_follows_a_rename_and_makes_no_cycle():
    spec = devices.NodeDeviceConfiguration(sharding_spec=[devices.ShardingSpec(tensor_name="y")])
    start = model([Node("Abs", ["x"], ["y"], device_configurations=[spec])])
    node = edit.rename(start, {"y": "z"}).graph.nodes[0]
    assert node.device_configurations[0].sharding_spec[0].tensor_name == "z"
    assert edit.sort(start) is start


def test_fresh_names_avoid_every_scope_and_each_other():
    inner = graph([Node("Abs", ["x"], ["t_0"])], outputs=["t_0"], value_info=[lx.ValueInfo("t_1")])
    fresh = FreshNames(walk(model([branch("x", "y", inner, inner)])))
    assert [fresh.numbered("t"), fresh.like("t"), fresh.like("t"), fresh.like("t_2")] == [
        *("t_2", "t", "t_3", "t_2_0")
    ]


def test_lists_take_names_and_join_with_any_list():
    extra, opened = Node("Neg", ["y"], ["z"], name="last"), layers().graph
    for body in (opened, lx.Graph("g", [*opened.nodes], [*opened.inputs])):
        assert body.inputs["x"] == body.inputs[0] and "x" in body.inputs
        longer = body.replace(nodes=(extra,) + body.nodes[:1] + body.nodes + [extra])
        assert reread(lx.Model(longer)).graph.nodes == (extra, body.nodes[0], *body.nodes, extra)
        assert longer.nodes["last"] == extra and longer.producer("a").name == "relu"
        with pytest.raises(KeyError, match="did you mean 'relu'"):
            body.nodes["rellu"]
        with pytest.raises(TypeError, match="nodes takes Node, not ValueInfo"):
            body.replace(nodes=body.nodes + body.inputs)


def test_a_list_grows_in_place_by_a_graphs_nodes():
    opened = layers().graph
    for nodes in (opened.nodes, opened.nodes[:], opened.nodes + ()):  # noqa: RUF005
        gathered = alias = []
        gathered += nodes
        assert gathered is alias and alias == [*opened.nodes]


@pytest.mark.parametrize(
    "read",
    [
        lambda m: m.graph.op_counts(),
        lambda m: next(m.graph.walk()),
        lambda m: m == layers(),
        lambda m: list(edit.diff(m, layers())),
        lambda m: m.graph.producer("a"),
    ],
)
def test_reading_a_model_does_not_spend_its_generator(read):
    start = layers()
    streamed = start.replace(graph=start.graph.replace(nodes=(n for n in start.graph.nodes)))
    read(streamed)
    assert lx.encode_model(streamed) == lx.encode_model(start)


@pytest.mark.parametrize(
    "work",
    [
        lambda m: list(m.graph.walk()),
        lambda m: list(m.tensors()),
        lambda m: m.ir_version,
        edit.sort,
        edit.prune,
        edit.draw,
        lambda m: m == m.replace(doc_string=""),
    ],
)
def test_graphs_that_are_built_too_deep_are_refused_by_name(work):
    body = lx.Graph("g")
    for _ in range(2000):
        body = lx.Graph("g", [Node("Loop", attributes={"body": body})])
    with pytest.raises(lx.FormatError, match="nested more than"):
        work(lx.Model(body))


def test_small_graphs_are_queried_and_edited_without_numpy(tmp_path):
    lx.save(branching(), tmp_path / "m.onnx")
    script = """
import sys, lazyonnx as lx
m = lx.open(sys.argv[1])
m.graph.consumers("h"), lx.validate(m)
lx.save(lx.edit.sort(lx.edit.prune(lx.edit.rename(m, {"h": "g"}))), sys.argv[1] + "2")
sys.exit("numpy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"]).returncode == 0


def everything(data, other):
    """What each use of the graph layer gives for a model's bytes, or that it refuses them."""
    works = [
        lx.validate,
        lambda m: summarize(m)[:2],
        lambda m: [(m.graph.producer(n), m.graph.consumers(n)) for n in ("x", "v1", "v9")],
        lambda m: list(edit.diff(m, other)),
        lambda m: edit.draw(m, "v9", depth=1),
        lambda m: lx.encode_model(edit.set_dims(m, {"N": 3})),
        lambda m: lx.encode_model(edit.sort(edit.prune(edit.rename(m, {"v9": "é" * 200})))),
    ]
    found = []
    for work in works:
        found.append(None)
        with contextlib.suppress(lx.LazyOnnxError, MissingNameError):
            found[-1] = work(lx.decode_model(data))
    return found


@pytest.mark.parametrize("seed", range(12))
def test_tables_and_single_messages_agree_on_whole_and_damaged_models(monkeypatch, seed):
    chance, whole = random.Random(seed), random_model(seed, 24)
    nodes = [
        node.replace(name=f"n{at % 40}", metadata={"k": "v"} if at % 3 else None)
        for at, node in enumerate(whole.graph.nodes)
    ]
    nodes.insert(chance.randrange(len(nodes)), nodes.pop())
    data = bytearray(lx.encode_model(whole.replace(graph=whole.graph.replace(nodes=nodes))))
    for _ in range(seed % 4):
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    monkeypatch.setattr(columns, "IN_BULK_FROM", 10**9)
    expected = everything(bytes(data), whole)
    monkeypatch.setattr(columns, "IN_BULK_FROM", 1)
    monkeypatch.setattr(ints, "LONG", 1)
    monkeypatch.setattr(outline, "FEWEST_IN_BULK", 1)
    assert everything(bytes(data), whole) == expected
    assert seed % 4 or None not in expected[:2]


def test_alike_tensors_are_all_counted():
    weights = {f"w{at}": np.zeros(at % 3 + 1, "f4") for at in range(300)}
    nodes = [
        Node("Constant", [], [f"c{at}"], attributes={"value": np.arange(at % 2 + 1)})
        for at in range(300)
    ]
    summary = summarize(model(nodes, weights=weights))
    assert [tuple(total) for total in summary.by_type.values()] == [
        (300, 450, 3600),
        (300, 600, 2400),
    ]
    assert [found.name for found in summary.largest] == ["c1", "c3", "c5", "c7", "c9"]


def test_threads_share_one_graph():
    nodes = [Node("Abs", [f"v{at}"], [f"v{at + 1}"]) for at in range(3000)]
    start = model(
        nodes, ["v0"], ["v3000"], value_info=[lx.ValueInfo(f"d{at}") for at in range(3000)]
    )
    with ThreadPoolExecutor(4) as pool:
        renamed = pool.map(lambda at: edit.rename(start, {f"v{at}": "new"}), range(1, 9))
        assert [each.graph.producer("new").inputs for each in renamed] == [
            (f"v{at}",) for at in range(8)
        ]
