import json
import math
import os
import tempfile

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.run import stages
from lazyonnx.run.measure import is_only_masked
from tests.edit.models import branching, matrix, model, value
from tests.random_models import feed, random_model

WIDTH, HALF = 16, lx.DataType.FLOAT16
FEED = {"x": matrix(0, (3, WIDTH))}
ENDS = [value("x", ["N", WIDTH])], [value("y", ["N", WIDTH])]


@pytest.fixture(scope="module")
def runtime():
    return pytest.importorskip("onnxruntime").InferenceSession


@pytest.fixture(params=[1, 1 << 30], ids=["a stage for each node", "one stage"])
def any_stage_size(request, monkeypatch):
    monkeypatch.setattr(stages, "MOST_BYTES", request.param)


def network(layers=3, **scales):
    """Layers h.0, h.1 and so on, each with the modules `up` and `down` around a residual."""
    nodes, weights, x = [], {}, "x"
    for layer in range(layers):
        h = x
        for part in ("up", "down"):
            name = f"{part}{layer}"
            weights[f"w_{name}"] = matrix(len(weights), (WIDTH, WIDTH)) / 4 * scales.get(name, 1)
            nodes.append(
                Node("MatMul", [h, f"w_{name}"], [h := name], name=f"/h.{layer}/{part}/MatMul")
            )
        result = "y" if layer == layers - 1 else f"sum{layer}"
        nodes.append(Node("Add", [x, h], [x := result], name=f"/h.{layer}/Add"))
    return model(nodes, *ENDS, weights)


def test_a_model_agrees_with_itself(runtime, any_stage_size):
    report = edit.diff_outputs(network(), network(), FEED, runtime=runtime)
    assert report.agree and len(report.values) == 9
    assert (report.first_parted, report.first_not_finite, report.modules) == (None, None, [])


def test_a_scaled_weight_is_named_and_only_its_module_is_blamed(runtime, run_model, any_stage_size):
    a, b = network(), network(down1=1.2)
    report = edit.diff_outputs(a, b, FEED, runtime=runtime)
    first = report.first_parted
    assert (first.name, first.node, first.module) == (
        "down1",
        "MatMul node '/h.1/down/MatMul'",
        "h.1.down",
    )
    (module,) = report.modules
    # Half of the elements are off by a fifth of themselves, and the smaller half count for less.
    assert module.pattern == "h.1.down" and 0.2 * math.sqrt(0.5) < module.error < 0.2
    (x,), (y,) = (run_model(lx.encode_model(each), FEED) for each in (a, b))
    (output,) = report.outputs
    assert output.relative == pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(x), rel=1e-4)
    assert output.max_abs == pytest.approx(np.abs(x - y).max(), rel=1e-4)
    assert output.top == np.mean(x.argmax(1) == y.argmax(1))
    assert not report.agree and str(report).endswith("\nexclude=['h.1.down']")


def test_repeated_layers_fold_and_the_advice_is_what_shrink_takes(runtime):
    report = edit.diff_outputs(
        network(), network(up0=1.1, up1=1.1, up2=1.1, down0=1.01), FEED, runtime=runtime
    )
    assert [(m.pattern, m.times) for m in report.modules] == [("h.*.up", 3), ("h.0.down", 1)]
    own = [value.own for value in report.values if value.name.startswith("up")]
    assert report.modules[0].error == pytest.approx(math.hypot(*own))
    shrunk = edit.shrink(network(), "float16", exclude=report.exclude)
    assert shrunk.graph.initializers["w_up2"].dtype == lx.DataType.FLOAT


def test_one_huge_element_does_not_hide_the_error_of_the_others(runtime):
    def scaled(first, second):
        nodes = [Node("Mul", ["x", "f"], ["h"], name="f"), Node("Mul", ["h", "g"], ["y"], name="g")]
        huge = np.float32([1e4, *[first] * (WIDTH - 1)])
        return model(nodes, *ENDS, {"f": huge, "g": np.float32(second)})

    report = edit.diff_outputs(scaled(1, 1), scaled(1.5, 1.05), FEED, runtime=runtime)
    assert [module.pattern for module in report.modules] == ["f", "g"]


