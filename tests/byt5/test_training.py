import itertools

import numpy as np
import pytest

from lazyonnx import byt5


def test_a_batch_is_padded_and_masked():
    batch = byt5.encode_batch(["ab", "", "ខ"])
    assert batch["input_ids"].tolist() == [[100, 101, 1, 0], [1, 0, 0, 0], [228, 161, 132, 1]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 1, 1]]


def test_rows_are_as_wide_as_the_longest_unless_a_fixed_width_is_asked_for():
    assert byt5.encode_batch(["a"], max_length=4)["input_ids"].tolist() == [[100, 1]]
    fixed = byt5.encode_batch(["a"], max_length=4, padding="max_length")
    assert fixed["input_ids"].tolist() == [[100, 1, 0, 0]]
    assert byt5.encode_batch([])["input_ids"].shape == (0, 0)


@pytest.mark.parametrize("max_length", range(1, 14))
def test_truncation_keeps_the_eos_and_every_whole_character_that_fits(max_length):
    text = "🙂aខé"
    fitting = [text[:n] for n in range(5) if len(text[:n].encode()) < max_length][-1]
    (row,) = byt5.encode_batch([text], max_length=max_length)["input_ids"]
    assert row.tolist() == byt5.encode(fitting).tolist()


def test_a_batch_feeds_onnxruntime(onnx, run_model):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        g (int64[N, T] input_ids, int64[N, T] attention_mask) => (int64[N, T] y) {
            y = Add(input_ids, attention_mask)
        }"""
    )
    (summed,) = run_model(model.SerializeToString(), byt5.encode_batch(["a", ""]))
    assert summed.tolist() == [[101, 2], [2, 0]]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: byt5.encode_batch("one text"), TypeError),
        (lambda: byt5.encode_batch([None]), TypeError),
        (lambda: byt5.encode_batch(["a"], max_length=0), ValueError),
        (lambda: byt5.encode_batch(["a"], padding="max_length"), ValueError),
        (lambda: byt5.encode_batch(["a"], padding="left"), ValueError),
        (lambda: byt5.windows([], 0), ValueError),
        (lambda: byt5.windows([], 4, stride=5), ValueError),
    ],
)
def test_a_wrong_call_is_refused_at_once(call, error):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize(
    ("length", "options", "expected"),
    [
        (2, {}, [[3, 4], [5, 6], [7, 0]]),
        (2, {"drop_last": True}, [[3, 4], [5, 6]]),
        (5, {}, [[3, 4, 5, 6, 7]]),
        (3, {"stride": 2}, [[3, 4, 5], [5, 6, 7]]),
        (4, {"stride": 2}, [[3, 4, 5, 6], [5, 6, 7, 0]]),
        (7, {"stride": 1}, [[3, 4, 5, 6, 7, 0, 0]]),
    ],
)
def test_windows_are_the_same_wherever_the_stream_is_cut(length, options, expected):
    ids = np.arange(3, 8, dtype=np.uint16)
    for stream in [ids, *([ids[:cut], ids[cut:]] for cut in range(6))]:
        found = list(byt5.windows(stream, length, **options))
        assert [window.tolist() for window in found] == expected
        assert found[0].dtype == np.int64


def test_windows_come_from_an_endless_stream_and_may_be_changed():
    found = byt5.windows(itertools.count(3), 3, stride=1)
    next(found)[:] = 0
    assert next(found).tolist() == [4, 5, 6]


@pytest.mark.parametrize("max_length", [None, *range(1, 12)])
@pytest.mark.parametrize("dtype", ["uint8", "uint64"])
def test_padding_stored_documents_equals_encoding_their_texts(out, max_length, dtype):
    texts = ["hi", "", "aខ្🙂é"]
    byt5.tokenize_texts(texts, out / "t.npy", dtype=dtype)
    for padding in ["longest", "max_length"] if max_length else ["longest"]:
        found = byt5.pad(byt5.open_tokens(out / "t.npy"), max_length, padding=padding)
        for name, expected in byt5.encode_batch(texts, max_length, padding=padding).items():
            np.testing.assert_array_equal(found[name], expected, strict=True)


def test_pad_keeps_mask_ids_and_refuses_one_flat_document():
    assert byt5.pad([[258, 1], []])["input_ids"].tolist() == [[258, 1], [0, 0]]
    assert byt5.pad([])["input_ids"].shape == (0, 0)
    with pytest.raises(TypeError, match="for one, pass"):
        byt5.pad(byt5.encode("hi"))
