import itertools
import random

import numpy as np
import pytest

from lazyonnx import byt5

TEXTS = ["", "a", "Grüße, мир", "ខ្មែរ 漢字 🙂", " two  spaces ,\tand\r\nbreaks \0"]


def test_special_ids_are_those_of_byt5():
    assert (byt5.PAD_ID, byt5.EOS_ID, byt5.UNK_ID, byt5.BYTE_OFFSET) == (0, 1, 2, 3)


@pytest.mark.parametrize(("text", "ids"), [("a", [100, 1]), ("", [1]), ("ខ", [228, 161, 132, 1])])
def test_encode_adds_three_to_each_byte_and_one_eos(text, ids):
    encoded = byt5.encode(text)
    assert (encoded.tolist(), encoded.dtype) == (ids, np.int64)


def test_every_character_encodes_by_the_table_and_comes_back():
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    ids = byt5.encode(text)
    assert np.array_equal(ids[:-1], np.frombuffer(text.encode(), np.uint8).astype(int) + 3)
    assert byt5.decode(ids) == text


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        ([0, 100, 2, 101, 1, 102], "ab"),
        ([324, 1], "A"),
        ([], ""),
        ([1, 100], ""),
        ([100], "a"),
        ([228, 0, 161, 2, 132], "ខ"),
        ([228, 161, 100], "\ufffda"),
        ([256, 257, 258, 259], "\ufffd\ufffd\ufffd\0"),
        ([100 - 256, 100 + 2**40], "aa"),
    ],
)
def test_decode_stops_at_eos_skips_fillers_and_wraps(ids, text):
    assert byt5.decode(ids) == text


@pytest.mark.parametrize("dtype", [*np.typecodes["AllInteger"], ">u2"])
def test_decode_takes_any_integer_type(dtype):
    assert byt5.decode(np.array([0, 100, 2, 101, 1, 102], dtype)) == "ab"


def test_errors_is_the_callers_to_change():
    assert byt5.decode([228, 100], errors="ignore") == "a"
    with pytest.raises(UnicodeDecodeError):
        byt5.decode([228, 100], errors="strict")
    with pytest.raises(UnicodeDecodeError):
        list(byt5.decode_stream([[100], [228]], errors="strict"))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: byt5.encode(b"a"), TypeError),
        (lambda: byt5.encode("\ud800"), UnicodeEncodeError),
        (lambda: byt5.decode([100.0]), TypeError),
        (lambda: byt5.decode(b"raw bytes"), TypeError),
        (lambda: byt5.decode([[100], [101]]), ValueError),
        (lambda: list(byt5.encode_stream([[100]])), TypeError),
        (lambda: list(byt5.encode_stream([b"\xfe"])), UnicodeDecodeError),
        (lambda: list(byt5.encode_stream([b"\xe1\x9e"])), UnicodeDecodeError),
    ],
)
def test_a_wrong_call_raises_a_builtin_error(call, error):
    with pytest.raises(error):
        call()


def test_encode_stream_is_the_same_wherever_the_pieces_are_cut():
    text = "aខ🙂é"
    for whole in (text, text.encode()):
        for a, b in itertools.combinations_with_replacement(range(len(whole) + 1), 2):
            pieces = byt5.encode_stream([whole[:a], whole[a:b], whole[b:]])
            assert np.concatenate(list(pieces)).tolist() == byt5.encode(text).tolist()


def test_encode_stream_bounds_its_arrays_and_ends_an_empty_stream():
    text = "ខ" * 1_000_000
    pieces = list(byt5.encode_stream(text))
    assert max(map(len, pieces)) < 1_000_000
    assert np.array_equal(np.concatenate(pieces), byt5.encode(text))
    assert [piece.tolist() for piece in byt5.encode_stream([])] == [[1]]


def test_decode_stream_equals_decode_wherever_the_pieces_are_cut():
    pick = random.Random(1)
    choices = [0, 2, 300, 258, *byt5.encode("aខ🙂é" * 3).tolist()]
    for _ in range(500):
        ids = pick.choices(choices, k=12)
        a, b = sorted(pick.choices(range(13), k=2))
        assert "".join(byt5.decode_stream([ids[:a], ids[a:b], ids[b:]])) == byt5.decode(ids)


def test_decode_stream_gives_whole_characters_and_reads_nothing_after_eos():
    ids = iter([228, 161, 132, 100, 1, 101])
    assert list(byt5.decode_stream(ids)) == ["ខ", "a"]
    assert list(ids) == [101]


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("transformers").ByT5Tokenizer()


@pytest.mark.parametrize("text", TEXTS)
def test_ordinary_text_agrees_with_transformers(peer, text):
    ids = peer(text)["input_ids"]
    assert byt5.encode(text).tolist() == ids
    assert byt5.decode(ids) == peer.decode(ids, skip_special_tokens=True) == text


def test_batches_agree_with_transformers(peer):
    ours, theirs = byt5.encode_batch(TEXTS), peer(TEXTS, padding=True)
    assert {name: rows.tolist() for name, rows in ours.items()} == dict(theirs)


@pytest.mark.filterwarnings("ignore:This sequence already has")
def test_the_documented_differences_from_transformers_hold(peer):
    for name in ("</s>", "<pad>", "<unk>", "<extra_id_0>"):
        assert byt5.decode(byt5.encode(name)) == name
        assert len(peer(name)["input_ids"]) <= 2
    assert (byt5.decode([324]), peer.decode([324])) == ("A", "<extra_id_65>")
    assert (byt5.decode([228, 100]), peer.decode([228, 100])) == ("\ufffda", "a")
    assert peer.decode([100, 1, 101], skip_special_tokens=True) == "ab"
    assert peer("ខ", max_length=3, truncation=True)["input_ids"] == [228, 161, 1]