def test_sums_in_another_order_agree_and_a_tolerance_decides(runtime):
    weight = matrix(1, (4096, 512))
    ends = [value("x", [4, 4096])], [value("y", [4, 512])]
    a = model([Node("MatMul", ["x", "w"], ["y"])], *ends, {"w": weight})
    order = np.random.default_rng(0).permutation(4096)
    nodes = [
        Node("Gather", ["x", "p"], ["g"], attributes={"axis": 1}),
        Node("MatMul", ["g", "w"], ["y"]),
    ]
    b, given = model(nodes, *ends, {"w": weight[order], "p": order}), {"x": matrix(2, (4, 4096))}
    report = edit.diff_outputs(a, b, given, runtime=runtime)
    assert report.agree and report.outputs[0].max_abs > 1e-5
    assert "only outputs are compared" in str(report)
    assert not edit.diff_outputs(a, b, given, runtime=runtime, atol=0, rtol=0).agree


def overflowing(dtype):
    nodes = [
        Node("Cast", ["x"], ["narrow"], attributes={"to": int(dtype)}),
        Node("Mul", ["narrow", "k"], ["large"], name="grow"),
        Node("Div", ["large", "k"], ["back"]),
        Node("Cast", ["back"], ["y"], attributes={"to": 1}),
    ]
    return model(nodes, *ENDS, {"k": lx.Tensor.from_array(60_000.0, dtype=dtype)})


@pytest.mark.parametrize(
    "name", ["onnxruntime:InferenceSession", "onnx.reference:ReferenceEvaluator"]
)
def test_a_float16_overflow_shows_on_a_cpu(name, any_stage_size):
    module, attribute = name.split(":")
    runtime = getattr(pytest.importorskip(module), attribute)
    report = edit.diff_outputs(
        overflowing(lx.DataType.FLOAT), overflowing(HALF), FEED, runtime=runtime
    )
    count = int((np.abs(FEED["x"]) * 60_000 > 65_520).sum())
    assert (report.first_not_finite.node, report.first_not_finite.inf) == (
        "Mul node 'grow'",
        (0, count),
    )
    assert report.outputs[0].inf == (0, count) and report.exclude == ["grow"]
    assert "not finite, in B: 'large'" in str(report)


def test_the_first_nan_of_one_model_is_found_and_a_mask_is_passed_over(runtime):
    nodes = [
        Node("Add", ["x", "mask"], ["masked"]),
        Node("Softmax", ["masked"], ["p"]),
        Node("Sub", ["p", "one"], ["negative"]),
        Node("Sqrt", ["negative"], ["y"], name="root"),
    ]
    mask = np.where(np.arange(WIDTH) % 2, -np.inf, 0).astype("f4")
    start = model(nodes, *ENDS, {"mask": mask, "one": np.float32(1)})
    report = edit.diff_outputs(start, start, FEED, runtime=runtime)
    assert (report.first_not_finite.name, report.first_not_finite.nan) == ("y", (48, 48))


def test_outputs_of_other_names_are_paired_in_order_and_a_lost_one_differs(runtime):
    report = edit.diff_outputs(network(), edit.rename(network(), {"y": "z"}), FEED, runtime=runtime)
    assert report.agree and [each.name for each in report.outputs] == ["y"]
    more = edit.add_outputs(edit.rename(network(), {"up0": "extra"}), ["extra"])
    assert not edit.diff_outputs(more, network(), FEED, runtime=runtime).agree
    assert "only in B" in str(report := edit.diff_outputs(network(), more, FEED, runtime=runtime))
    assert report.agree


