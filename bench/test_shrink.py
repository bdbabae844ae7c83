"""Shrinking, beside onnxruntime's tools.

MiniLM, Kokoro and Piper are downloaded. LAZYONNX_MODELS may name a folder with the exports that
docs/shrinking.md lists. A shrunk model runs on one thread, and its speed is by CPU time.
"""

import logging
import os
import statistics
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

WEIGHTS_ONLY = "int8 --weights-only"
PEERS = {
    "float16": "`convert_float_to_float16`",
    "int8": "`quantize_dynamic`",
    WEIGHTS_ONLY: "`MatMulNBitsQuantizer`",
    "int4": "`MatMulNBitsQuantizer`",
}
PROSE = [
    " ".join(topics[name].split()) for name in ("objects", "execmodel", "naming", "exceptions")
]
"""Four pages of Python's reference."""

NEGATE = """
import sys, lazyonnx as lx
from lazyonnx import edit
def negated(t):
    return lx.Tensor.from_chunks((-c for c in t.chunks()), dtype=t.dtype, shape=t.shape)
lx.save(edit.map_tensors(lx.open(sys.argv[1]), negated), sys.argv[2])
"""


def by_peer(source, target, form):
    from onnxruntime.quantization import matmul_nbits_quantizer, onnx_model, quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16

    logging.disable(logging.WARNING)
    if form == "int8":
        quantize_dynamic(source, target, per_channel=True)
    elif form == "float16":
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
    else:
        # The peer passes over Gemm, so it is given the same products as MatMul.
        loaded = onnx_model.ONNXModel(onnx.load(source))
        loaded.replace_gemm_with_matmul()
        bits = 4 if form == "int4" else 8
        quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
            loaded.model, bits=bits, block_size=32, is_symmetric=bits == 8, accuracy_level=4
        )
        quantizer.process()
        onnx.save(quantizer.model.model, target)
    logging.disable(logging.NOTSET)
    measure.fsync(target)
    return target


def by_us(source, target, form, jobs=1):
    shrunk = edit.shrink(
        lx.open(source), form.split()[0], weights_only=form == WEIGHTS_ONLY, jobs=jobs
    )
    lx.save(shrunk, target)
    return target


def megabytes(path):
    return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*")) / 1e6


def exported(name):
    path = Path(os.environ.get("LAZYONNX_MODELS", ""), name)
    if not path.exists():
        pytest.skip(f"LAZYONNX_MODELS has no {name}")
    return path


def downloaded(repository, name):
    return Path(pytest.importorskip("huggingface_hub").hf_hub_download(repository, name))


def tokenizer_at(path):
    return pytest.importorskip("tokenizers").Tokenizer.from_file(str(path))


