import contextlib
import json
import os
import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.ir.display.text import type_text
from tests.infer.sketch import Sketch, kind
from tests.infer.test_visit import decoder, growing_loop


@pytest.fixture
def s():
    return Sketch()


def declared(graph):
    return {value.name: type_text(value.type) for value in [*graph.value_info, *graph.outputs]}


def with_output(model, text):
    output = model.graph.outputs[0].replace(type=kind(text))
    return model.replace(graph=model.graph.replace(outputs=[output]))


def test_values_and_outputs_are_declared_and_the_model_still_runs(s, run_model):
    flat = s.Reshape(s.input("batch,seq,4", "x"), [-1, 4])
    found = s.NonZero(flat)
    items = s.SequenceConstruct(flat)
    y = s.Transpose(found)
    data = lx.encode_model(edit.infer_shapes(s.model()))
    assert declared(lx.decode_model(data).graph) == {
        flat: "FLOAT [batch*seq, 4]",
        found: "INT64 [2, n0]",
        items: "sequence of FLOAT [batch*seq, 4]",
        y: "INT64 [n0, 2]",
    }
    assert lx.encode_model(edit.infer_shapes(lx.decode_model(data))) == data
    assert run_model(data, {"x": np.ones((2, 3, 4), "f4")})[0].shape == (24, 2)


def test_what_is_not_known_is_left_out(s):
    x = s.input("?,3")
    s.Relu(s.Mystery(x, domain="custom"))
    ranked, unranked = s.Tile(x, [2, 2]), s.Squeeze(x)
    assert declared(edit.infer_shapes(s.model()).graph) == {
        ranked: "FLOAT [?, 6]",
        unranked: "FLOAT",
    }


def test_an_entry_keeps_its_doc_string_and_denotations(s):
    y = s.Relu(s.input("a,3"))
    old = lx.TensorType(1, [lx.Dimension(None, denotation="DATA_BATCH"), None], denotation="IMAGE")
    s.declared.append(lx.ValueInfo(y, old, doc_string="kept"))
    s.Neg(y)
    (entry,) = edit.infer_shapes(s.model()).graph.value_info
    assert (entry.type.shape, entry.doc_string) == (("a", 3), "kept")
    assert (entry.type.denotation, entry.type.dims[0].denotation) == ("IMAGE", "DATA_BATCH")


@pytest.mark.parametrize(("name", "kept"), [("samples", "samples"), ("a", "2*n0")])
def test_an_output_keeps_its_name_for_a_size_that_depends_on_values(s, name, kept):
    s.Tile(s.NonZero(s.input("a")), [1, 2])
    inferred = edit.infer_shapes(with_output(s.model(), f"int64:?,{name}"))
    assert inferred.graph.outputs[0].type.shape == (1, kept)


def test_stale_declarations_are_replaced_with_a_warning(s):
    x = s.input("4,3")
    near = s.declare(s.Relu(x), "1,3")
    far = s.declare(s.Mystery(x, domain="custom"), "1,5")
    y = s.Relu(far)
    with pytest.warns(UserWarning, match=r"declared as FLOAT \[1, 3\], but Relu .* FLOAT \[4, 3\]"):
        inferred = edit.infer_shapes(with_output(s.model(), "1,5"))
    assert declared(inferred.graph) == {near: "FLOAT [4, 3]", far: "FLOAT", y: "FLOAT [?, ?]"}


def test_a_node_that_cannot_run_is_refused(s):
    s.MatMul(s.input("a,3"), s.input("4,5"))
    with pytest.raises(edit.EditError, match=r"MatMul node .* \[a, 3\] and \[4, 5\]"):
        edit.infer_shapes(s.model())


def conditional(s):
    x, inner, other = s.input("a,3", "x"), Sketch(), Sketch()
    hidden = inner.Transpose(x)
    branches = {"then_branch": inner.graph(inner.Transpose(hidden))}
    s.If(s.input("bool:", "c"), else_branch=other.graph(other.Relu(x)), **branches)
    return hidden


def test_subgraphs_are_declared_too(s, run_model):
    hidden = conditional(s)
    inferred = edit.infer_shapes(s.model())
    assert (
        declared(inferred.graph.nodes[0].attributes["then_branch"].value)[hidden] == "FLOAT [3, a]"
    )
    feeds = {"x": np.ones((2, 3), "f4"), "c": np.array(True)}
    assert run_model(lx.encode_model(inferred), feeds)[0].shape == (2, 3)


def test_a_long_graph_in_a_file_is_declared_throughout(s):
    x = s.input("a,3")
    for _ in range(400):
        x = s.Transpose(s.Add(x, np.ones(1, "f4")))
    inferred = edit.infer_shapes(lx.decode_model(lx.encode_model(s.model())))
    shapes = [value.type.shape for value in inferred.graph.value_info]
    assert shapes == ([("a", 3), (3, "a"), (3, "a"), ("a", 3)] * 200)[:-1]


def test_the_command_infers_after_the_other_edits(s, cli, tmp_path):
    y = s.declare(s.Transpose(s.input("a,3")), "4,a")
    s.Relu(y)
    (path := tmp_path / "m.onnx").write_bytes(lx.encode_model(s.model()))
    outcome = cli("edit", path, "-o", path, "--infer-shapes", "--rename", f"{y}=y")
    assert (outcome.status, outcome.err.count("\n")) == (0, 1)
    assert outcome.err.startswith("lazyonnx: ") and "declared as FLOAT [4, a]" in outcome.err
    assert declared(lx.open(path).graph)["y"] == "FLOAT [3, a]"


def test_nodes_lists_shapes_in_every_graph(s, cli, tmp_path):
    hidden = conditional(s)
    (path := tmp_path / "m.onnx").write_bytes(lx.encode_model(s.model()))
    assert f"  {hidden}: FLOAT [3, a] = Transpose(x)" in cli("nodes", path, "--shapes").out
    row = json.loads(cli("nodes", path, "--shapes", "--json", "--writes", hidden).out)
    assert row["output_types"] == [{"type": "FLOAT [3, a]", "dtype": "FLOAT", "shape": [3, "a"]}]


def test_validate_reports_contradictions_only_when_asked(s, cli, tmp_path):
    x = s.input("a,3")
    s.declare(s.Relu(x), "int64:a,3")
    s.Add(x, s.input("4"))
    (path := tmp_path / "m.onnx").write_bytes(lx.encode_model(with_output(s.model(), "a,3")))
    assert cli("validate", path).status == 0
    outcome = cli("validate", path, "--shapes", "--json")
    found = [(row["code"], row["place"]) for row in map(json.loads, outcome.out.splitlines())]
    assert found == [("shape", "graph.node[1]"), ("declared-type", "graph.node[0]")]
    assert outcome.status == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_model_is_inferred_or_refused_with_a_reason(s):
    conditional(s)
    s.declare(s.Slice(decoder(s)[0], [1], [-1], [2]), "batch,2,?,4")
    growing_loop(s)
    data, rng, inferred = lx.encode_model(s.model()), random.Random(0), 0
    for _ in range(int(os.environ.get("LAZYONNX_FUZZ_INPUTS", 300))):
        damaged = bytearray(data)
        at = rng.randrange(len(data))
        damaged[at] = rng.choice([0, 1, 2, 3, 0xFF, data[at] ^ 1, rng.randrange(256)])
        with contextlib.suppress(lx.LazyOnnxError):
            lx.encode_model(edit.infer_shapes(lx.decode_model(bytes(damaged))))
            inferred += 1
    assert inferred > 50