@pytest.mark.parametrize("seed", range(6))
def test_stages_compute_what_the_whole_does(seed, runtime, run_model, any_stage_size):
    a = random_model(seed)
    b = edit.map_tensors(a, lambda t: t.numpy() * 1.5 if t.dtype == lx.DataType.FLOAT else None)
    given = feed(seed % 2 == 0)
    report = edit.diff_outputs(a, b, given, runtime=runtime)
    pairs = zip(*(run_model(lx.encode_model(each), given) for each in (a, b)), strict=True)
    expected = [np.abs(x - y).max() for x, y in pairs]
    assert [each.max_abs for each in report.outputs] == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_a_sequence_stays_inside_a_stage(runtime, any_stage_size):
    def splitting(factor):
        nodes = [
            Node("SplitToSequence", ["x"], ["rows"]),
            Node("Mul", ["x", "k"], ["scaled"]),
            Node("SequenceInsert", ["rows", "scaled"], ["more"]),
            Node("ConcatFromSequence", ["more"], ["y"], attributes={"axis": 0}),
        ]
        return model(nodes, ENDS[0], [value("y", ["M", WIDTH])], {"k": np.float32(factor)})

    report = edit.diff_outputs(splitting(1), splitting(2), FEED, runtime=runtime)
    assert report.outputs[0].max_abs == np.abs(FEED["x"]).max()


def with_a_cache():
    inputs = [
        value("x", ["N", WIDTH]),
        value("past_key", ["past", WIDTH]),
        value("none", [0, WIDTH]),
    ]
    join = Node("Concat", ["past_key", "none", "x"], ["y"], attributes={"axis": 0})
    return model([join], inputs, [value("y", ["M", WIDTH])])


def test_an_empty_cache_may_be_left_out(runtime):
    report = edit.diff_outputs(with_a_cache(), with_a_cache(), FEED, runtime=runtime)
    assert report.outputs[0].shapes == ((3, WIDTH),) * 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, r"the feed lacks input 'x' of A, which is FLOAT \[N, 16\]$"),
        (
            {"x": np.ones((3, WIDTH))},
            r"'x' of A is FLOAT \[N, 16\], but the feed has DOUBLE \[3, 16",
        ),
        ({"x": matrix(0)}, r"but the feed has FLOAT \[4, 4\]"),
        (FEED | {"past_keys": 1}, "no input named 'past_keys'; did you mean 'past_key'"),
    ],
)
def test_a_feed_that_does_not_fit_is_named_before_anything_runs(given, message):
    with pytest.raises((edit.EditError, KeyError), match=message):
        edit.diff_outputs(with_a_cache(), with_a_cache(), given, runtime=None)


def test_files_go_even_if_the_runtime_refuses_a_stage(tmp_path, monkeypatch):
    def refusing(path):
        assert os.path.getsize(path) and path.startswith(str(tmp_path))
        raise RuntimeError("no such\noperator")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(edit.EditError, match=r"refuses stage 1 of 1 of A, .*: no such operator$"):
        edit.diff_outputs(network(), network(), FEED, runtime=refusing)
    assert os.listdir(tmp_path) == []


def test_no_stage_holds_more_than_its_share_and_progress_ends_at_the_total(runtime, monkeypatch):
    monkeypatch.setattr(stages, "MOST_BYTES", 3000)
    sizes, steps = [], []

    def measuring(path):
        with lx.open(path) as stage:
            sizes.append(sum(tensor.nbytes for tensor in stage.tensors()))
        return runtime(path)

    edit.diff_outputs(
        network(), network(), FEED, runtime=measuring, progress=lambda *s: steps.append(s)
    )
    assert sizes == [2048] * 6 and steps[-1] == (6 * 2048,) * 2