def error_of(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class Runner:
    """A model of text in onnxruntime."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session, self.megabytes = (
            onnxruntime.InferenceSession(path, options),
            megabytes(Path(path)),
        )

    def feed(self, ids, mask=None):
        ids = np.array(ids)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids) if mask is None else mask,
            "token_type_ids": 0 * ids,
            "position_ids": np.indices(ids.shape)[1],
        }
        # Any other input is an empty cache. The heads of all these models have 64 channels.
        return {
            v.name: given[v.name] if v.name in given else np.zeros((1, v.shape[1], 0, 64), "f4")
            for v in self.session.get_inputs()
        }

    def run(self, *tokens):
        return self.session.run(None, self.feed(*tokens))[0]

    def predict(self, pages):
        """For each page, the log probabilities of the token after each but the last."""
        for ids in pages:
            scores = self.run([ids])[0, :-1]
            scores -= scores.max(-1, keepdims=True)
            yield scores - np.log(np.exp(scores).sum(-1, keepdims=True))

    def measure_divergence(self, pages, expected):
        """The mean KL divergence of its predictions from `expected`."""
        pairs = zip(expected, self.predict(pages), strict=True)
        return np.concatenate([(np.exp(old) * (old - new)).sum(-1) for old, new in pairs]).mean()


def runs_a_second(runners, *tokens):
    """They take turns, so that all meet the same noise."""
    feeds, times = [runner.feed(*tokens) for runner in runners], [[] for _ in runners]
    for _ in range(5):
        for runner, feed, taken in zip(runners, feeds, times, strict=True):
            for _ in range(4):
                start = time.process_time()
                runner.session.run(None, feed)
                taken.append(time.process_time() - start)
    return [1 / statistics.median(taken) for taken in times]


# The results.


@pytest.fixture(scope="module", params=["smollm2_optimum", "smollm2_genai_fp32", "gpt2"])
def language_model(request):
    """Its folder, a runner, pages of tokens, and what it predicts for those."""
    folder = exported(request.param)
    tokenizer, runner = tokenizer_at(folder / "tokenizer.json"), Runner(folder / "model.onnx")
    pages = [tokenizer.encode(page).ids[:256] for page in PROSE]
    return folder, runner, pages, [*runner.predict(pages)]


@pytest.mark.parametrize(
    "form, most_kl, most_mb", [("int8", 0.05, 155), (WEIGHTS_ONLY, 0.006, 155), ("int4", 0.15, 105)]
)
def test_language_model(report, language_model, out, form, most_kl, most_mb):
    folder, original, pages, expected = language_model
    name = {"smollm2_optimum": "SmolLM2", "gpt2": "GPT-2"}.get(folder.name, "SmolLM2 by genai")
    paths, peer = [by_us(folder / "model.onnx", out / "ours.onnx", form)], PEERS[form]
    if "genai" not in name:
        paths.append(by_peer(folder / "model.onnx", out / "peer.onnx", form))
    elif form == "int4":
        paths, peer = [*paths, exported("smollm2_genai_int4/model.onnx")], "genai's builder"
    runners, figures, divergences = [*map(Runner, paths)], [], []
    plain, *speeds = runs_a_second([original, *runners], [[100]])
    for runner, speed in zip(runners, speeds, strict=True):
        kl = runner.measure_divergence(pages, expected)
        assert np.isfinite(kl)
        divergences.append(kl)
        figures.append(f"{runner.megabytes:.0f} MB, KL {kl:.3f}, {speed:.0f} tokens/s")
    targets = {
        f"{most_mb} MB": runners[0].megabytes <= most_mb,
        f"KL {most_kl}": divergences[0] <= most_kl,
    }
    ratio = f"{speeds[0] / plain:.2f}× float32's speed"
    if form == "int8":
        targets["1.6×"] = speeds[0] >= 1.6 * plain
    if peer == "genai's builder":
        ratio, targets["0.8×"] = (
            f"{speeds[0] / speeds[1]:.2f}× the speed",
            speeds[0] >= 0.8 * speeds[1],
        )
    verdict = () if name == "GPT-2" else (", ".join(targets), all(targets.values()))
    theirs = f"{peer}: {figures[1]}" if figures[1:] else ""
    report(f"{name} in `{form}`", figures[0], *verdict, peer=theirs, ratio=ratio)


def test_sentence_embeddings(report, minilm, out):
    tokenizer = tokenizer_at(downloaded("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(PROSE[0].split(". ")[1:9])
    ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
    paths = by_us(minilm, out / "ours.onnx", "int8"), by_peer(minilm, out / "peer.onnx", "int8")
    runners = [*map(Runner, (minilm, *paths))]
    expected, *found = (runner.run(ids, mask)[mask > 0] for runner in runners)
    plain, *speeds = runs_a_second(runners, ids, mask)
    errors = [error_of(each, expected) for each in found]
    ours, theirs = (
        f"{runner.megabytes:.0f} MB, error {error:.1%}, {speed / plain:.2f}× float32's speed"
        for runner, error, speed in zip(runners[1:], errors, speeds, strict=True)
    )
    met = errors[0] <= 0.08 and speeds[0] >= 1.7 * plain
    report("MiniLM in `int8`", ours, "8%, 1.7×", met, peer=f"{PEERS['int8']}: {theirs}")


def test_true_float16(report, out):
    """onnxruntime on a CPU would compute in float32, and hide an overflow."""
    from onnx.reference import ReferenceEvaluator

    source = exported("flan_t5/encoder_model.onnx")
    ids = [tokenizer_at(source.with_name("tokenizer.json")).encode(PROSE[0]).ids[:8]]
    original, errors = Runner(source), []
    for shrink in by_us, by_peer:
        evaluator = ReferenceEvaluator(str(shrink(source, out / "half.onnx", "float16")))
        with np.errstate(all="ignore"):
            errors.append(error_of(evaluator.run(None, original.feed(ids))[0], original.run(ids)))
    ours, theirs = (f"error {error:.2%}" if np.isfinite(error) else "NaN" for error in errors)
    work = "flan-t5-small's encoder in `float16`, by `onnx.reference`"
    report(work, ours, "1%", errors[0] < 0.01, peer=f"{PEERS['float16']}: {theirs}")


@pytest.mark.parametrize("name", ["ResNet-50", "Kokoro", "Piper"])
def test_convolutions(report, out, name):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    source = {
        "ResNet-50": lambda: exported("resnet50/model.onnx"),
        "Kokoro": lambda: downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        "Piper": lambda: downloaded("rhasspy/piper-voices", voice),
    }[name]()
    share = 1e6 * Runner(by_us(source, out / "ours.onnx", "int8")).megabytes / source.stat().st_size
    report(f"{name} in `int8`", f"{share:.0%} of its size", "30%", share <= 0.3)


# The work of shrinking.


@pytest.mark.parametrize("to", ["float16", "int8", "int4"])
def test_speed(race, weights, out, to):
    ours, theirs = out / "ours.onnx", out / "peer.onnx"
    race(
        f"Shrink WEIGHTS to {to}; {PEERS[to]}",
        measure.command("shrink", weights, "-o", ours, "--to", to),
        lambda: by_peer(weights, theirs, to),
        faster=2 if to == "int4" else 3,
        mib=150,
        rounds=2,
        same=lambda *_: megabytes(ours) == pytest.approx(megabytes(theirs), rel=0.05),
    )


@pytest.mark.parametrize("to", ["float16", "int8", "int4"])
def test_two_jobs(race, weights, out, to):
    race(
        f"Shrink WEIGHTS to {to} with two jobs; one job",
        lambda: by_us(weights, out / "two.onnx", to, jobs=2),
        lambda: by_us(weights, out / "one.onnx", to),
        faster=1.5,
        rounds=2,
        same=lambda two, one: two.read_bytes() == one.read_bytes(),
    )


def write_layers(path, count):
    names = ["x", *(f"/layers.{n}/MatMul_output_0" for n in range(count))]
    values = np.random.default_rng(0).normal(0, 0.2, (32, 32)).astype("f4")
    weights = [lx.Tensor.from_array(values + n / 1e6, f"layers.{n}.weight") for n in range(count)]
    nodes = [lx.Node("MatMul", [names[n], w.name], [names[n + 1]]) for n, w in enumerate(weights)]
    ends = ([lx.ValueInfo(name, "float[N,32]")] for name in (names[0], names[-1]))
    lx.save(lx.Model(lx.Graph("layers", nodes, *ends, weights), opsets={"": 21}), path)


@pytest.mark.parametrize(
    "things, count, to", [("weights", 30_000, "int4"), ("nodes", 200_000, "float16")]
)
def test_many(race, made, models, out, things, count, to):
    write, sides = write_layers if things == "weights" else models.write_nodes, []
    for size in count, count // 10:
        source = made(f"{size}_{things}.onnx", lambda path, size=size: write(path, size))
        sides.append(measure.command("shrink", source, "-o", out / f"{size}.onnx", "--to", to))
    race(
        f"Shrink {count:,} {things} to {to}; a tenth of them",
        *sides,
        at_most=12,
        mib=200,
        rounds=1,
        same=lambda *_: lx.validate(lx.open(out / f"{count}.onnx")) == [],
    )


@pytest.mark.parametrize("job", ["float16", "int8", "int4", "dedupe", "map_tensors"])
def test_memory(resident, external, out, job):
    target = out / "out.onnx"
    words = ["edit", "--dedupe"] if job == "dedupe" else ["shrink", "--to", job]
    arguments = ["-m", "lazyonnx", *words, external, "-o", target]
    arguments = ["-c", NEGATE, external, target] if job == "map_tensors" else arguments
    resident("`shrink`, `dedupe` and `map_tensors` of EXTERNAL", arguments, 150)
    assert lx.validate(lx.open(target)) == []
