"""`diff --run` beside loading and running both models whole."""

import json
import math
from pydoc_data.topics import topics

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from bench.test_shrink import PROSE, Runner, exported, tokenizer_at
from lazyonnx import edit
from lazyonnx.passes.shrink.shrink import shrink_with_report

onnxruntime = pytest.importorskip("onnxruntime")

WHOLE = """
import sys, numpy as np, onnxruntime
feed, results = dict(np.load(sys.argv[1])), []
for path in sys.argv[2:]:
    session = onnxruntime.InferenceSession(path)
    empty = np.zeros((1, 3, 0, 64), "f4")
    given = {v.name: feed.get(v.name, empty) for v in session.get_inputs()}
    results.append(session.run(None, given)[0])
    del session
print(np.abs(results[0] - results[1]).max())
"""
DIFF = "import sys; from lazyonnx.cli.main import main; sys.exit(main() > 1)"


def command(a, b, feed):
    return ["-c", DIFF, "diff", a, b, "--run", "onnxruntime", "--inputs", feed, "--json"]


def test_smollm2_against_its_int4_form(race, out):
    source = exported("smollm2_optimum/model.onnx")
    lx.save(edit.shrink(lx.open(source), "int4"), small := out / "int4.onnx")
    ids, feed = np.random.default_rng(0).integers(1000, 9000, (1, 64)), out / "feed.npz"
    np.savez(feed, input_ids=ids, attention_mask=np.ones_like(ids), position_ids=[range(64)])
    race(
        "`diff --run` of SmolLM2 and its int4 form; running both whole",
        measure.Process(*command(source, small, feed)),
        measure.Process("-c", WHOLE, feed, source, small),
        at_most=3,
        mib=500,
        rounds=1,
        # Rounding the activations to 8 bits magnifies what the runtime's fusions change.
        same=lambda ours, theirs: (
            json.loads(ours)["outputs"][0]["max_abs"] == pytest.approx(float(theirs), rel=0.3)
        ),
    )


def test_the_advice_beats_the_largest_weight_errors(report, out):
    source = exported("smollm2_optimum/model.onnx")
    model, tokenizer = lx.open(source), tokenizer_at(source.with_name("tokenizer.json"))
    original, pages = Runner(source), [tokenizer.encode(page).ids[:256] for page in PROSE]
    expected = [*original.predict(pages)]

    def judge(exclude):
        shrunk, done = shrink_with_report(model, "int4", exclude, False, None, 1)
        lx.save(shrunk, out / "int4.onnx")
        kl = Runner(out / "int4.onnx").measure_divergence(pages, expected)
        return kl, done.schedule.roundings

    before, weights = judge([])
    # The advice comes from other text than it is judged on.
    feed = original.feed([tokenizer.encode(" ".join(topics["with"].split())).ids[:64]])
    small, runtime = lx.open(out / "int4.onnx"), onnxruntime.InferenceSession
    advised, left = judge(edit.diff_outputs(model, small, feed, runtime=runtime).exclude)
    room, worst = (
        sum(math.prod(w.shape) for w in weights) - sum(math.prod(w.shape) for w in left),
        [],
    )
    for weight in sorted(weights, key=lambda weight: -weight.relative_error):
        if room > 0:
            worst.append(weight.name)
            room -= math.prod(weight.shape)
    by_weights, _ = judge(worst)
    assert max(advised, by_weights) < before
    report(
        "SmolLM2 in `int4`, without what `diff --run` advises",
        f"KL {advised:.3f}, from {before:.3f}",
        "lower",
        advised < by_weights,
        peer=f"without as many bytes of the largest weight errors: {by_weights:.3f}",
    )


def test_6_gib_with_one_changed_weight(resident, external, out):
    with lx.open(external) as model:
        weight = model.graph.initializers["layers.5.weight"].numpy()
        changed = edit.set_tensors(model, {"layers.5.weight": weight * np.float32(1.2)})
        lx.save(changed, other := external.with_name("changed.onnx"))
    np.savez(feed := out / "feed.npz", ids=np.arange(8))
    found = resident("`diff --run` of EXTERNAL", command(external, other, feed), 1024)
    other.unlink()
    assert json.loads(found)["first_parted"]["name"] == "layers.5.output"