def test_the_command_exits_by_the_outputs_and_says_what_stops_it(cli, tmp_path, runtime):
    a, b, given = tmp_path / "a.onnx", tmp_path / "b.onnx", tmp_path / "feed.npz"
    lx.save(network(), a), lx.save(network(up1=1.01), b), np.savez(given, **FEED)
    flags = "--run", "onnxruntime", "--inputs", given
    assert cli("diff", a, a, *flags).status == cli("diff", a, b, *flags, "--rtol", 0.1).status == 0
    status, out, _ = cli("diff", a, b, *flags, "--json")
    found = json.loads(out)
    assert (status, found["agree"], len(found["values"])) == (1, False, 9)
    assert found["first_parted"]["name"] == "up1"
    assert cli("diff", a, b, *flags).out.endswith("\n--exclude h.1.up\n")
    for wrong, message in (
        (["--run", "absent", "--inputs", given], "the runtime 'absent' cannot be loaded"),
        (["--run", "json", "--inputs", given], "has no attribute 'InferenceSession'"),
        (["--run", "onnxruntime", "--inputs", a], "is no .npz file"),
        (["--run", "onnxruntime"], "the feed lacks input 'x'"),
        (["--inputs", given], "--inputs needs --run"),
    ):
        status, out, err = cli("diff", a, b, *wrong)
        assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_functions_are_compared_inside(runtime):
    changed = edit.rewrite(branching(), lambda node, b: b.op("Mul", *node.inputs), op_type="Add")
    given = {"x": matrix(0), "c": np.array(True)}
    assert edit.diff_outputs(branching(), changed, given, runtime=runtime).first_parted.name == "h"


@pytest.mark.parametrize("lost", ["sum0", "x"], ids=["an inner value of B", "an input of B"])
def test_an_output_that_b_has_lost_differs(runtime, lost):
    b = network()
    a = b.replace(graph=b.graph.replace(outputs=[*b.graph.outputs, value(lost, ["N", WIDTH])]))
    report = edit.diff_outputs(a, b, FEED, runtime=runtime)
    assert not report.agree
    assert [(each.name, each.parts) for each in report.outputs] == [("y", False), (lost, True)]
    assert "only in A" in str(report)


def test_a_lost_output_is_shown_among_many(runtime):
    def relus(names):
        nodes = [Node("Relu", ["x"], [name]) for name in names]
        return model(nodes, ENDS[0], [value(name, ["N", WIDTH]) for name in names])

    report = edit.diff_outputs(relus("abcdefghij"), relus("abcdefghi"), FEED, runtime=runtime)
    first_row = str(report).splitlines()[1]
    assert first_row.startswith("j") and first_row.endswith("only in A")


@pytest.mark.filterwarnings("error")
def test_a_mask_is_known_beside_one_in_float16():
    single, half = (np.array([0, -np.inf], dtype) for dtype in ("float32", "float16"))
    assert is_only_masked(single, half)
    assert not is_only_masked(single, np.zeros_like(half))


def test_equal_numbers_in_another_form_differ(runtime):
    def cast(to):
        nodes = [Node("Round", ["x"], ["r"]), Node("Cast", ["r"], ["y"], attributes={"to": to})]
        return model(nodes, ENDS[0], [lx.ValueInfo("y", lx.TensorType(to, ["N", WIDTH]))])

    def split(sizes):
        pieces = lx.ValueInfo("y", lx.SequenceType(f"float[?,{WIDTH}]"))
        nodes = [Node("SplitToSequence", ["x", "sizes"], ["y"])]
        return model(nodes, ENDS[0], [pieces], {"sizes": np.int64(sizes)})

    def agree(a, b):
        return edit.diff_outputs(a, b, FEED, runtime=runtime).agree

    assert agree(cast(lx.DataType.FLOAT), cast(HALF)) and agree(split([1, 2]), split([1, 2]))
    assert not agree(cast(lx.DataType.FLOAT), cast(lx.DataType.INT64))
    assert not agree(split([1, 2]), split([2, 1]))


def test_a_cycle_is_named(runtime):
    looped = model([Node("Add", ["x", "y"], ["h"]), Node("Relu", ["h"], ["y"])], *ENDS)
    with pytest.raises(edit.EditError, match="has a cycle"):
        edit.diff_outputs(network(), looped, FEED, runtime=runtime)
