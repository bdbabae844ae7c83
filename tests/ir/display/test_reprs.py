"""Reprs, notebook displays and key completion."""

import random
from html.parser import HTMLParser

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.values.computed import computed
from tests.mutations import mutate
from tests.samples import everything, runnable
from tests.server import Server


def reopened(graph):
    return lx.decode_model(lx.encode_model(lx.Model(graph, opsets={"": 21})))


def parts_of(model):
    graph = model.graph
    lists = [graph.nodes, graph.inputs, graph.initializers, model.functions]
    return [model, graph, *lists, *graph.nodes, *graph.inputs, *model.tensors(), *model.functions]


def shown(parts):
    """All that a notebook asks of each part."""
    hooks = ("__repr__", "_repr_html_", "_ipython_key_completions_")
    return [getattr(part, hook)() for part in parts for hook in hooks if hasattr(part, hook)]


class Page(HTMLParser):
    def __init__(self, message):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(message._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append((self.tags[-1], data))


def test_a_node_shows_its_attributes_and_a_small_constant_its_value():
    attributes = {"eps": 1e-5, "pads": [1, 2], "value": np.float32([[0.1, 2]])}
    node = lx.Node("Op", ["x"], ["y"], domain="mine", attributes=attributes)
    for each in (node, reopened(lx.Graph("g", [node])).graph.nodes[0]):
        assert repr(each) == (
            "Node(op_type='Op', inputs=('x',), outputs=('y',), name='', domain='mine', attributes="
            "{'eps': 1e-05, 'pads': (1, 2), 'value': "
            "Tensor(name='', dtype=DataType.FLOAT, shape=(1, 2), value=[[0.1, 2.0]])})"
        )
    assert repr(lx.Tensor.from_array(["a"])).endswith("value=['a'])")
    assert repr(lx.Tensor.from_array(np.int64(3))).endswith("shape=(), value=3)")


def test_a_long_list_shows_its_count_and_first_names():
    graph = lx.Graph("g", initializers={f"w{n}": np.zeros(1) for n in range(30)})
    names = ", ".join(f"'w{n}'" for n in range(8))
    for each in (graph, reopened(graph).graph):
        assert repr(each.initializers) == f"<30 Tensors: {names} and 22 more>"


def test_everything_is_short_whatever_the_size():
    long, many = "n" * 100_000, [f"v{n}" for n in range(3000)]
    attributes = {"blob": long, "list": many, **dict.fromkeys(many[:50], 1)}
    nodes = [lx.Node(long, many, many, name=long, attributes=attributes)] * 9
    weights = {long: np.array([long]), "wide": np.zeros((7,) * 5), "empty": np.zeros((10**9, 0))}
    graph = lx.Graph(long, nodes, [lx.ValueInfo(long, lx.TensorType(1, many))], [], weights)
    for model in (lx.Model(graph, metadata=dict.fromkeys(many, "x")), reopened(graph)):
        for part in parts_of(model):
            assert len(repr(part)) <= 1500
        for part in (model, model.graph, *model.tensors()):
            assert len(part._repr_html_()) < 20_000


def test_no_generator_is_drawn_and_no_weight_is_computed():
    drawn = []

    def noting(item):
        drawn.append(item)
        yield item

    tensor = lx.Tensor.from_chunks(noting(np.ones(2)), "w", dtype="float", shape=[2])
    endless = lx.Tensor.from_chunks(noting(np.ones(2)), "e", dtype="float", shape=[None])
    lazy = computed("c", lx.DataType.FLOAT, [2], lambda *rows: noting(np.ones(2, "f")))
    graph = lx.Graph("g", noting(lx.Node("Relu")), noting(lx.ValueInfo("x")), (), noting(tensor))
    holder = lx.Node("If", attributes={"then_branch": graph, "value": tensor})
    parts = [lx.Model(graph), graph, graph.nodes, graph.initializers, tensor, endless, lazy, holder]
    shown([*parts, lx.Model(lx.Graph("outer", [holder], initializers=[endless]))])
    assert drawn == [] and "nodes from a generator" in repr(graph)


@pytest.mark.parametrize("weights", ["inline", "external"])
def test_no_remote_weight_is_fetched(tmp_path, weights):
    varints = lx.Tensor("v", "int64", [1 << 18], int64_data=np.arange(1 << 18))
    nodes = [
        lx.Node("Constant", [], ["c"], attributes={"value": np.ones(1 << 20)}),
        lx.Node("Engine", [], ["e"], attributes={"plan": "x" * (1 << 22)}),
    ]
    graph = lx.Graph("g", nodes, initializers={"w": np.ones(1 << 20), "v": varints, "b": [1, 2]})
    lx.save(lx.Model(graph, opsets={"": 21}), tmp_path / "m.onnx", weights=weights)
    files = {f"/{path.name}": path for path in tmp_path.iterdir()}
    with Server(files) as server, lx.open(f"{server.url}/m.onnx") as model:
        parts = parts_of(model)
        assert [tensor.name for tensor in model.tensors()] == ["w", "v", "b", ""]
        before = len(server.requests)
        shown(parts)
        assert len(server.requests) == before and server.bytes_sent() < 1 << 21
        assert "not read" in model.graph.initializers["w"]._repr_html_()
    assert "1., 1." in lx.open(tmp_path / "m.onnx").graph.initializers["w"]._repr_html_()


def test_a_closed_model_says_so(tmp_path):
    lx.save(everything(), tmp_path / "m.onnx")
    with lx.open(tmp_path / "m.onnx") as model:
        parts = parts_of(model)
    shown(parts)
    assert "is closed" in repr(model) and "is closed" in model._repr_html_()


def test_a_damaged_model_says_so():
    rng, damaged = random.Random(0), 0
    seeds = [lx.encode_model(make()) for make in (everything, runnable)]
    for _ in range(300):
        parts = []
        try:
            parts.append(model := lx.decode_model(mutate(rng, seeds)))
            parts.append(model.graph)
            parts += parts_of(model)
        except lx.FormatError:
            pass
        damaged += "damaged: " in str(shown(parts))
    assert damaged > 5


def test_names_stay_text():
    name = "<script>$x$</script>\x1b\udcff"
    tensor = lx.Tensor.from_array([name], name)
    node = lx.Node(name, [name], [name], name=name, attributes={name: name})
    graph = lx.Graph(name, [node], [lx.ValueInfo(name, lx.TensorType(1, [name]))], [], [tensor])
    header = {"producer_name": name, "metadata": {name: name}, "opsets": {name: 1}}
    model = lx.Model(graph, functions=[lx.Function(name)], **header)
    for message in (model, graph, tensor):
        page = Page(message)
        assert "script" not in page.tags
        assert {tag for tag, text in page.texts if "$" in text} in ({"code"}, {"code", "pre"})
        assert (repr(message) + message._repr_html_()).replace("\n", "").isprintable()


def test_a_display_has_the_inputs_the_operators_and_the_weights():
    model = lx.decode_model(lx.encode_model(runnable()))
    texts = [text for _, text in Page(model).texts]
    graph = model.graph
    assert {graph.inputs[0].name, graph.nodes[0].op_type, *graph.initializers} <= {*texts}
    assert graph.nodes[0]._repr_html_() is None


def test_keys_complete():
    graph = lx.decode_model(lx.encode_model(runnable())).graph
    assert graph.initializers._ipython_key_completions_() == list(graph.initializers) != []
    assert graph.inputs._ipython_key_completions_() == [value.name for value in graph.inputs]
    assert lx.TensorType("float[3]").dims._ipython_key_completions_() == []
